apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stepscope-data
  labels:
    app.kubernetes.io/name: stepscope
spec:
  # A block device. SQLite's locks and shared memory do not work over NFS.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
