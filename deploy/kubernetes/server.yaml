apiVersion: apps/v1
kind: Deployment
metadata:
  name: topicserve
  labels: &labels
    app.kubernetes.io/name: topicserve
    app.kubernetes.io/component: server
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      serviceAccountName: topicserve
      # Or the Service would set TOPICSERVE_PORT, to a URL.
      enableServiceLinks: false
      # The stop delay, and then up to 28 seconds to finish calls.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: server
          image: topicserve
          envFrom:
            - configMapRef: { name: topicserve }
            - secretRef: { name: topicserve }
          env:
            # Time for the Services to drop a stopping pod, before it refuses calls.
            - { name: TOPICSERVE_STOP_DELAY, value: "5" }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9464 }
          # The port opens once every live model has been tried.
          startupProbe:
            grpc: { port: 50051, service: liveness }
            periodSeconds: 2
            failureThreshold: 150
          # It fails if no model loads, which also halts a rollout.
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: { port: 50051, service: liveness }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            # One process uses one core. A CPU limit would only add pauses.
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: topicserve
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: topicserve }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
  behavior:
    # Longer than clients take to find a new pod, so that it is not removed as idle.
    scaleDown: { stabilizationWindowSeconds: 600 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: topicserve
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: topicserve
      app.kubernetes.io/component: server
