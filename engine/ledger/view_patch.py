"""Derive the views of a new commit from the cache of an earlier one, for only the experiments that have changed.

A row of `_current` or `_regions` depends on the captures of its own experiment, and on other captures in three ways:
through `_subjects`, through duplicate pixels, and through a score with several inputs.
"""

from collections.abc import Collection, Iterable

import pyarrow as pa

from ...schemas.tables import RECORD_KINDS
from .served_files import ServedFile
from .snapshot import Snapshot
from .statements import STATEMENTS, VIEW_NAME_PATTERN
from .view_cache import PATCHED_VIEWS, REPLACED_VIEWS, build_view_query

# Records of other kinds, such as an exclusion or a promotion, can change every experiment.
_PATCHABLE_KINDS = {"capture", "pairing", "result", "failure", "plant"}
_MERGED_KINDS = ("capture", "pairing", "result")

# Each capture's experiment at the earlier and at the new commit.
_MEMBERSHIPS = """
    CREATE TABLE _memberships AS SELECT capture_id, pixels, experiment FROM _base_identified
    UNION ALL SELECT capture_id, pixels, s.experiment FROM _merged_capture
    JOIN _subjects s ON s.subject = nfc_normalize(attributes.subject)
        AND s.capture_experiment IS NOT DISTINCT FROM attributes.experiment
    WHERE modality NOT IN ('white', 'dark')
"""
_CHANGED_EXPERIMENTS = """
    SELECT experiment FROM _memberships WHERE capture_id IN (
        SELECT coalesce(result.capture_id, key) FROM _new_records WHERE kind IN ('capture', 'pairing', 'result')
    )
    UNION SELECT experiment FROM (FROM _subjects EXCEPT FROM _base_subjects)
    UNION SELECT experiment FROM (FROM _base_subjects EXCEPT FROM _subjects)
    UNION SELECT experiment FROM _subjects WHERE is_tray AND EXISTS (FROM _new_records WHERE kind = 'plant')
"""
_LINKED_EXPERIMENTS = """
    SELECT DISTINCT [first_experiment, experiment] FROM (
        SELECT pixels, min(experiment) AS first_experiment FROM _memberships
        GROUP BY pixels HAVING min(experiment) <> max(experiment)
    ) JOIN _memberships USING (pixels)
    UNION SELECT [scored.experiment, input.experiment] FROM (
        SELECT capture_id, unnest(string_split(recipe, '+')) AS recipe FROM _merged_result WHERE recipe LIKE '%+%+%'
    ) JOIN _memberships scored USING (capture_id) JOIN _memberships input ON input.capture_id = _recipe_capture(recipe)
"""


def _list_dependencies(names: Iterable[str]) -> set[str]:
    """Return `names`, and the names in their statements, recursively."""
    dependencies, pending_names = set(), set(names)
    while pending_names:
        dependencies.add(name := pending_names.pop())
        pending_names |= set(VIEW_NAME_PATTERN.findall(STATEMENTS.get(name, ""))) - dependencies
    return dependencies


_UNPATCHABLE_KINDS = {
    kind for kind in RECORD_KINDS.values() if f"_latest_{kind}" in _list_dependencies(PATCHED_VIEWS)
} - _PATCHABLE_KINDS


def _build_merged_view(kind: str) -> str:
    """Return the statement of a view with the rows of `_latest_<kind>`, from the cached ones and the new records."""
    new_rows = STATEMENTS[f"_latest_{kind}"].partition(" AS ")[2].replace("FROM _ledger", "FROM _new_records")
    return f"""
        CREATE VIEW _merged_{kind} AS WITH new_rows AS ({new_rows})
        SELECT * FROM _base_latest_{kind} old ANTI JOIN new_rows new ON new.key = old.key AND new.seq > old.seq
        UNION ALL
        SELECT * FROM new_rows new ANTI JOIN _base_latest_{kind} old ON new.key = old.key AND old.seq >= new.seq
    """


def derive_patch(
    snapshot: Snapshot, base_files: dict[str, ServedFile], base_ledger_keys: Collection[str]
) -> tuple[list[str], dict[str, pa.Table]] | None:
    """Return the experiments that changed since an earlier commit, and the rows of a patch by view.

    Args:
        snapshot: A new snapshot of the later commit, without cached views. It is unusable after this call.
        base_files: The cached views of the earlier commit, by name.
        base_ledger_keys: The ledger's files at the earlier commit, all of which `snapshot` must have.

    Returns:
        The experiments, and their rows of `PATCHED_VIEWS` with all rows of `REPLACED_VIEWS`. None if a patch cannot
        represent the change.
    """
    new_files = {key: size for key, size in snapshot.ledger_files.items() if key not in base_ledger_keys}
    snapshot.define_file_view("_new_records", snapshot.describe_files(new_files))
    if _UNPATCHABLE_KINDS.intersection(snapshot.fetch_column("SELECT DISTINCT kind FROM _new_records")):
        return None
    for name, file in base_files.items():
        snapshot.define_file_view(f"_base{name}", [file])
    snapshot.create_views(f"_base{name}" for name in PATCHED_VIEWS)  # Raises if the rows to be kept are corrupt.
    snapshot.define_views(
        {f"_merged_{kind}": _build_merged_view(kind) for kind in _MERGED_KINDS}
        | {"_subjects": STATEMENTS["_subjects"].replace("_latest_capture", "_merged_capture")}
        | {"_memberships": _MEMBERSHIPS}
    )
    experiments = set(snapshot.fetch_column(_CHANGED_EXPERIMENTS))
    links = [set(link) for link in snapshot.fetch_column(_LINKED_EXPERIMENTS)] if experiments else []
    while linked_experiments := {name for link in links if link & experiments for name in link} - experiments:
        experiments |= linked_experiments

    snapshot.register_table("_experiments", pa.table({"experiment": pa.array(experiments, pa.string())}))
    selected_captures = "(FROM _memberships SEMI JOIN _experiments USING (experiment))"
    snapshot.define_views(
        {
            f"_latest_{kind}": f"CREATE TABLE _latest_{kind} AS FROM _merged_{kind} "
            f"SEMI JOIN {selected_captures} USING (capture_id)"
            for kind in _MERGED_KINDS
        }
    )
    return sorted(experiments), {
        name: snapshot.fetch_table(build_view_query(name)) for name in (*PATCHED_VIEWS, *REPLACED_VIEWS)
    }
