apiVersion: v1
kind: Service
metadata:
  name: cranker
  labels:
    app.kubernetes.io/name: cranker
spec:
  clusterIP: None
  # A shard that is not ready is the one whose metrics are needed most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: cranker
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
