apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepscope
  labels:
    app.kubernetes.io/name: stepscope
spec:
  maxUnavailable: 1
  # While the database is down no replica is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stepscope
