apiVersion: v1
kind: Service
metadata:
  name: stepscope
  labels:
    app.kubernetes.io/name: stepscope
spec:
  selector:
    app.kubernetes.io/name: stepscope
  ports:
    - name: grpc
      port: 7420
      targetPort: grpc
    - name: http
      port: 7421
      targetPort: http
