apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 6
  maxReplicas: 42
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec:
  maxUnavailable: 25%
  selector: {matchLabels: {app: web}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: checkout, namespace: shop}
spec:
  minAvailable: 3
  selector: {matchLabels: {app: checkout}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: orders-db, namespace: shop}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: orders-db}}
