"""Filters, shapes, summaries and exports, checked against pandas and SciPy."""

import hashlib
import json
import shutil
from datetime import date, datetime, timedelta
from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from conftest import GENOTYPES, ProjectFixture
from scipy import stats
from support.scans import write_scan

from phenomill.engine.export.writers import write_xlsx
from phenomill.engine.ledger import view_cache
from phenomill.engine.ledger.snapshot import Snapshot
from phenomill.schemas.errors import ComparabilityWarning, SettingsError

NDVI_FILTERS = {"trait": "ndvi_mean", "organ": "plant"}


@pytest.fixture(scope="module")
def all_traits(seasons):
    return seasons.project.traits()


@pytest.fixture
def run_command(seasons, phenomill):
    return lambda *arguments: phenomill(*arguments, "--project", seasons.directory)


def test_traits_filters_match_pandas_selection(seasons, all_traits, run_command):
    options = "--last-seasons", 2, "--where", "pot size=a", "--genotype", "=1+1", "--until", "2026-05-03"
    rows = run_command("traits", "--trait", "solidity", *options, "--format", "csv").csv
    expected = all_traits.query(
        "trait == 'solidity' and season != '2024' and plant_id in ('P4', 'P6') and captured_at < '2026-05-04T00Z'"
    )
    assert [(row["capture_id"], float(row["value"])) for row in rows] == list(
        zip(expected.capture_id, expected.value, strict=True)
    )
    assert (len(rows), {row["genotype"] for row in rows}) == (6, {"'=1+1"})
    for filters, hint in (
        ({"trait": "NDVI_maen"}, "ndvi_mean"),
        ({"where": {"potsize": "a"}}, "pot_size"),
        ({"seasn": 1}, "season"),
    ):
        with pytest.raises(SettingsError, match=f"try {hint}"):
            seasons.project.traits(**filters)


def test_traits_wide_pivots_with_one_column_per_model(seasons, all_traits):
    wide_table = seasons.project.traits(wide=True).set_index(["capture_id", "organ"])
    names = all_traits["trait"].where(all_traits["model"].isna(), all_traits["trait"] + "@" + all_traits["model"])
    expected = all_traits.assign(name=names).pivot(index=["capture_id", "organ"], columns="name", values="value")
    common_columns = [name for name in expected if name in wide_table]
    assert {"drought_score@drought", "drought_score@other", "ndvi_std"} <= set(common_columns)
    pd.testing.assert_frame_equal(
        wide_table.loc[expected.index, common_columns], expected[common_columns], check_names=False
    )


def test_summary_uses_plant_as_replicate_and_separates_origins(seasons, all_traits):
    with pytest.warns(ComparabilityWarning) as caught_warnings:
        result = seasons.project.summary("treatment", **NDVI_FILTERS).set_index(["calibrated", "treatment"])
    assert any("calibrated and uncalibrated" in str(note.message) for note in caught_warnings)
    assert any("cameras envi, simulated VNIR" in note for note in result.attrs["notes"])
    values = all_traits.query("trait == 'ndvi_mean' and organ == 'plant' and calibrated and treatment == 'drought'")
    plant_means = values.groupby(["experiment", "plant_id"])["value"].mean()
    row = result.loc[True, "drought"]
    assert (row["n"], row["mean"]) == (12, pytest.approx(plant_means.mean()))
    assert (row["low"], row["high"]) == pytest.approx(stats.t.interval(0.95, 11, plant_means.mean(), plant_means.sem()))
    assert (result.loc[False, "control"]["n"], np.isnan(result.loc[False, "control"]["low"])) == (1, True)
    assert list(seasons.project.summary([], trait="drought_score").query("n == 24")["model"]) == ["drought", "other"]
    assert list(seasons.project.summary("Pot size", trait="solidity")["modality"].unique()) == [
        "fluorescence",
        "hyperspectral",
    ]


