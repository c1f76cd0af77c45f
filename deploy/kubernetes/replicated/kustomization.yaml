# Three servers on your PostgreSQL. It needs the Secrets stepscope-tokens, stepscope-tls and
# stepscope-database; see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - disruption-budget.yaml
components:
  - ../tls
patches:
  - path: deployment.yaml
