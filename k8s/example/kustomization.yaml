apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: phenomill
resources: [../base]
images:
  - name: phenomill
    newName: registry.example.org/phenomill
    newTag: 0.2.0
configMapGenerator:
  - name: settings
    behavior: replace
    files: [phenomill.toml]
  - name: environment
    behavior: merge
    literals:
      - AWS_ENDPOINT_URL=https://s3.example.org # Leave it out for AWS itself.
