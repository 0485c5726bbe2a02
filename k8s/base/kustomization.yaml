apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: phenomill
resources:
  - namespace.yaml
  - network.yaml
  - dask.yaml
  - postgres.yaml
  - prefect.yaml
  - runner.yaml
  - explorer.yaml
configMapGenerator:
  - name: settings
    files: [phenomill.toml]
  - name: environment
    options:
      disableNameSuffixHash: true # Kustomize cannot follow a name into a DaskCluster.
    literals:
      - HOME=/tmp
      - NUMBA_CACHE_DIR=/tmp/numba
      - DO_NOT_TRACK=1
      - PREFECT_SERVER_ANALYTICS_ENABLED=false
      - PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
      - AWS_DEFAULT_REGION=us-east-1