def test_against_control_matches_welch_interval(seasons, all_traits, run_command):
    options = "--trait", "ndvi_mean", "--organ", "plant", "--genotype", GENOTYPES[0], "--treatment", "drought"
    rows = json.loads(run_command("traits", *options, "--against-control", "--last-seasons", 3, "--format", "json").out)
    assert [(row["season"], row["days_after_treatment"]) for row in rows] == [
        (season, day) for season in ("2024", "2025", "2026") for day in (2, 5)
    ]
    values = all_traits[
        (all_traits.genotype == GENOTYPES[0]) & (all_traits.captured_at.dt.date.astype(str) == "2025-05-06")
    ]
    plant_means = (
        values.query("trait == 'ndvi_mean' and organ == 'plant'").groupby(["treatment", "plant_id"])["value"].mean()
    )
    expected_interval = stats.ttest_ind(
        plant_means["drought"], plant_means["control"], equal_var=False
    ).confidence_interval()
    assert (rows[3]["n"], rows[3]["low"], rows[3]["high"]) == (
        2,
        pytest.approx(expected_interval.low),
        pytest.approx(expected_interval.high),
    )
    midnight_result = seasons.project.against_control(genotype="=1+1", season=2024, **NDVI_FILTERS)
    assert (
        list(midnight_result["n_control"]) == list(midnight_result["n"]) == [2] * 2
    )  # Includes the plant imaged after midnight.


def test_traits_reports_mixed_settings_and_stale_values(seasons, scheduler, tmp_path):
    project_copy = ProjectFixture(
        shutil.copytree(seasons.directory, tmp_path / "copy", ignore=shutil.ignore_patterns("camera")), scheduler
    )
    project_copy.write_settings("[[overrides]]\nexperiment = 'E2024'\ntraits.pixel_size_mm = 2")
    assert "stale" in project_copy.project.traits(season=2024, **NDVI_FILTERS).attrs["notes"][0]
    project_copy.process_sources()
    assert project_copy.project.traits(season=2024, **NDVI_FILTERS).attrs["notes"] == []
    assert "different settings" in project_copy.project.traits(season=[2024, 2025], **NDVI_FILTERS).attrs["notes"][0]
    project_copy.project.export(file := tmp_path / "both.csv", provenance=True, season=[2024, 2025], **NDVI_FILTERS)
    provenance_settings = json.loads(file.with_suffix(".csv.provenance.json").read_text())["settings"]
    digests_by_season = pd.read_csv(file, dtype=str).groupby("season")["settings"].first()
    assert [
        ("2" in str(settings["traits"]["pixel_size_mm"]))
        for settings in provenance_settings
        if digests_by_season["2024"] in settings["digests"]
    ] == [True]
    project_copy.write_settings("superpixels.size = 9")
    assert "stale" in project_copy.project.spectra(season=2025).attrs["notes"][0]


def test_spectra_kinetics_and_arrow_match_views(seasons, all_traits):
    spectra = seasons.project.spectra(season=2025, plant="P3", organ="leaf")
    rows = seasons.fetch_rows(
        "SELECT value FROM spectra WHERE (season, plant_id, organ) = ('2025', 'P3', 'leaf') "
        "ORDER BY captured_at, wavelength"
    )
    np.testing.assert_array_equal(spectra.values.ravel(), np.ravel(rows).astype("f4"))
    assert (spectra.sizes, spectra.sel(wavelength=400).genotype[0]) == ({"curve": 2, "wavelength": 48}, GENOTYPES[0])
    assert seasons.project.kinetics(organ="plant")["time_s"][0, :3].values.tolist() == [0, 3, 5.5]
    assert sum(map(len, seasons.project.arrow())) == len(all_traits)


