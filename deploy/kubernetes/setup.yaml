# Stores the cluster file. It stays, with the log of each attempt, until it is deleted.
apiVersion: batch/v1
kind: Job
metadata:
  name: tao-setup
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tao
          image: tao
          command: [tao, cluster, apply, /etc/tao/cluster/cluster.toml]
          env:
            - name: TAO_DB
              valueFrom: { secretKeyRef: { name: tao-db, key: url } }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { cpu: "1", memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cluster, mountPath: /etc/tao/cluster, readOnly: true }
            - { name: tls, mountPath: /etc/tao/tls, readOnly: true }
      volumes:
        - { name: cluster, configMap: { name: tao-cluster } }
        - { name: tls, secret: { secretName: tao-tls } }
