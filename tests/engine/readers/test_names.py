"""Name patterns, time zones, and files that are still being copied."""

import os
import threading
from datetime import UTC, datetime

import pytest
from conftest import get_computed_counts
from support.scans import write_scan

from phenomill.schemas.patterns import Pattern

CAPTURE_TIME = datetime(2026, 5, 4, 21, 30)


@pytest.mark.parametrize(
    ("pattern", "name", "labels", "time"),
    [
        ("{plant}_{view}_{time}", "/a/A_1_side_2026-05-04_21-30-00", {"subject": "A_1", "view": "side"}, CAPTURE_TIME),
        ("{experiment}/{plant}_*.hdr", "/a/wheat [2]/é.1_x_y", {"experiment": "wheat [2]", "subject": "é.1"}, None),
        ("{date}/{plant}-{organ}-{time}", "/20260504/007-Leaf-2130", {"subject": "007", "organ": "Leaf"}, CAPTURE_TIME),
        ("{time:%d.%m.%y %I.%M %p} ({tray})", "/4.5.26 9.30 PM (T1)", {"subject": "T1"}, CAPTURE_TIME),
        ("{plant}_{time}", "/P1_2026-13-04_21-30-00", None, None),
        ("{date}_{time}_{plant}", "/2026_0504_2130_00_PM_12", {"subject": "PM_12"}, CAPTURE_TIME),
        ("{date}_{time}_{plant}", "/2026-05-04_09-30-00_PM_12", {"subject": "PM_12"}, CAPTURE_TIME.replace(hour=9)),
        ("{date}-{time}-{plant}", "/2026-05-04-21-30-00-101-2", {"subject": "101-2"}, CAPTURE_TIME),
        ("{plant}_{time}", "/P1_2026-05-04T23-30-00+0200", {"subject": "P1"}, CAPTURE_TIME.replace(tzinfo=UTC)),
        ("{date:%d.%m.%Y}/{plant}_{time}", "/04.05.2026/P1_09-30-00.123_PM", {"subject": "P1"}, CAPTURE_TIME),
        ("x{plant}", "/ax1", None, None),
    ],
)
def test_pattern_match_extracts_labels_and_time(pattern, name, labels, time):
    assert (Pattern(pattern).match_path(name) or (None, None))[:2] == (labels, time)


@pytest.mark.parametrize("pattern", ["{plnat}", "{plant}{tray}", "plain", "{time:%Q}", "{plant", "{plant}" + "*a" * 20])
def test_pattern_rejects_invalid_template(pattern):
    with pytest.raises(ValueError, match=r"field|%Y"):
        Pattern(pattern)


def test_process_applies_new_pattern_and_timezone_without_source_files(project_fixture):
    write_scan(project_fixture.camera, "side-P1-04052026-2130")
    project_fixture.process_sources()
    for path in project_fixture.camera.iterdir():
        path.unlink()
    identity_query = (
        "SELECT plant_id, view, strftime(captured_at, '%m-%d %H:%M'), flags FROM traits WHERE trait = 'solidity'"
    )
    project_fixture.write_settings(source="pattern = '{view}-{plant}-{time:%d%m%Y-%H%M}'\ntimezone = 'Asia/Tokyo'")
    assert get_computed_counts(project_fixture.process_sources()) == {"corrected": 1}
    assert project_fixture.fetch_rows(identity_query) == [("P1", "side", "05-04 12:30", "")]
    project_fixture.write_settings("pattern = 'top_{plant}'", "timezone = 'Asia/Tokyo'\nexperiment = 'next season'")
    assert get_computed_counts(project_fixture.process_sources()) == {}
    write_scan(project_fixture.camera, "side-P1-04052026-2130")
    assert "did not match the name pattern" in project_fixture.process_sources().notes[0]
    assert project_fixture.fetch_rows(identity_query) == [
        ("side-P1-04052026-2130", None, None, "name_unmatched,time_unknown")
    ]


def test_process_flags_ambiguous_daylight_saving_times(project_fixture):
    times = ["10-25_01-59-00", "10-25_02-30-00", "10-25T02-30-00+0200", "10-25_03-00-00", "03-29_02-30-00"]
    for seed, time in enumerate(times):
        write_scan(project_fixture.camera, f"P{seed}_2026-{time}", seed=seed)
    project_fixture.write_settings("timezone = 'Europe/Berlin'")
    project_fixture.process_sources()
    rows = project_fixture.fetch_rows(
        "SELECT strftime(captured_at AT TIME ZONE 'UTC', '%H:%M'), flags FROM captures ORDER BY plant_id"
    )
    assert [flags for _, flags in rows] == ["", "time_ambiguous", "", "", "time_ambiguous"]
    assert [rows[index][0] for index in (0, 2, 3)] == ["23:59", "00:30", "02:00"]


