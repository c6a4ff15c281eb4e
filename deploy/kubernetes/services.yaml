# Its name resolves to every ready pod, and the SDK spreads its calls over them.
apiVersion: v1
kind: Service
metadata:
  name: topicserve-headless
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: topicserve
    app.kubernetes.io/component: server
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
---
# For a gateway or a mesh. By itself it sends all of a connection's calls to one pod.
apiVersion: v1
kind: Service
metadata:
  name: topicserve
spec:
  selector:
    app.kubernetes.io/name: topicserve
    app.kubernetes.io/component: server
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
