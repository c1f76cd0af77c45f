apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepscope
spec:
  template:
    spec:
      containers:
        - name: stepscoped
          env:
            - name: STEPSCOPE_TLS_CERT
              value: /etc/stepscope/tls/tls.crt
            - name: STEPSCOPE_TLS_KEY
              value: /etc/stepscope/tls/tls.key
          startupProbe:
            httpGet: { scheme: HTTPS }
          livenessProbe:
            httpGet: { scheme: HTTPS }
          readinessProbe:
            httpGet: { scheme: HTTPS }
          volumeMounts:
            - name: tls
              mountPath: /etc/stepscope/tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: stepscope-tls
            defaultMode: 0440
