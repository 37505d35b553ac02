version: 1
question: size
description: What to buy for twice the demand, with room for a rolling update.
files: [../clusters/shop]
catalog: ../catalog.csv
policy: optimal
what-if:
  demand: 2
  surge: true
time-limit: 3
expect:
  fits: true
  cost: {max: 10}
