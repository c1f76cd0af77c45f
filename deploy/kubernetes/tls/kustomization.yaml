# TLS from the Secret stepscope-tls. Both single and replicated have it; listing it again does no harm.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: deployment.yaml
