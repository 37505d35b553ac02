question: simulate
nodes: {name: n, count: 2, cpu: 4, memory: 8Gi}
pods: {name: web, replicas: 3, cpu: 1, memory: 1Gi}
sweep:
  scale.web: [3, 12]
expect:
  bound: 3
