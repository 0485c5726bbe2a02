"""Terminal output of the project's status."""

from typing import TYPE_CHECKING

from ...engine.common.formatting import format_count
from .output import print_table

if TYPE_CHECKING:
    from ...engine.query.status import ProjectStatus

_MAX_SECTION_ROWS = 100


def _format_reason(row: dict) -> str:
    return row["reason"] if row["source"] in row["reason"] else f"{row['source']}: {row['reason']}"


def print_status(status: ProjectStatus) -> None:
    """Print the counts of `status`, and the first rows of each non-empty section."""
    capture_count = sum(status.counts_by_status.values())
    status_counts = ", ".join(f"{count:,} {name}" for name, count in status.counts_by_status.items())
    print(f"{format_count(capture_count, 'capture')}: {status_counts}")
    other_counts = {
        "new": status.new_count,
        "flagged": status.flagged_count,
        "waiting": len(status.waiting_files),
        "excluded": len(status.excluded_captures),
    }
    print(", ".join(f"{count:,} {name}" for name, count in other_counts.items()))
    sections = {
        "Failed": [[_format_reason(row)] for row in status.failed_captures if not row["set_aside"]],
        "Failed and set aside, until `phenomill run --retry`": [
            [_format_reason(row)] for row in status.failed_captures if row["set_aside"]
        ],
        "Waiting": [[_format_reason(row)] for row in status.waiting_files],
        "Processed in place, and missing or modified (the stored results are kept)": [
            [row["capture_id"], row["reason"]] for row in status.unavailable_files
        ],
        "Excluded": [[row["capture_id"], _format_reason(row)] for row in status.excluded_captures],
        "Retracted": [[row["capture_id"], _format_reason(row)] for row in status.retracted_captures],
        "Passed over": [[row["files"], row["kind"], f"such as {row['example']}"] for row in status.skipped_files],
        "Files of unknown kinds": [
            [row["files"], row["extension"], f"such as {row['example']}"] for row in status.unknown_files
        ],
        "Not imaged": [
            [row["experiment"], row["plant_id"], row["last_imaged"] or "never"] for row in status.unimaged_plants
        ],
        "Jumps": [
            [row["plant_id"], row["trait"], row["before"], "→", row["after"], f"since {row['since']}"]
            for row in status.abrupt_changes
        ],
        "Flagged": [[row["captures"], row["flag"], row["meaning"]] for row in status.flags],
        "Stale": [[row["captures"], row["stage"], row["why"]] for row in status.stale_results],
        "Models": [
            [row["name"], f"version {row['version']}", row["summary"], row["outdated"]] for row in status.models
        ],
        "Outside every model's scope": [
            [row["captures"], row["experiment"], row["command"]] for row in status.unscored_experiments
        ],
        "Not in the sheet": [[plant_id] for plant_id in status.unlisted_plant_ids],
    }
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}")
            print_table([""] * len(rows[0]), rows[:_MAX_SECTION_ROWS], "  ")
            if len(rows) > _MAX_SECTION_ROWS:
                print(f"  ... and {len(rows) - _MAX_SECTION_ROWS} more; --json lists them all")
    if status.counts_by_status["pending"] or status.stale_results:
        print("\n`phenomill run` computes what is pending or stale.")
    if status.report_location:
        print(f"\nLast report: {status.report_location}")
