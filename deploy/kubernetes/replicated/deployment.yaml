apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepscope
spec:
  replicas: 3
  minReadySeconds: 10
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stepscope
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stepscope
      containers:
        - name: stepscoped
          env:
            - name: STEPSCOPE_STORE
              valueFrom:
                secretKeyRef:
                  name: stepscope-database
                  key: url
          lifecycle:
            # Nodes stop routing to the pod first, so that its workers reconnect to another.
            preStop:
              sleep:
                seconds: 5
