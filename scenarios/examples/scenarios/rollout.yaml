version: 1
question: rollout
description: Before the launch, does a new version of the checkout roll out?
files: [../clusters/shop]
what-if:
  remove: [shop/recommend, shop/search]
apply:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: checkout, namespace: shop}
    spec:
      replicas: 4
      selector: {matchLabels: {app: checkout}}
      template:
        metadata: {labels: {app: checkout}}
        spec:
          containers:
            - name: checkout
              image: registry.example/checkout:2
              resources: {requests: {cpu: 1500m, memory: 3Gi}}
expect:
  finishes: true
