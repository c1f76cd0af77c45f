# One server, with SQLite on a volume. It needs the Secrets stepscope-tokens and stepscope-tls;
# see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - volume.yaml
components:
  - ../tls
patches:
  - path: deployment.yaml
