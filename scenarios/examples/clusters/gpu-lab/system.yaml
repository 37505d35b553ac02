# A made-up research cluster. Its names, sizes and prices are illustrative.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: serving}
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: research}
value: 100
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: best-effort}
value: 0
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gpu-exporter, namespace: monitoring}
spec:
  selector: {matchLabels: {app: gpu-exporter}}
  template:
    metadata: {labels: {app: gpu-exporter}}
    spec:
      priorityClassName: serving
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: gpu, operator: Exists}]
      tolerations: [{operator: Exists}]
      containers:
        - name: exporter
          image: registry.example/gpu-exporter:3.3
          resources: {requests: {cpu: 250m, memory: 512Mi}}
