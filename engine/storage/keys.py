"""The keys of the objects in a store."""

from ..common.hashing import compute_json_digest

ARCHIVE, MASKS, FEATURES = "archive", "masks", "features"
MODELS, VIEW_CACHE, SCRATCH = "models", "prepared", "scratch"
EXCLUSIONS = "exclusions"
ORPHANED_OBJECTS = "leftovers.json"  # The time at which maintenance first found each orphaned object.
WATERMARK = "watermark.json"


def get_group_key(area: str, attempt_id: int) -> str:
    """Return the key of an attempt's Zarr group in `area`: a directory in the archive, and otherwise a ZIP file.

    The 256 prefixes keep directories small.
    """
    return f"{area}/{attempt_id % 256:02x}/{attempt_id:016x}{'.zarr' if area == ARCHIVE else '.zarr.zip'}"


def get_model_directory(attempt_id: int) -> str:
    """Return the key of a model version's directory."""
    return f"{MODELS}/{attempt_id:016x}"


def get_model_file_key(attempt_id: int, file_name: str) -> str:
    """Return the key of `file_name` in a model version's directory."""
    return f"{get_model_directory(attempt_id)}/{file_name}"


def get_model_report_key(attempt_id: int) -> str:
    """Return the key of a model version's HTML report."""
    return get_model_file_key(attempt_id, "report.html")


def get_exclusion_key(target: str) -> str:
    """Return the key of the descriptor of the `Exclusion` records with that `target`."""
    return f"{EXCLUSIONS}/{compute_json_digest(target)}.json"


def get_run_report_key(run_id: str) -> str:
    """Return the key of a run's HTML report."""
    return f"reports/{run_id}.html"


def get_table_key(name: str) -> str:
    """Return the key of the directory of the Delta table `name`."""
    return f"tables/{name}"


def get_table_log_key(name: str) -> str:
    """Return the key of the log directory of the Delta table `name`."""
    return f"{get_table_key(name)}/_delta_log"


def get_quarantine_key(run_id: str, key: str) -> str:
    """Return the key to which the repair `run_id` moves the corrupt file or directory `key`."""
    return f"quarantine/{run_id}/{key}"


def get_scratch_key(run_id: str) -> str:
    """Return the key of the directory for a run's temporary files."""
    return f"{SCRATCH}/{run_id}"
