version: 1
question: size
description: What growth costs, with nodes filled to the brim or to 80%.
files: [../clusters/shop]
catalog: ../catalog.csv
policy: optimal
time-limit: 1
deterministic: true
sweep:
  max-utilisation: [1.0, 0.8]
  demand: {from: 1, to: 3, step: 0.5}
