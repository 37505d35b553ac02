version: 1
question: headroom
description: How many report workers fit once the new services are placed?
files: [../clusters/shop]
add: {name: report, namespace: shop, cpu: 1, memory: 4Gi}
expect:
  kube_scheduler.copies: {min: 5}
