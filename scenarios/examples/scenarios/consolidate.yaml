version: 1
question: consolidate
description: Which nodes could go, or be replaced by cheaper ones, if the launch were called off?
files: [../clusters/shop]
catalog: ../catalog.csv
policy: optimal
what-if:
  remove: [shop/recommend, shop/search]
time-limit: 3
expect:
  saving: "> 0"
  conclusion: true
