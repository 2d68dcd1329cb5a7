apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cranker
  labels:
    app.kubernetes.io/name: cranker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: cranker
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: metrics}]
  egress:
    # RPC, websockets and bundles, and DNS.
    - ports: [{protocol: TCP}, {protocol: UDP, port: 53}]
    # QUIC to the leaders, each of which chooses its port. For a private cluster, name its range.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{protocol: UDP, port: 1024, endPort: 65535}]
