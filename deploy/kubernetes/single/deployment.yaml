apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepscope
spec:
  replicas: 1
  # The store admits one server, so the old one must go first.
  strategy:
    type: Recreate
  template:
    spec:
      containers:
        - name: stepscoped
          volumeMounts:
            - name: data
              mountPath: /var/lib/stepscope
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: stepscope-data
