# What waits to run, in the order in which it was submitted.
apiVersion: apps/v1
kind: Deployment
metadata: {name: summarize, namespace: serving}
spec:
  replicas: 4
  selector: {matchLabels: {app: summarize}}
  template:
    metadata: {labels: {app: summarize}}
    spec:
      priorityClassName: serving
      nodeSelector: {gpu: h100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: server
          image: registry.example/summarize:1
          resources: {limits: {cpu: 12, memory: 128Gi, nvidia.com/gpu: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: lr-sweep, namespace: vision}
spec:
  parallelism: 12
  completions: 12
  template:
    spec:
      priorityClassName: research
      restartPolicy: Never
      nodeSelector: {gpu: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.example/lr-sweep:1
          resources: {limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: eval-suite, namespace: nlp}
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      priorityClassName: research
      restartPolicy: Never
      nodeSelector: {gpu: h100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.example/eval-suite:1
          resources: {limits: {cpu: 24, memory: 200Gi, nvidia.com/gpu: 2}}
---
# A gang: all four workers or none, and all in one rack.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: pretrain, namespace: nlp}
spec: {minMember: 4}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: pretrain, namespace: nlp}
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: 4
      template:
        metadata:
          labels: {scheduling.x-k8s.io/pod-group: pretrain}
          annotations: {kueue.x-k8s.io/podset-required-topology: rack}
        spec:
          priorityClassName: research
          nodeSelector: {gpu: h100}
          tolerations: [{key: nvidia.com/gpu, operator: Exists}]
          containers:
            - name: pytorch
              image: registry.example/pretrain:1
              resources: {limits: {cpu: 64, memory: 1000Gi, nvidia.com/gpu: 8}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: diffusion, namespace: vision}
spec: {minMember: 4}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: diffusion, namespace: vision}
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: 4
      template:
        metadata:
          labels: {scheduling.x-k8s.io/pod-group: diffusion}
          annotations: {kueue.x-k8s.io/podset-required-topology: rack}
        spec:
          priorityClassName: research
          nodeSelector: {gpu: a100}
          tolerations: [{key: nvidia.com/gpu, operator: Exists}]
          containers:
            - name: pytorch
              image: registry.example/diffusion:1
              resources: {limits: {cpu: 48, memory: 500Gi, nvidia.com/gpu: 8}}
---
# An elastic gang: it starts with four of its six pods.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: finetune, namespace: speech}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: finetune, namespace: speech}
spec:
  parallelism: 6
  completions: 6
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: finetune}}
    spec:
      priorityClassName: research
      restartPolicy: Never
      nodeSelector: {gpu: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.example/finetune:1
          resources: {limits: {cpu: 20, memory: 160Gi, nvidia.com/gpu: 2}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: tokenize, namespace: nlp}
spec:
  parallelism: 6
  completions: 6
  template:
    spec:
      priorityClassName: research
      restartPolicy: Never
      containers:
        - name: main
          image: registry.example/tokenize:1
          resources: {limits: {cpu: 16, memory: 48Gi}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: distill, namespace: nlp}
spec: {minMember: 2}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: distill, namespace: nlp}
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        metadata:
          labels: {scheduling.x-k8s.io/pod-group: distill}
        spec:
          priorityClassName: best-effort
          nodeSelector: {gpu: h100}
          tolerations: [{key: nvidia.com/gpu, operator: Exists}]
          containers:
            - name: pytorch
              image: registry.example/distill:1
              resources: {limits: {cpu: 56, memory: 800Gi, nvidia.com/gpu: 8}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: ablation, namespace: nlp}
spec: {minMember: 2}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: ablation, namespace: nlp}
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        metadata:
          labels: {scheduling.x-k8s.io/pod-group: ablation}
        spec:
          priorityClassName: best-effort
          nodeSelector: {gpu: h100}
          tolerations: [{key: nvidia.com/gpu, operator: Exists}]
          containers:
            - name: pytorch
              image: registry.example/ablation:1
              resources: {limits: {cpu: 56, memory: 800Gi, nvidia.com/gpu: 4}}
