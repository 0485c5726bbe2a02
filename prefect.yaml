# For a Prefect server with a work pool. The pool's workers need phenomill installed, and access to the project directory.
#   PHENOMILL_PROJECT=/data/trial PHENOMILL_POOL=imaging prefect deploy --all
name: phenomill
pull: []

definitions:
  pool: &pool
    name: "{{ $PHENOMILL_POOL }}"
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"

deployments:
  - name: nightly
    entrypoint: phenomill.flows.nightly
    parameters:
      project: "{{ $PHENOMILL_PROJECT }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    work_pool: *pool

  # Started manually, with a selection.
  - name: backfill
    entrypoint: phenomill.flows.backfill
    parameters:
      project: "{{ $PHENOMILL_PROJECT }}"
    work_pool: *pool
