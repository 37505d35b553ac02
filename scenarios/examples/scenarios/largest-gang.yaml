version: 1
question: largest-gang
description: How many 8-GPU workers could start together in one rack, after the waiting jobs, if a rack were added?
files: [../clusters/gpu-lab]
gpus: 8
level: rack
what-if:
  add-nodes: {name: h100-r6, count: 8, cpu: 126, memory: 1900Gi, nvidia.com/gpu: 8, labels: "gpu=h100,rack=r6"}
time-limit: 3
expect:
  workers: {min: 2}
