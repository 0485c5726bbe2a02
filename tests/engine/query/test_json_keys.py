"""Golden keys of `status --json`, `trace --json` and provenance files. Users' scripts depend on their spelling."""

import json

import pytest

from phenomill.engine.ledger.snapshot import Snapshot


@pytest.fixture
def placeholder_rows(monkeypatch):
    """Make an empty query result return one placeholder row, so that every section shows its keys."""
    fetch_rows = Snapshot.fetch_dicts

    def fetch_rows_or_placeholder(snapshot, query, parameters=()):
        rows = fetch_rows(snapshot, query, parameters)
        return rows or [dict.fromkeys(snapshot.fetch_table(query, parameters).column_names, "")]

    monkeypatch.setattr(Snapshot, fetch_rows.__name__, fetch_rows_or_placeholder)


def list_nested_keys(value):
    """Return the keys of a JSON object or of the first object in an array, or None for any other value."""
    first_item = value[0] if isinstance(value, list) and value else value
    return list(first_item) if isinstance(first_item, dict) else None


@pytest.mark.usefixtures("placeholder_rows")
def test_status_json_has_golden_keys(seasons, phenomill):
    document = json.loads(phenomill("status", "--json", "--project", seasons.project.directory).out)
    assert [(key, list_nested_keys(value)) for key, value in document.items()] == [
        ("captures", ["done", "pending", "failed"]),
        ("new", None),
        ("flagged", None),
        ("failed", ["capture_id", "source", "reason", "set_aside"]),
        ("waiting", ["source", "reason"]),
        ("unavailable", None),
        ("excluded", ["capture_id", "source", "reason"]),
        ("retracted", ["capture_id", "source", "reason"]),
        ("passed_over", ["kind", "files", "example"]),
        ("unknown_files", ["extension", "files", "example"]),
        ("flags", ["flag", "captures", "meaning"]),
        ("stale", ["stage", "captures", "why"]),
        ("not_imaged", ["experiment", "plant_id", "last_imaged"]),
        ("jumps", ["experiment", "plant_id", "trait", "before", "after", "since", "capture_id"]),
        ("models", ["name", "version", "scope", "summary", "outdated"]),
        ("unscored", ["model", "experiment", "captures", "command"]),
        ("not_in_sheet", None),
        ("report", None),
    ]


def test_trace_json_has_golden_keys(seasons, phenomill):
    capture_id = seasons.project.traits(trait="drought_score", season=2024, model="other")["capture_id"][0]
    rows = json.loads(phenomill("trace", capture_id, "--json", "--project", seasons.project.directory).out)
    assert [row["stage"] for row in rows] == ["mask", "features", "traits", "score", "score"]
    assert {" ".join(row) for row in rows} == {
        "capture_id region stage model model_version stale input_id source source_digest white_id white dark_id dark "
        "mask mask_digest stem stem_digest "
        "settings settings_digest program run_id computed_at recipe"
    }


@pytest.mark.usefixtures("placeholder_rows")
def test_export_provenance_has_golden_keys(seasons, phenomill, tmp_path):
    options = "--trait", "drought_score", "--season", 2024, "--by", "genotype", "--provenance"
    phenomill("export", "traits", tmp_path / "scores.csv", *options, "--project", seasons.project.directory)
    document = json.loads((tmp_path / "scores.csv.provenance.json").read_text())
    assert " ".join(document) == "program exported_at question timezone settings models excluded captures notes sha256"
    assert document["question"] == {
        "shape": "summary",
        "filters": {"season": ["2024"], "trait": ["drought_score"], "organ": None, "model": None},
        "by": ["genotype"],
        "control": None,
    }
    assert list_nested_keys(document["settings"])[:3] == ["digests", "captures", "computed_by"]
    assert list_nested_keys(document["models"]) == ["name", "version", "card"]
    assert list_nested_keys(document["excluded"]) == ["target", "reason"]
    assert " ".join(list_nested_keys(document["captures"])) == (
        "capture_id source source_digest white_id dark_id mask mask_digest stem stem_digest"
    )
