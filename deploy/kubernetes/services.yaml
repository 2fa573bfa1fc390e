# A cluster IP balances connections, and gRPC keeps one. A headless name lists every ready pod,
# so the client's round_robin balances each call.
apiVersion: v1
kind: Service
metadata:
  name: authgr-grpc
spec:
  clusterIP: None
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
---
apiVersion: v1
kind: Service
metadata:
  name: authgr-http
spec:
  ports:
    - { name: http, port: 8080, targetPort: http, appProtocol: http }
