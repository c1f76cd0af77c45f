# One server, with SQLite on a volume. It needs the Secret stepscope-tokens; see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - volume.yaml
patches:
  - path: deployment.yaml
