apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tao-follower
spec:
  replicas: 3
  serviceName: tao-follower
  selector:
    matchLabels: { app: tao-follower }
  template:
    metadata:
      labels: { app: tao-follower }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app: tao-follower } }
      containers:
        - name: tao
          command: [tao-follower]
          args:
            - --listen=0.0.0.0:7070
            - --advertise=$(POD).tao-follower:7070
            - --memory=2GiB
            - --leader=tao-leader-0.tao-leader:7060,tao-leader-1.tao-leader:7060
          ports:
            - { name: grpc, containerPort: 7070 }
          # 1.15 times --memory, 128 MiB more, and some room.
          resources:
            requests: { cpu: "1", memory: 3Gi }
            limits: { cpu: "4", memory: 3Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: tao-follower
spec:
  clusterIP: None
  # Servers find out for themselves who is up, and a name that is missing would be cached as such.
  publishNotReadyAddresses: true
  selector: { app: tao-follower }
  ports: [{ name: grpc, port: 7070 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tao-follower
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: tao-follower }
---
# For applications: any follower that is ready.
apiVersion: v1
kind: Service
metadata:
  name: tao
spec:
  selector: { app: tao-follower }
  ports: [{ name: grpc, port: 7070 }]
