# Adds TLS to single or replicated, from the Secret stepscope-tls. List it under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: deployment.yaml
