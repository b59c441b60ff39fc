# What leaders and followers have alike.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: any
spec:
  podManagementPolicy: Parallel
  minReadySeconds: 5
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Above the pause before the stop and --drain-timeout together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tao
          image: tao
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: TAO_ADMIN, value: "0.0.0.0:7080" }
            - { name: TAO_KEYS_FILE, value: /etc/tao/keys/keys }
            - { name: TAO_TLS_CERT, value: /etc/tao/tls/tls.crt }
            - { name: TAO_TLS_KEY, value: /etc/tao/tls/tls.key }
            - { name: TAO_TLS_CA, value: /etc/tao/tls/ca.crt }
            - { name: TAO_SNAPSHOT_DIR, value: /var/lib/tao }
            - { name: TAO_LOG_FORMAT, value: json }
          ports:
            - { name: admin, containerPort: 7080 }
          # The Service must have dropped the pod before its port closes.
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } }
          # A leader answers only once it has its database and its snapshot.
          startupProbe:
            httpGet: { path: /livez, port: admin, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /livez, port: admin, scheme: HTTPS }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin, scheme: HTTPS }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /etc/tao/keys, readOnly: true }
            - { name: tls, mountPath: /etc/tao/tls, readOnly: true }
            - { name: snapshots, mountPath: /var/lib/tao }
      volumes:
        - { name: keys, secret: { secretName: tao-keys } }
        - { name: tls, secret: { secretName: tao-tls } }
  volumeClaimTemplates:
    - metadata: { name: snapshots }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 16Gi } }