@pytest.mark.parametrize("extension", ["csv", "parquet", "xlsx"])
def test_export_traits_writes_values_and_provenance(seasons, all_traits, run_command, tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    assert (
        run_command("export", "traits", path, "--trait", "drought_score", "--model", "other", "--provenance").status
        == 0
    )
    table = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}[extension](path)
    np.testing.assert_allclose(
        table["value"], all_traits.query("trait == 'drought_score' and model == 'other'")["value"]
    )
    assert set(table["genotype"]) == {GENOTYPES[0], "'=1+1" if extension == "csv" else "=1+1"}
    if extension == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["F"]} == {"s"}
    provenance = json.loads((provenance_path := tmp_path / f"out.{extension}.provenance.json").read_text())
    assert provenance["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert [(model["name"], model["card"]["settings"]["seed"]) for model in provenance["models"]] == [("other", 1)]
    assert (len(provenance["captures"]), provenance["settings"][0]["superpixels"]["compactness"]) == (len(table), 1)
    assert (run_command("export", "spectra", path, "--plant", "P1").status, provenance_path.exists()) == (0, False)


def test_export_statgen_writes_one_row_per_plant_and_round(all_traits, run_command, tmp_path):
    run_command(
        "export", "statgen", tmp_path / "htp.csv", "--season", 2024, "--trait", "area_px", "--trait", "drought_score"
    )
    table = pd.read_csv(tmp_path / "htp.csv")
    assert table.groupby("timePoint")["plotId"].nunique().to_dict() == {
        "2024-05-03 22:00:00": 8,
        "2024-05-06 22:00:00": 8,
    }
    assert {"genotype", "repId", "rowNum", "colNum", "drought_score@drought", "drought_score@other"} <= set(table)
    repeated_values = all_traits.query(
        "trait == 'area_px' and organ == 'plant' and plant_id == 'P2' and season == '2024'"
    )["value"][1:]
    assert table.query("plotId == 'P2'")["area_px"].iloc[1] == repeated_values.mean()


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("SELECT count(*) FROM range(1e15::BIGINT) a WHERE hash(range) = 1", ["--seconds", 0.3], "stopped after 0.3 s"),
        ("FROM range(1e15::BIGINT) WHERE range < 3e5 OR hash(range) = 1", ["--seconds", 0.3], "stopped after 0.3 s"),
        ("SELECT count(DISTINCT range::TEXT) FROM range(1e9::BIGINT)", ["--memory-gb", 0.1], "more than 0.1 GB"),
    ],
)
def test_sql_enforces_timeout_and_memory_limit(run_command, query, options, message):
    result = run_command("sql", query, *options, "--format", "csv")
    assert (result.status, message in result.err) == (2, True)


def test_snapshot_cached_views_match_derived_views_until_invalidated(seasons, scheduler, tmp_path, monkeypatch):
    project_copy = ProjectFixture(
        shutil.copytree(seasons.directory, tmp_path / "copy", ignore=shutil.ignore_patterns("camera")), scheduler
    )
    project_copy.process_sources()
    queries = [f"FROM {view} ORDER BY ALL" for view in ("traits", "captures", "spectra", "models", "plants")]
    derived_tables = [project_copy.project.snapshot().fetch_table(query) for query in queries]
    monkeypatch.setattr(view_cache, "SMALL_BYTES", 1)
    project_copy.process_sources()
    assert view_cache.list_cached_files(project_copy.project.snapshot())
    assert [project_copy.project.snapshot().fetch_table(query) for query in queries] == derived_tables
    project_copy.write_settings("timezone = 'Asia/Tokyo'")
    assert not view_cache.list_cached_files(Snapshot(project_copy.project))
    project_copy.write_sheet("plant_id,experiment,genotype\nP0,E2024,corrected\n")
    project_copy.write_settings("plants = 'plants.csv'")
    project_copy.process_sources()
    assert project_copy.fetch_rows("SELECT DISTINCT plant_id FROM traits WHERE genotype = 'corrected'") == [("P0",)]


