version: 1
question: explain
description: Which nodes could take a pod of the new search service?
files: [../clusters/shop]
pod: shop/search
expect:
  feasible: {min: 3}
