apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepscope
  labels:
    app.kubernetes.io/name: stepscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: stepscope
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stepscope
    spec:
      # The server reads STEPSCOPE_* variables. With links, a Service named stepscope-x would set some.
      enableServiceLinks: false
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      # Longer than any preStop pause and --drain-timeout together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stepscoped
          # Push it to your registry, and name it with `images` in your kustomization.
          image: stepscope:0.1.0
          env:
            - name: STEPSCOPE_TOKENS
              value: /etc/stepscope/tokens/tokens
            - name: STEPSCOPE_MEMORY_LIMIT
              value: 2GiB
            # Or its pools would be sized for the node.
            - name: STEPSCOPE_THREADS
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
          ports:
            - name: grpc
              containerPort: 7420
            - name: http
              containerPort: 7421
          resources:
            # No limit on CPU: throttling would hold up every worker's acknowledgements.
            requests:
              cpu: "1"
              memory: 3Gi
              ephemeral-storage: 256Mi
            limits:
              # One and a half times STEPSCOPE_MEMORY_LIMIT, which is a budget and no cap.
              memory: 3Gi
              ephemeral-storage: 2Gi
          # Five minutes, for a store that must be recovered or migrated.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          # Not /readyz: a restart mends neither a full disk nor a database that is down.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          # A failure to start is one line of the log.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # Without subPath, so that the file follows the Secret.
            - name: tokens
              mountPath: /etc/stepscope/tokens
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tokens
          secret:
            secretName: stepscope-tokens
            defaultMode: 0440
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
