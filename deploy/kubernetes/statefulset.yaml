# Needs two Secrets, cranker-settings and cranker-wallets: see docs/deployment.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cranker
  labels:
    app.kubernetes.io/name: cranker
spec:
  # The number of shards. Change it here: `kubectl scale` would leave CRANKER_SHARD behind.
  replicas: 2
  serviceName: cranker
  # A shard with an empty wallet must not keep the others from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: cranker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cranker
    spec:
      automountServiceAccountToken: false
      # A Service whose name begins with "cranker" would add CRANKER_ variables of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cranker
          image: cranker
          envFrom:
            - secretRef: {name: cranker-settings}
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - {name: CRANKER_SHARD, value: $(POD_INDEX)/2}
            - {name: CRANKER_KEYPAIR, value: /run/cranker/wallet.json}
            - {name: CRANKER_STATE_DIR, value: /var/lib/cranker}
            - {name: CRANKER_METRICS_ADDR, value: "0.0.0.0:9464"}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # No CPU limit: a throttled cranker loses races.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/cranker}
            - {name: tmp, mountPath: /tmp}
            # Each shard has its own wallet, and sees no other.
            - name: wallets
              mountPath: /run/cranker/wallet.json
              subPathExpr: wallet-$(POD_INDEX).json
              readOnly: true
      volumes:
        - name: wallets
          secret: {secretName: cranker-wallets, defaultMode: 256}  # 0400
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