def test_against_control_matches_by_round_regardless_of_start_and_dose(project_fixture):
    rows = []
    for index, (treatment, start) in enumerate([("control", ""), ("early", "2026-05-01"), ("late", "2026-05-05")] * 2):
        rows.append(f"P{index},{treatment},{start},{5 * bool(start)}\n")
        for day in (2, 6):  # The plants differ only by night.
            write_scan(project_fixture.camera, f"P{index}_2026-05-0{day}_22-00-00", seed=day, shape=(64, 48))
    project_fixture.write_sheet("plant_id,treatment,treatment_start,N\n" + "".join(rows))
    project_fixture.write_settings("plants = 'plants.csv'")
    project_fixture.process_sources()
    result = project_fixture.project.against_control("n", trait="area_px", organ="plant", where={"n": 5})
    actual_rows = (
        result[["sheet_n", "treatment", "days_after_treatment", "n_control", "difference"]].to_numpy().tolist()
    )
    assert actual_rows == [
        ["5", name, day, 2, 0] for name, day in (("late", -3), ("early", 1), ("late", 1), ("early", 5))
    ]


def create_imaged_project(project_fixture, sheet, capture_hours, days=(2, 6)):
    """Return a processed project in which plant i is imaged on each of `days` at `capture_hours[i]`, possibly > 24."""
    for (index, hours), day in product(enumerate(capture_hours), days):
        capture_time = datetime(2026, 5, day) + timedelta(hours=hours)
        write_scan(
            project_fixture.camera, f"P{index}_{capture_time:%Y-%m-%d_%H-%M-%S}", seed=index + day, shape=(64, 48)
        )
    project_fixture.write_sheet(sheet)
    project_fixture.write_settings("plants = 'plants.csv'")
    project_fixture.process_sources()
    return project_fixture.project


@pytest.mark.parametrize(
    ("capture_hours", "expected_counts"),
    [
        ((22, 23.5, 24.5), {1: 3, 5: 3}),
        ((23, 24.5, 26), {2: 3, 6: 3}),
        ((8, 21, 21.5), {1: 3, 5: 3}),
        ((15, 25, 26), {1: 1, 2: 2, 5: 1, 6: 2}),
    ],
)
def test_summary_groups_round_crossing_midnight_as_one_day(project_fixture, capture_hours, expected_counts):
    sheet = "plant_id,treatment_start\n" + "".join(f"P{index},2026-05-01\n" for index in range(3))
    result = (project := create_imaged_project(project_fixture, sheet, capture_hours)).summary(**NDVI_FILTERS)
    assert dict(zip(result["days_after_treatment"], result["n"], strict=True)) == expected_counts
    assert "date" not in result
    first_date = date(2026, 5, 1) + timedelta(min(expected_counts))
    assert project.summary(since=first_date, until=first_date, **NDVI_FILTERS)["n"].tolist() == [
        expected_counts[min(expected_counts)]
    ]
    project.export(
        project_fixture.directory / "first.csv",
        "summary",
        provenance=True,
        since=first_date,
        until=first_date,
        **NDVI_FILTERS,
    )
    provenance = json.loads((project_fixture.directory / "first.csv.provenance.json").read_text())
    assert len(provenance["captures"]) == expected_counts[min(expected_counts)]


def test_against_control_groups_by_date_without_treatment_start(project_fixture):
    rows = "P0,control,A,0,x\nP1,control,B,0,x\nP2,drought,A,5,x\nP3,irrigated,A,0,x\nP4,drought,A,5,alone\n"
    project = create_imaged_project(project_fixture, f"plant_id,treatment,block,dose,genotype\n{rows}", [12] * 5)
    assert project.summary(plant="P2", **NDVI_FILTERS)["date"].tolist() == [date(2026, 5, 2), date(2026, 5, 6)]
    with pytest.warns(ComparabilityWarning, match="same imaging setup: 2 treated values"):
        result = project.against_control(["block", "dose"], **NDVI_FILTERS)
    assert (result["control"].tolist(), result["n_control"].tolist()) == (["control", "irrigated"] * 2, [1] * 4)
    values = project.traits(**NDVI_FILTERS).groupby("plant_id")["value"].first()
    assert result["difference"][0] == pytest.approx(values["P2"] - values["P0"])
    assert (
        project.arrow("against_control", control="irrigated", genotype="x", plant="P2", **NDVI_FILTERS)
        .read_all()
        .num_rows
        == 2
    )
    with pytest.raises(SettingsError, match="is a class"):
        project.against_control(trait="stress_class")


