"""The provenance of values: source files, references, settings, models and program versions."""

import json
from datetime import UTC, datetime

from ...schemas.errors import SettingsError
from ..ledger.lookup import resolve_id
from ..ledger.snapshot import Snapshot
from ..storage import registry
from ..storage.tables import get_package_version
from .control_comparison import include_controls
from .filters import build_filter_condition
from .trait_query import TraitQuery

# The selected columns are the keys of `trace --json`.
_CAPTURE_PROVENANCE_QUERY = """
    SELECT capture_id, region, stage, model, model_version, stale, input_id, source, source_digest, white_id, white,
        dark_id, dark, mask, mask_digest, stem, stem_digest, settings, settings_digest, program, run_id,
        computed_at, recipe
    FROM provenance p WHERE capture_id = $1 AND ($2::TEXT IS NULL OR EXISTS (
        FROM traits t WHERE t.capture_id = $1 AND trait = $2
        AND coalesce(t.model = p.model, t.model IS NULL AND stage = 'traits')
    )) ORDER BY list_position(['mask', 'features', 'traits'], stage), model, region
"""


def get_capture_provenance(snapshot: Snapshot, capture: str, trait: str | None) -> list[dict]:
    """Return one row for each current result of a capture.

    Args:
        snapshot: The project state to query.
        capture: A capture id or the path of its source file.
        trait: If provided, only the result that contains this trait is returned.
    """
    if not (rows := snapshot.fetch_dicts(_CAPTURE_PROVENANCE_QUERY, [resolve_id(snapshot, capture), trait])):
        raise SettingsError(f"{capture} has no current value{f' of {trait}' if trait else ''}")
    return rows


def get_query_provenance(snapshot: Snapshot, query: TraitQuery) -> dict:
    """Return the content of the provenance file for the result of `query`. Its keys are a stored format."""
    filters = include_controls(query.filters) if query.shape == "against_control" else query.filters
    condition, parameters = build_filter_condition(
        snapshot, filters, whole_rounds=query.shape in ("summary", "against_control", "rounds")
    )
    view_name = "_organ_curves" if query.shape in ("spectra", "kinetics") else "_values"
    attempts = snapshot.fetch_table(f"SELECT DISTINCT attempt FROM {view_name} WHERE {condition}", parameters)
    snapshot.register_table("_selected_attempts", attempts)
    from_clause = "FROM _provenance SEMI JOIN _selected_attempts USING (attempt)"
    settings_query = f"""
        SELECT settings, list(DISTINCT program ORDER BY program), count(DISTINCT input_id),
            list(DISTINCT settings_digest ORDER BY settings_digest) {from_clause}
        GROUP BY 1 ORDER BY 3 DESC, 1
    """
    model_query = f"""
        SELECT name, version, attempt FROM _models
        WHERE (name, version) IN (SELECT (model, model_version) {from_clause})
    """
    capture_query = f"""
        SELECT DISTINCT input_id AS capture_id, source, source_digest, white_id, dark_id, mask, mask_digest, stem,
            stem_digest
        {from_clause} ORDER BY ALL
    """
    return {
        "program": f"phenomill {get_package_version()}",
        "exported_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "question": {"shape": query.shape, "filters": query.filters, "by": query.group_by, "control": query.control},
        "timezone": snapshot.settings.timezone,
        "settings": [
            {"digests": digests, "captures": capture_count, "computed_by": programs, **json.loads(settings_json)}
            for settings_json, programs, capture_count, digests in snapshot.fetch_rows(settings_query)
        ],
        "models": [
            {"name": name, "version": version, "card": registry.read_card(snapshot.store, attempt_id)}
            for name, version, attempt_id in snapshot.fetch_rows(model_query)
        ],
        "excluded": snapshot.fetch_dicts("SELECT target, reason FROM _excluded ORDER BY target"),
        "captures": snapshot.fetch_dicts(capture_query),
    }
