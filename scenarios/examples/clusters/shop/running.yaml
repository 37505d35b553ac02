# A made-up web shop in three zones: what runs today. Its names, sizes and prices are illustrative.
# A dump from `podfit snapshot` says the same at greater length.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: shop}
    spec:
      replicas: 12
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec: &web-spec
          topologySpreadConstraints:
            - maxSkew: 1
              topologyKey: topology.kubernetes.io/zone
              whenUnsatisfiable: DoNotSchedule
              labelSelector: {matchLabels: {app: web}}
          containers:
            - name: web
              image: registry.example/web:1
              resources: {requests: {cpu: 1, memory: 2Gi}}
  - &pod
    apiVersion: v1
    kind: Pod
    status: {phase: Running}
    metadata: &web
      name: web-0
      namespace: shop
      labels: {app: web}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]
    spec: {<<: *web-spec, nodeName: general-a-0}
  - {<<: *pod, metadata: {<<: *web, name: web-1}, spec: {<<: *web-spec, nodeName: general-a-1}}
  - {<<: *pod, metadata: {<<: *web, name: web-2}, spec: {<<: *web-spec, nodeName: general-a-2}}
  - {<<: *pod, metadata: {<<: *web, name: web-3}, spec: {<<: *web-spec, nodeName: memory-a-1}}
  - {<<: *pod, metadata: {<<: *web, name: web-4}, spec: {<<: *web-spec, nodeName: general-b-0}}
  - {<<: *pod, metadata: {<<: *web, name: web-5}, spec: {<<: *web-spec, nodeName: general-b-1}}
  - {<<: *pod, metadata: {<<: *web, name: web-6}, spec: {<<: *web-spec, nodeName: general-b-2}}
  - {<<: *pod, metadata: {<<: *web, name: web-7}, spec: {<<: *web-spec, nodeName: general-b-0}}
  - {<<: *pod, metadata: {<<: *web, name: web-8}, spec: {<<: *web-spec, nodeName: general-c-0}}
  - {<<: *pod, metadata: {<<: *web, name: web-9}, spec: {<<: *web-spec, nodeName: general-c-1}}
  - {<<: *pod, metadata: {<<: *web, name: web-10}, spec: {<<: *web-spec, nodeName: general-c-0}}
  - {<<: *pod, metadata: {<<: *web, name: web-11}, spec: {<<: *web-spec, nodeName: general-c-1}}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: checkout, namespace: shop}
    spec:
      replicas: 4
      selector: {matchLabels: {app: checkout}}
      template:
        metadata: {labels: {app: checkout}}
        spec: &checkout-spec
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector: {matchLabels: {app: checkout}}
          containers:
            - name: checkout
              image: registry.example/checkout:1
              resources: {requests: {cpu: 1500m, memory: 3Gi}}
  - <<: *pod
    metadata: &checkout
      name: checkout-0
      namespace: shop
      labels: {app: checkout}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: checkout, controller: true}]
    spec: {<<: *checkout-spec, nodeName: general-a-0}
  - {<<: *pod, metadata: {<<: *checkout, name: checkout-1}, spec: {<<: *checkout-spec, nodeName: general-a-2}}
  - {<<: *pod, metadata: {<<: *checkout, name: checkout-2}, spec: {<<: *checkout-spec, nodeName: general-b-1}}
  - {<<: *pod, metadata: {<<: *checkout, name: checkout-3}, spec: {<<: *checkout-spec, nodeName: general-c-0}}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: catalog, namespace: shop}
    spec:
      replicas: 6
      selector: {matchLabels: {app: catalog}}
      template:
        metadata: {labels: {app: catalog}}
        spec: &catalog-spec
          topologySpreadConstraints:
            - maxSkew: 1
              topologyKey: topology.kubernetes.io/zone
              whenUnsatisfiable: DoNotSchedule
              labelSelector: {matchLabels: {app: catalog}}
          containers:
            - name: catalog
              image: registry.example/catalog:1
              resources: {requests: {cpu: 2, memory: 6Gi}}
  - <<: *pod
    metadata: &catalog
      name: catalog-0
      namespace: shop
      labels: {app: catalog}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: catalog, controller: true}]
    spec: {<<: *catalog-spec, nodeName: general-a-1}
  - {<<: *pod, metadata: {<<: *catalog, name: catalog-1}, spec: {<<: *catalog-spec, nodeName: memory-a-1}}
  - {<<: *pod, metadata: {<<: *catalog, name: catalog-2}, spec: {<<: *catalog-spec, nodeName: general-b-0}}
  - {<<: *pod, metadata: {<<: *catalog, name: catalog-3}, spec: {<<: *catalog-spec, nodeName: general-b-2}}
  - {<<: *pod, metadata: {<<: *catalog, name: catalog-4}, spec: {<<: *catalog-spec, nodeName: general-c-1}}
  - {<<: *pod, metadata: {<<: *catalog, name: catalog-5}, spec: {<<: *catalog-spec, nodeName: memory-c}}

  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: cache, namespace: shop}
    spec:
      replicas: 3
      selector: {matchLabels: {app: cache}}
      template:
        metadata: {labels: {app: cache}}
        spec: &cache-spec
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector: {matchLabels: {app: cache}}
          containers:
            - name: cache
              image: registry.example/cache:1
              resources: {requests: {cpu: 1, memory: 20Gi}}
  - <<: *pod
    metadata: &cache
      name: cache-0
      namespace: shop
      labels: {app: cache}
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: cache, controller: true}]
    spec: {<<: *cache-spec, nodeName: memory-a-1}
  - {<<: *pod, metadata: {<<: *cache, name: cache-1}, spec: {<<: *cache-spec, nodeName: memory-b}}
  - {<<: *pod, metadata: {<<: *cache, name: cache-2}, spec: {<<: *cache-spec, nodeName: memory-c}}

  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: orders-db, namespace: shop}
    spec:
      replicas: 2
      selector: {matchLabels: {app: orders-db}}
      template:
        metadata: {labels: {app: orders-db}}
        spec: &orders-db-spec
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector: {matchLabels: {app: orders-db}}
          containers:
            - name: orders-db
              image: registry.example/orders-db:1
              resources: {requests: {cpu: 4, memory: 32Gi}}
  - <<: *pod
    metadata: &orders-db
      name: orders-db-0
      namespace: shop
      labels: {app: orders-db}
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: orders-db, controller: true}]
    spec: {<<: *orders-db-spec, nodeName: memory-a-0}
  - {<<: *pod, metadata: {<<: *orders-db, name: orders-db-1}, spec: {<<: *orders-db-spec, nodeName: memory-b}}
