version: 1
question: simulate
description: A day of training jobs, during which one node is closed for two hours.
files: [../clusters/training-queue]
events:
  - {at: 2h, cordon: a100-0}
  - {at: 4h, uncordon: a100-0}
expect:
  waiting: 0
