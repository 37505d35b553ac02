# Two new services that are not yet deployed.
apiVersion: apps/v1
kind: Deployment
metadata: {name: recommend, namespace: shop}
spec:
  replicas: 6
  selector: {matchLabels: {app: recommend}}
  template:
    metadata: {labels: {app: recommend}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: recommend}}
      containers:
        - name: recommend
          image: registry.example/recommend:1
          resources: {requests: {cpu: 2, memory: 5Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: search}}
      containers:
        - name: search
          image: registry.example/search:1
          resources: {requests: {cpu: 3, memory: 16Gi}}
