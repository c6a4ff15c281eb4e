apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: topicserve-worker
  labels: &labels
    app.kubernetes.io/name: topicserve
    app.kubernetes.io/component: worker
spec:
  serviceName: topicserve-worker
  # A worker runs one job at a time, and so does a model. More workers help only with more models.
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: topicserve
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: topicserve-worker
          envFrom:
            - configMapRef: { name: topicserve }
            - secretRef: { name: topicserve }
          startupProbe:
            exec:
              command: &alive [sh, -c, "find /tmp/alive -mmin -2 | grep -q ."]
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec:
              command: *alive
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            # It starts as many threads as its CPU limit.
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
---
# A StatefulSet must name a Service. Workers listen on no port.
apiVersion: v1
kind: Service
metadata:
  name: topicserve-worker
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: topicserve
    app.kubernetes.io/component: worker