def test_summary_separates_same_plant_id_by_experiment(seasons):
    result = seasons.project.summary("plant", plant="P3", **NDVI_FILTERS)
    assert result[["experiment", "n"]].to_numpy().tolist() == [["E2024", 1], ["E2025", 1], ["E2026", 1]]


def test_traits_accepts_pandas_and_numpy_filter_values(seasons):
    builtin_filters = {"plant": ["P1", "P2"], "season": 2025, "until": "2025-05-03", "where": {"row": [1, 2]}}
    array_filters = {
        "plant": pd.Series(["P1", "P2"]),
        "season": np.int64(2025),
        "until": pd.Timestamp("2025-05-03"),
        "where": {"row": np.array([1.0, 2.0]), "column": None},
    }
    assert len(expected := seasons.project.traits(**NDVI_FILTERS, **builtin_filters)) == 2
    assert seasons.project.traits(**NDVI_FILTERS, **array_filters).equals(expected)


def test_sql_converts_intervals_to_durations(seasons, run_command):
    query = "SELECT TIMESTAMP '2026-05-04 12:00' - TIMESTAMP '2026-05-01 10:30' AS duration"
    assert seasons.project.sql(query)["duration"][0] == timedelta(3, hours=1.5)
    assert run_command("sql", query, "--format", "csv").csv == [{"duration": "3 days, 1:30:00"}]


def test_write_xlsx_round_trips_text(tmp_path):
    texts = ["=1+1", "{=1+1}", "#N/A", "<r><t>a</t></r>", "<r>&</r>", " 007 ", "http://a.example", "é\nx"]
    with (path := tmp_path / "out.xlsx").open("wb") as file:
        write_xlsx(pa.table({"text": texts, "number": [float("nan"), *range(7)]}).to_reader(), file)
    cells = list(openpyxl.load_workbook(path).active.iter_rows(min_row=2))
    assert [(text.value, text.data_type) for text, _ in cells] == [(text, "s") for text in texts]
    assert [cell.value for _, cell in cells] == [None, *range(7)]


def test_against_control_weights_rounds_and_views_like_treated_group(project_fixture):
    starts = ["", "", "2026-05-01", "2026-05-01", "2026-05-05"]
    for (index, start), day in product(enumerate(starts), (2, 6)):  # The plants differ only by night and view.
        for view in ("side", "top")[: 1 if start else 2]:
            name = f"P{index}_{view}_2026-05-0{day}_22-00-00"
            write_scan(project_fixture.camera, name, seed=day + 10 * (view == "top"), shape=(64, 48))
    rows = (f"P{index},{'drought' if start else 'control'},{start}\n" for index, start in enumerate(starts))
    project_fixture.write_sheet("plant_id,treatment,treatment_start\n" + "".join(rows))
    project_fixture.write_settings("plants = 'plants.csv'\npattern = '{plant}_{view}_{time}'")
    project_fixture.process_sources()
    result = project_fixture.project.against_control(trait="area_px", organ="plant")
    assert result["n"].tolist() == [1, 3, 2]
    np.testing.assert_allclose(result["difference"], 0, atol=1e-9)
    assert "values with flags are included: 10 duplicate_pixels" in result.attrs["notes"]  # No top view.


