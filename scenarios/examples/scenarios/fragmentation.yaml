version: 1
question: fragmentation
description: How many of the free GPUs can requests of each size use?
files: [../clusters/gpu-lab]
sizes: [0.5, 1, 4, 8]
time-limit: 3
expect:
  free: {min: 8}
