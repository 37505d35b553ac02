question: place
nodes: [{name: n, count: 3, cpu: 4, memory: 8Gi}]
pods: [{name: web, replicas: 2, cpu: 2}, {name: old, cpu: 1}]
deterministic: true
time-limit: 1
what-if:
  apply: {kind: pod, name: api, cpu: 1}
  remove: old
  requests: {web: {cpu: 1}}
  add-nodes: {name: spare, cpu: 1, memory: 1Gi}
  cordon: n-0
sweep:
  scale.web: {from: 4, to: 12, step: 8}
expect:
  unplaced: {max: 0}
