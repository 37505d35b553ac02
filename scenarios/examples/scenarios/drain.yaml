version: 1
question: drain
description: With one more node in each zone, can the shop lose any one node?
files: [../clusters/shop]
each: kubernetes.io/hostname
what-if:
  add-nodes:
    - {name: spare-a, zone: zone-a, cpu: 7910m, memory: 61Gi, labels: node.kubernetes.io/instance-type=memory-8}
    - {name: spare-b, zone: zone-b, cpu: 7910m, memory: 61Gi, labels: node.kubernetes.io/instance-type=memory-8}
    - {name: spare-c, zone: zone-c, cpu: 7910m, memory: 61Gi, labels: node.kubernetes.io/instance-type=memory-8}
expect:
  survives: true
