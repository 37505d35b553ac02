version: 1
question: inspect
description: What the shop has and wants with every autoscaler at its maximum.
files: [../clusters/shop]
what-if:
  hpa: max