def test_ingest_dry_run_shows_parsed_labels_and_unmatched_plants(project_fixture, phenomill):
    for seed, name in enumerate(["P1_top_leaf", "P2_side_stem"]):
        write_scan(project_fixture.camera, name, seed=seed)
    project_fixture.write_sheet("Plant ID,experiment\nP1,E\n")
    project_fixture.write_settings(source="pattern = '{plant}_{view}_{organ}'")
    options = (
        "--plants",
        project_fixture.directory / "plants.csv",
        "--format",
        "csv",
        "--project",
        project_fixture.directory,
    )
    result = phenomill("ingest", project_fixture.camera, "--dry-run", *options)
    actual_rows = [
        [row[name] for name in ("plant_id", "experiment", "view", "organ", "in_sheet")] for row in result.csv
    ]
    assert actual_rows == [["P1", "E", "top", "leaf", "yes"], ["P2", "default", "side", "stem", "no"]]
    assert "no plant of the sheet matches P2" in result.err


def test_export_keeps_paths_inside_project_for_traversal_labels(project_fixture, phenomill, tmp_path):
    write_scan(project_fixture.camera, "P1")
    project_fixture.write_sheet("plant_id,experiment,genotype\nP1,../../../out,/etc/x\n")
    project_fixture.write_settings("plants = 'plants.csv'", "view = '../../v'\ninstrument = '../..'")
    project_fixture.process_sources()
    assert (
        phenomill("export", "masks", project_fixture.directory / "masks", "--project", project_fixture.directory).status
        == 0
    )
    assert list(tmp_path.iterdir()) == [project_fixture.directory]
    assert {path.name for path in project_fixture.directory.iterdir()} == {
        "camera",
        "store",
        "masks",
        "plants.csv",
        "phenomill.toml",
    }


def test_process_waits_for_growing_file_and_fails_truncated_one(project_fixture):
    write_scan(project_fixture.camera, "P1")
    content = (binary_path := project_fixture.camera / "P1.raw").read_bytes()
    for size, status, failure_count in (
        (None, "pending", 0),
        (10, "pending", 0),
        (999, "pending", 0),
        (999, "failed", 1),
    ):
        if status == "pending":
            binary_path.write_bytes(content[:size]) if size else binary_path.unlink()
        assert len(project_fixture.process_sources().failures) == failure_count
        assert project_fixture.fetch_rows("SELECT plant_id, status FROM captures") == [("P1", status)]
    binary_path.write_bytes(content)
    assert project_fixture.process_sources().counts["traits"] == 1


def test_process_defers_file_modified_during_read(project_fixture):
    write_scan(project_fixture.camera, "P1")
    stop_event = threading.Event()

    def write_until_stopped():
        with (project_fixture.camera / "P1.raw").open("r+b", buffering=0) as file:
            while not stop_event.wait(0.002):
                file.write(b"\0")

    (writer := threading.Thread(target=write_until_stopped)).start()
    try:
        assert [get_computed_counts(project_fixture.process_sources()) for _ in range(2)] == [{"waiting": 1}] * 2
    finally:
        stop_event.set()
        writer.join()
    assert not list(project_fixture.project.store.root.glob("archive/*/*"))
    assert project_fixture.process_sources().counts["new"] == 1


def test_nightly_run_joins_decomposed_accents_and_rejects_latin_1_name(project_fixture):
    for seed, name in enumerate(("Ble\u03011", os.fsdecode(b"Bl\xe92"))):
        write_scan(project_fixture.camera, name, seed=seed, shape=(64, 48))
    project_fixture.write_sheet("plant_id;genotype;dose\nBlé1;wheat;1,5\n")
    project_fixture.write_settings("plants = 'plants.csv'")
    (failure,) = project_fixture.run_nightly().failures
    assert r"Bl\xe92.hdr: its name is not UTF-8" in failure
    assert project_fixture.fetch_rows(
        "SELECT DISTINCT plant_id, t.genotype, dose FROM traits t JOIN plants USING (plant_id)"
    ) == [("Blé1", "wheat", "1.5")]


def test_process_resolves_four_digits_by_pattern(project_fixture):
    write_scan(project_fixture.camera, "2026-06-04_1012_side", shape=(64, 48))
    for pattern, expected in (
        ("{date}_{plant}_{view}", ("1012", 0, "time_of_day_unknown")),
        ("{time}_{plant}", ("side", 10, "")),
    ):
        project_fixture.write_settings(f"pattern = '{pattern}'")
        project_fixture.process_sources()
        assert project_fixture.fetch_rows("SELECT plant_id, hour(captured_at), flags FROM captures") == [expected]
