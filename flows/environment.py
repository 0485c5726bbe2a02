"""Default environment variables for Prefect. Variables that are already set take precedence."""

import os

_DEFAULT_VARIABLES = {
    # Disable all telemetry.
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
for name, value in _DEFAULT_VARIABLES.items():
    os.environ.setdefault(name, value)