def test_against_control_weights_cameras_and_counts_unmatched_values(project_fixture):
    design = [("a", "control")] * 4 + [("b", "control")] + [(camera, "drought") for camera in "aabbc"]
    for index, (camera, _) in enumerate(design):
        shape = (64 + 24 * (camera == "b"), 48)
        write_scan(project_fixture.camera, f"P{index}_{camera}_2026-05-02_22-00-00", seed=index, shape=shape)
    project_fixture.write_sheet(
        "plant_id,treatment\n" + "".join(f"P{index},{condition[1]}\n" for index, condition in enumerate(design))
    )
    project_fixture.write_settings("plants = 'plants.csv'\npattern = '{plant}_{instrument}_{time}'")
    project_fixture.process_sources()
    areas = project_fixture.project.traits(trait="area_px", organ="plant")["value"].to_numpy()
    result = project_fixture.project.against_control(trait="area_px", organ="plant")
    weights = np.array([1, 1, 1, 1, 4]) / 8
    deviation = np.sqrt(np.cov(areas[:5], aweights=weights))
    control_statistics = (areas[:4].mean() + areas[4]) / 2, deviation, 1 / np.sum(weights**2)
    ((treated_count, control_count, difference, upper_bound),) = result[
        ["n", "n_control", "difference", "high"]
    ].to_numpy()
    assert (treated_count, control_count, difference) == (
        4,
        5,
        pytest.approx(areas[5:9].mean() - control_statistics[0]),
    )
    # At the interval's bound, Welch's p-value equals the significance level.
    result_at_bound = stats.ttest_ind_from_stats(
        areas[5:9].mean() - upper_bound, areas[5:9].std(ddof=1), 4, *control_statistics, equal_var=False
    )
    assert result_at_bound.pvalue == pytest.approx(0.05)
    assert result.attrs["notes"][0] == "these values span the cameras a, b"
    assert result.attrs["notes"][-1].endswith("same imaging setup: 1 treated value")


def test_sql_keeps_signed_numbers_in_csv_and_replaces_nan_in_json(run_command):
    texts = ["-0.22", "+5", "-1e-3", "-1,5", "-N", "-1+1", "-1\n=2"]
    rows = run_command("sql", f"SELECT unnest({texts}) AS text".replace("\\n", "\n"), "--format", "csv").csv
    assert [row["text"] for row in rows] == [*texts[:4], *(f"'{text}" for text in texts[4:])]
    assert (
        run_command("sql", "SELECT {'b': ['nan'::DOUBLE]} AS a", "--format", "json").out == '[{"a": {"b": [null]}}]\n'
    )


def test_summary_reports_unequal_days_and_null_values(project_fixture):
    project = create_imaged_project(project_fixture, "plant_id,genotype\nP0,a\nP1,b\n", [12, 12])
    assert not any("different days" in note for note in project.summary("genotype", **NDVI_FILTERS).attrs["notes"])
    write_scan(project_fixture.camera, "P0_2026-05-09_12-00-00", seed=20, shape=(64, 48))
    project_fixture.process_sources()
    assert any("different days" in note for note in project.summary("genotype", **NDVI_FILTERS).attrs["notes"])
    assert "5 values could not be" in project.summary(trait="area_mm2", organ="plant").attrs["notes"][-1]


def test_against_control_matches_sheet_column_named_date(project_fixture):
    rows = "P0,control,early\nP1,control,late\nP2,drought,early\nP3,drought,late\n"
    project = create_imaged_project(project_fixture, f"plant_id,treatment,date\n{rows}", [12] * 4)
    result = project.against_control(where={"date": "early"}, trait=iter(["ndvi_mean"]), organ="plant")
    assert result[["sheet_date", "n", "n_control"]].drop_duplicates().values.tolist() == [["early", 1, 1]]
    assert project.summary("sheet_date", **NDVI_FILTERS)["n"].tolist() == [2, 2]
    assert "no value matches" in project.traits(trait="drought_score").attrs["notes"][0]
