version: 1
question: drain
description: With one spare node, and before the launch, can the shop lose any one node?
files: [../clusters/shop]
each: kubernetes.io/hostname
what-if:
  remove: [shop/recommend, shop/search]
  add-nodes: {name: spare, zone: zone-b, cpu: 7910m, memory: 61Gi}
expect:
  survives: true
