"""The project's status: new, done, flagged, failed, waiting, stale and missing captures, with reasons."""

import shlex
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...schemas.catalog import FLAGS
from ...schemas.records import MAX_FAILURE_COUNT
from ..ledger.snapshot import Snapshot
from ..plugins.registries import load_builtin_model_kinds
from .in_place_files import find_unavailable_files
from .nightly_checks import find_abrupt_changes, find_unimaged_plants

_INFORMATIONAL_FLAGS = ["", "stale", "excluded", "mask_supplied"]  # They do not count as flagged.


@dataclass(frozen=True)
class ProjectStatus:
    """The sections of `phenomill status`. Each row has the keys that `status --json` prints."""

    counts_by_status: dict[str, int]
    new_count: int
    flagged_count: int
    failed_captures: list[dict]
    waiting_files: list[dict]
    unavailable_files: list[dict]
    excluded_captures: list[dict]
    retracted_captures: list[dict]
    skipped_files: list[dict]
    unknown_files: list[dict]
    flags: list[dict]
    stale_results: list[dict]
    unimaged_plants: list[dict]
    abrupt_changes: list[dict]
    models: list[dict]
    unscored_experiments: list[dict]
    unlisted_plant_ids: list[str]
    report_location: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `status --json` prints. Its keys are public, and independent of the field names."""
        return {
            "captures": self.counts_by_status,
            "new": self.new_count,
            "flagged": self.flagged_count,
            "failed": self.failed_captures,
            "waiting": self.waiting_files,
            "unavailable": self.unavailable_files,
            "excluded": self.excluded_captures,
            "retracted": self.retracted_captures,
            "passed_over": self.skipped_files,
            "unknown_files": self.unknown_files,
            "flags": self.flags,
            "stale": self.stale_results,
            "not_imaged": self.unimaged_plants,
            "jumps": self.abrupt_changes,
            "models": self.models,
            "unscored": self.unscored_experiments,
            "not_in_sheet": self.unlisted_plant_ids,
            "report": self.report_location,
        }


def get_status(snapshot: Snapshot, since_sequence: int | None = None, check_files: bool = True) -> ProjectStatus:
    """Return the status of the project.

    Args:
        snapshot: The project state to query.
        since_sequence: Captures with a higher ledger sequence number count as new. By default, the new captures are
            those ingested since the last nightly run, or if there are none, those that it ingested.
        check_files: Whether to check the state of each camera file that is processed in place.
    """
    reports = snapshot.fetch_rows("SELECT seq, report FROM _reports LIMIT 2")
    report_sequences = [*(sequence for sequence, _ in reports), 0][:2]
    new_captures = _find_new_captures(snapshot, report_sequences if since_sequence is None else [since_sequence])
    snapshot.register_table("_capture_statuses", snapshot.fetch_table("FROM captures"))
    counts = dict(snapshot.fetch_rows("SELECT status, count(*) FROM _capture_statuses GROUP BY status"))
    flag_rows = snapshot.fetch_dicts(f"""
        SELECT flag, count(*) AS captures FROM (SELECT unnest(string_split(flags, ',')) AS flag FROM _capture_statuses)
        WHERE flag NOT IN {_INFORMATIONAL_FLAGS} GROUP BY flag ORDER BY captures DESC, flag
    """)
    failure_query = f"""
        SELECT capture_id, source, reason, capture_id IN (
            SELECT capture_id
            FROM (SELECT capture_id, tries FROM _failures UNION ALL SELECT capture_id, tries FROM _unread_sources)
            WHERE tries >= {MAX_FAILURE_COUNT}
        ) AS set_aside
        FROM _capture_statuses WHERE status = 'failed' ORDER BY source
    """
    return ProjectStatus(
        counts_by_status={name: counts.get(name, 0) for name in ("done", "pending", "failed")},
        new_count=len(new_captures),
        flagged_count=snapshot.fetch_column(
            f"SELECT count(*) FROM _capture_statuses WHERE NOT list_has_all({_INFORMATIONAL_FLAGS}, split(flags, ','))"
        )[0],
        failed_captures=snapshot.fetch_dicts(failure_query),
        waiting_files=snapshot.fetch_dicts(
            "SELECT path AS source, reason FROM _latest_source WHERE outcome = 'waiting' ORDER BY path"
        ),
        unavailable_files=find_unavailable_files(snapshot) if check_files else [],
        excluded_captures=snapshot.fetch_dicts(
            "SELECT capture_id, source, excluded AS reason FROM _captures WHERE excluded NOTNULL ORDER BY 2"
        ),
        retracted_captures=snapshot.fetch_dicts(
            "SELECT capture_id, source, reason FROM _retracted_captures ORDER BY 2, 1"
        ),
        skipped_files=snapshot.fetch_dicts(
            "SELECT outcome AS kind, count(*) AS files, min(coalesce(reason, path)) AS example FROM _latest_source "
            "WHERE outcome IN ('copy', 'twin', 'ignored') GROUP BY outcome ORDER BY outcome"
        ),
        unknown_files=snapshot.fetch_dicts(
            "SELECT extension, files, example FROM _unknown_files ORDER BY files DESC, extension"
        ),
        flags=[row | {"meaning": FLAGS.get(row["flag"], "")} for row in flag_rows],
        stale_results=snapshot.fetch_dicts(
            "SELECT coalesce(model, stage) AS stage, count(*) AS captures, "
            "_get_stale_reason(h.recipe, coalesce(w.recipe, '+')) AS why "
            "FROM _heads h LEFT JOIN _requested_tasks w USING (capture_id, stage) WHERE stale GROUP BY ALL ORDER BY ALL"
        ),
        unimaged_plants=find_unimaged_plants(snapshot, new_captures),
        abrupt_changes=find_abrupt_changes(snapshot, new_captures),
        models=snapshot.fetch_dicts(
            "SELECT name, version, scope, summary, outdated FROM models WHERE active ORDER BY name"
        ),
        unscored_experiments=_find_unscored_experiments(snapshot),
        unlisted_plant_ids=snapshot.fetch_column("SELECT DISTINCT plant_id FROM _unlisted_captures ORDER BY plant_id"),
        report_location=snapshot.store.get_location(reports[0][1]) if reports else None,
    )


def _find_new_captures(snapshot: Snapshot, sequences: list[int]) -> pa.Table:
    """Return the captures first recorded after `sequences[0]`; if there are none, try the next sequence number."""
    query = """
        FROM (SELECT key AS capture_id, min(seq) AS seq FROM _ledger WHERE kind = 'capture' GROUP BY key)
        SEMI JOIN _captures USING (capture_id) WHERE seq > ?
    """
    captures = snapshot.fetch_table(query, sequences[:1])
    return captures if len(captures) or len(sequences) == 1 else _find_new_captures(snapshot, sequences[1:])


def _find_unscored_experiments(snapshot: Snapshot) -> list[dict]:
    """Find the experiments outside the scope of every model of a built-in kind, with the command that adds each."""
    kinds = load_builtin_model_kinds()
    kind_modalities = [f"{name}/{modality}" for name, kind in kinds.items() for modality in kind.MODALITIES]
    archive_kinds = [name for name, kind in kinds.items() if kind.NEEDS_ARCHIVE_TRAINING]
    query = """
        SELECT arg_max(name, m.seq) AS model, experiment, count(DISTINCT capture_id) AS captures
        FROM _captures c, _models m
        WHERE active AND list_contains(?::TEXT[], kind || '/' || modality)
        AND (len(m.scope) > 0 OR NOT list_contains(?::TEXT[], kind))
        GROUP BY experiment, kind HAVING NOT bool_or(list_contains(m.scope, experiment)) ORDER BY model, experiment
    """
    return [
        row
        | {"command": shlex.join(["phenomill", "models", "extend", row["model"], f"--experiment={row['experiment']}"])}
        for row in snapshot.fetch_dicts(query, [kind_modalities, archive_kinds])
    ]
