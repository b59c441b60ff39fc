apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tao-leader
spec:
  replicas: 2
  serviceName: tao-leader
  selector:
    matchLabels: { app: tao-leader }
  template:
    metadata:
      labels: { app: tao-leader }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app: tao-leader } }
      containers:
        - name: tao
          command: [tao-leader]
          args:
            - --listen=0.0.0.0:7060
            - --advertise=$(POD).tao-leader:7060
            - --memory=1GiB
          env:
            - name: TAO_DB
              valueFrom: { secretKeyRef: { name: tao-db, key: url } }
          ports:
            - { name: grpc, containerPort: 7060 }
          # 1.15 times --memory, 128 MiB more, and some room.
          resources:
            requests: { cpu: "1", memory: 1536Mi }
            limits: { cpu: "4", memory: 1536Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: tao-leader
spec:
  clusterIP: None
  # Servers find out for themselves who is up, and a name that is missing would be cached as such.
  publishNotReadyAddresses: true
  selector: { app: tao-leader }
  ports: [{ name: grpc, port: 7060 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tao-leader
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: tao-leader }
