version: 1
question: make-room
description: Which running pods must move for the waiting GPU jobs to start?
files: [../clusters/gpu-lab]
by: moving
time-limit: 3
expect:
  evictions: 0
