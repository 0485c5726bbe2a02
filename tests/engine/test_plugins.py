"""Plugin files and entry points, from registration to stored values, and the recipes of projects without them."""

import asyncio
import json
import os
import pickle
import re
import sys
import tomllib
from pathlib import Path

import httpx
import numpy as np
import pytest
import xxhash
from conftest import get_computed_counts
from support.scans import VNIR, compute_cube_reflectance, interpolate_spectra, simulate_scan, write_scan

from phenomill.app.explorer.server import create_app
from phenomill.engine import Project
from phenomill.engine.ingest.stage import ingest_configured_sources
from phenomill.engine.pipeline.run import Run
from phenomill.engine.plugins import get_model, get_reader, get_segmenter, get_trait_family
from phenomill.engine.plugins.loading import read_plugin_source
from phenomill.engine.plugins.selection import PluginSet
from phenomill.engine.readers.formats import discover, get_reader_version, open_scan
from phenomill.engine.recipes.declarations import load_plugins, read_plugins
from phenomill.engine.recipes.methods import compute_pixel_methods, serialize_stage_settings
from phenomill.engine.simulate import cameras
from phenomill.schemas.errors import InputError
from phenomill.schemas.measuring import MeasureSettings
from phenomill.schemas.plugins import MODALITIES, PluginError
from phenomill.schemas.settings import Settings

PAGE_TEXT = (Path(__file__).parents[2] / "docs/plugins.md").read_text("utf-8")
TRAIT_SOURCE, SEGMENTER_SOURCE, READER_SOURCE = re.findall(r"```python\n(.*?)```", PAGE_TEXT, re.DOTALL)
PLUGIN_SETTING, SEGMENTER_OVERRIDE, _ = re.findall(r"```toml\n(.*?)```", PAGE_TEXT, re.DOTALL)
IMPORTS = "import os\nimport numpy as np\nfrom phenomill.engine.plugins import *\n"
CUSTOM_SETTINGS = """
calibration = { saturation = 4000, panel_reflectance = 0.5, panel = [0, 0, 64, 8] }
segmentation = { smoothness = 1, min_area = 30, roi = [1, 2, 30, 40], texture = true, stems = false }
superpixels = { size = 12, compactness = 2 }
traits = { indices = ["pri", "ndvi"], pixel_size_mm = 0.5, par = 300, formulas = { gap = "R800 - R700.5" } }
"""


def format_trait(name, expression, bands=(670, 800)):
    return f"register_trait({name!r}, unit='mm', bands={bands})(lambda pixels: {expression})\n"


def create_project(directory, source, settings=""):
    project = Project.create(directory, PLUGIN_SETTING + settings)
    (directory / "lab.py").write_text(source)
    return project


def write_npz(path, seed=0):
    values = compute_cube_reflectance(simulate_scan(seed)[1]).astype(np.float32)
    path.parent.mkdir(exist_ok=True)
    np.savez(path, reflectance=values, wavelengths=VNIR)
    return values


def write_fluorescence_stack(directory):
    counts = cameras.simulate_fluorescence_stack(simulate_scan()[0], np.random.default_rng(0), 16)
    cameras.write_stack(directory / "F1.tif", counts)


def count_work(project_fixture):
    summary = project_fixture.process_sources()
    assert summary.failures == []
    return get_computed_counts(summary)


def get_results(project_fixture, plant_id):
    query = f"SELECT trait, value, reason FROM traits WHERE organ = 'plant' AND plant_id = '{plant_id}'"
    return {trait: reason or value for trait, value, reason in project_fixture.fetch_rows(query)}


@pytest.mark.parametrize(
    ("text", "expected_methods", "expected_documents"),
    [
        (
            "",
            [
                ["966792d8088c63ea", "c14c8641c6318b20", "7e1084460a0aa3ea"],
                ["4b897418fb2cfb9b", "0af5c1de9d1dbd7c", "61d144464f29b4d5"],
            ],
            ["8ee70a613d3cc876", "3082ce209896c880", "05d0fb04c2d0be6b"],
        ),
        (
            CUSTOM_SETTINGS,
            [
                ["06e9ed554e14b5da", "ae4bd6b180f6f74b", "eeca0c1faed2d7ff"],
                ["970e4de3082b23d2", "b3437a3b821ae13f", "a8ca940aef539662"],
            ],
            ["9be74f31469c7c28", "1d574a16cd67100a", "0592ed6cfecedb91"],
        ),
    ],
    ids=["default", "custom"],
)
def test_pixel_methods_keeps_the_digests_of_release_0_2(text, expected_methods, expected_documents, monkeypatch):
    for name in ("reflectance", "fluorescence"):
        monkeypatch.setattr(get_segmenter(name), "VERSION", 1)
    settings, stages = Settings.model_validate(tomllib.loads(text)), ("mask", "features", "traits")
    methods = [compute_pixel_methods(settings, modality) for modality in ("hyperspectral", "fluorescence")]
    assert methods == [dict(zip(stages, digests, strict=True)) for digests in expected_methods]
    assert [
        xxhash.xxh3_64_hexdigest(serialize_stage_settings(settings, stage).encode()) for stage in stages
    ] == expected_documents


def test_pixel_methods_depends_on_every_setting():
    sections = tomllib.loads(CUSTOM_SETTINGS)
    sections["segmentation"] |= {"segmenter": "threshold", "options": {"limit": 1}}
    sections["traits"]["pot_top_px"] = 100

    def compute_methods(changes):
        return [
            compute_pixel_methods(MeasureSettings.model_validate(sections | changes), modality)
            for modality in MODALITIES
        ]

    for name, values in sections.items():
        for key in type(getattr(MeasureSettings(), name)).model_fields:
            other_values = {other_key: value for other_key, value in values.items() if other_key != key}
            assert compute_methods({name: other_values}) != compute_methods({}), key


def test_pixel_methods_depends_on_builtin_versions(monkeypatch):
    def list_changes():
        return [
            [stage for stage, method in compute_pixel_methods(Settings(), modality).items() if method != methods[stage]]
            for modality, methods in initial_methods.items()
        ]

    initial_methods = {modality: compute_pixel_methods(Settings(), modality) for modality in MODALITIES}
    monkeypatch.setattr(get_trait_family("indices"), "VERSION", 2)
    assert list_changes() == [["traits"], [], []]
    monkeypatch.setattr(get_segmenter("fluorescence"), "VERSION", 99)
    assert list_changes() == [["traits"], ["mask", "features", "traits"], []]


def test_get_reader_version_keeps_the_versions_of_release_0_2():
    expected = {"envi": 2, "lemnatec": 1, "tile": 2, "tiff": 3, "cropreporter": 1, "fluorcam": 2, "psii": 1, "zarr": 2}
    assert {name: get_reader_version(name) for name in expected} == expected
    assert all(callable(get_reader(name).open_capture) for name in expected)


def test_run_uses_reader_segmenter_and_trait_of_one_file_in_worker_processes(project_fixture, client):
    # Whoever executes the file deletes it, so the workers can only have it from the driver.
    path = project_fixture.directory / "lab.py"
    source = TRAIT_SOURCE + SEGMENTER_SOURCE + READER_SOURCE + IMPORTS + format_trait("process_id", "os.getpid()")
    path.write_text(f"{source}if os.path.exists({str(path)!r}): os.remove({str(path)!r})\n")
    content = path.read_bytes()
    values = write_npz(project_fixture.camera / "N1_2026-05-03_22-00-00.npz")
    project_fixture.write_settings(PLUGIN_SETTING + SEGMENTER_OVERRIDE, "experiment = 'greenhouse'")
    assert count_work(project_fixture) == {"new": 1, "mask": 1, "features": 1, "traits": 1}
    assert not path.exists()
    path.write_bytes(content)

    green, red, infrared = (interpolate_spectra(values.reshape(len(VNIR), -1), VNIR, nm) for nm in (550, 670, 800))
    is_plant = infrared - red > 0.25
    results = get_results(project_fixture, "N1")
    assert results["area_px"] == is_plant.sum() > 0
    assert results["green_fraction"] == pytest.approx(np.mean((green > red)[is_plant]))
    assert results["process_id"] in set(client.run(os.getpid).values()) - {os.getpid()}
    assert project_fixture.fetch_rows(
        "SELECT unit, meaning, source FROM trait_catalog WHERE trait = 'green_fraction'"
    ) == [("1", "Fraction of pixels that reflect more green than red", "lab.py")]
    assert project_fixture.fetch_rows("SELECT instrument, status FROM captures") == [("lab camera", "done")]


def test_run_recomputes_only_what_depends_on_a_changed_file(project_fixture):
    paths = {name: project_fixture.directory / f"{name}.py" for name in ("trait", "segmenter", "reader")}
    paths["trait"].write_text(IMPORTS + format_trait("constant", "1"))
    paths["segmenter"].write_text(SEGMENTER_SOURCE)
    paths["reader"].write_text(IMPORTS + READER_SOURCE)
    write_npz(project_fixture.camera / "N1.npz")
    write_scan(project_fixture.camera, "P1", seed=1)
    write_fluorescence_stack(project_fixture.camera)
    override = SEGMENTER_OVERRIDE.replace('experiment = "greenhouse"', 'instrument = "lab camera"')
    project_fixture.write_settings(f"plugins = ['trait.py', 'segmenter.py', 'reader.py']\n{override}")
    assert count_work(project_fixture)["traits"] == 3
    assert count_work(project_fixture) == {}

    paths["trait"].write_text(IMPORTS + format_trait("constant", "2"))
    stale_query = "SELECT plant_id FROM captures WHERE contains(flags, 'stale') ORDER BY 1"
    assert project_fixture.fetch_rows(stale_query) == [("N1",), ("P1",)]
    assert count_work(project_fixture) == {"traits": 2}
    assert get_results(project_fixture, "P1")["constant"] == 2

    paths["segmenter"].write_text(SEGMENTER_SOURCE.replace("> settings", ">= settings"))
    assert project_fixture.fetch_rows(stale_query) == [("N1",)]
    assert count_work(project_fixture) == {"mask": 1, "features": 1, "traits": 1}

    gdvi = get_results(project_fixture, "N1")["gdvi_mean"]
    paths["reader"].write_text(IMPORTS + READER_SOURCE.replace("scale=1", "scale=0.999"))
    assert count_work(project_fixture) == {"revised": 1, "mask": 1, "features": 1, "traits": 1}
    assert get_results(project_fixture, "N1")["gdvi_mean"] == pytest.approx(gdvi / 0.999, rel=5e-4)
    assert count_work(project_fixture) == {}


def test_run_rereads_counts_after_a_reader_changes_and_survives_its_bugs(project_fixture):
    def change_reader(expression):
        (project_fixture.directory / "lab.py").write_text(
            IMPORTS + READER_SOURCE.replace('file["reflectance"]', expression)
        )
        return project_fixture.process_sources()

    write_npz(project_fixture.camera / "N1.npz")
    project_fixture.write_settings(PLUGIN_SETTING)
    change_reader('file["reflectance"]')
    gdvi = project_fixture.get_value("gdvi_mean")
    assert get_computed_counts(change_reader('file["reflectance"][:]')) == {}
    (failure,) = change_reader("misspelled").failures
    assert re.search(r"lab\.py, line \d+: NameError", failure)
    assert project_fixture.get_value("gdvi_mean") == gdvi
    assert change_reader('file["reflectance"] / 2').counts["revised"] == 1
    assert project_fixture.get_value("gdvi_mean") == pytest.approx(gdvi / 2, rel=0.02)


FAILING_FAMILY = """
from phenomill.schemas.catalog import Trait
class Family:
    MODALITIES = ("hyperspectral",)
    declare_traits = lambda self: [Trait("from_family", "1", "", "", "")]
    select_bands = lambda self, context: np.eye(1, context.band_count)
    compute_traits = lambda self, context, planes, label_mask: planes[0].fill(0)
register_trait_family("family", Family())
"""


def test_run_nulls_only_the_values_of_a_failing_trait(project_fixture):
    write_scan(project_fixture.camera, "P1")
    project_fixture.process_sources()
    builtin_results = get_results(project_fixture, "P1")
    expressions = {"raises": "1 // 0", "exits": "__import__('sys').exit(3)", "text": "'tall'", "nan": "np.nan"}
    expressions |= {"array": "pixels[0, :3]", "mutates": "pixels.fill(0) or 7"}
    source = "".join(format_trait(*item) for item in expressions.items()) + format_trait("swir", "1", [1600])
    (project_fixture.directory / "lab.py").write_text(IMPORTS + source + FAILING_FAMILY)
    project_fixture.write_settings(PLUGIN_SETTING)
    assert count_work(project_fixture) == {"traits": 1}
    results = get_results(project_fixture, "P1")
    assert results.pop("raises").startswith("lab.py, line 4: ZeroDivisionError")
    assert results.pop("from_family").startswith("lab.py, line 17: ValueError")
    assert results == builtin_results | {
        "exits": "lab.py, line 5: SystemExit: 3",
        "text": "the plugin returned 'tall'; expected a finite number",
        "nan": "the plugin returned nan; expected a finite number",
        "array": "the plugin returned an array of shape (3,); expected a finite number",
        "mutates": 7,
        "swir": "the camera has no band near 1600 nm",
    }


def test_run_computes_fluorescence_traits_and_formulas_in_strips(project_fixture):
    write_fluorescence_stack(project_fixture.camera)
    source = format_trait("y_no", "np.mean(pixels[0] / pixels[1])", ["F", "Fm"])
    (project_fixture.directory / "lab.py").write_text(IMPORTS + source)
    formulas = """traits.formulas = { ratio = "F / Fm", operating = "(Fm' - F') / Fm′" }"""
    project_fixture.write_settings(PLUGIN_SETTING + formulas, cluster="split_gb = 0.0002")
    assert count_work(project_fixture)["traits"] == 1
    results = get_results(project_fixture, "F1")
    assert 0 < results["y_no"] == pytest.approx(results["ratio_mean"], rel=1e-5)
    assert 0 < results["operating_mean"] == results["phi_psii_mean"]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [("1 // 0", "lab.py, line 4: ZeroDivisionError"), ("np.ones(3)", "returned float64 of shape (3,); expected bool")],
)
def test_run_fails_only_the_captures_of_a_failing_segmenter(project_fixture, expression, reason):
    write_scan(project_fixture.camera, "P1")
    write_fluorescence_stack(project_fixture.camera)
    (project_fixture.directory / "lab.py").write_text(
        f"{IMPORTS}register_segmenter('bad')(lambda image, _: {expression})"
    )
    project_fixture.write_settings(PLUGIN_SETTING + "segmentation.segmenter = 'bad'")
    (failure,) = project_fixture.process_sources().failures
    assert reason in failure
    assert dict(project_fixture.fetch_rows("SELECT plant_id, status FROM captures")) == {"P1": "failed", "F1": "done"}


def test_queries_show_catalog_and_staleness_without_executing_plugins(project_fixture, phenomill, tmp_path):
    write_scan(project_fixture.camera, "P1_2026-05-03_22-00-00")
    (path := project_fixture.directory / "lab.py").write_text(TRAIT_SOURCE)
    project_fixture.write_settings(PLUGIN_SETTING)
    project_fixture.process_sources()
    cache_key, marker = project_fixture.project.snapshot().view_cache_key, tmp_path / "executed"
    path.write_text(f"open({str(marker)!r}, 'w').close()\n{TRAIT_SOURCE}")
    assert project_fixture.project.snapshot().view_cache_key != cache_key

    (row,) = project_fixture.project.traits(trait="green_fraction", organ="plant").itertuples()
    assert (row.unit, row.flags.split(",")[-1]) == ("1", "stale")
    assert "ndvi" in project_fixture.project.maps(row.capture_id)
    for arguments in (["traits", "--trait", "green_fraction"], ["sql", "FROM trait_catalog"], ["status"]):
        assert phenomill(*arguments, "--project", project_fixture.directory).status == 0
    assert phenomill("export", "traits", tmp_path / "traits.csv", "--project", project_fixture.directory).status == 0
    browser = httpx.AsyncClient(transport=httpx.ASGITransport(create_app(project_fixture.project, None)))
    assert "green_fraction" in asyncio.run(browser.get("http://127.0.0.1/traits")).text
    assert not marker.exists()
    project_fixture.process_sources()
    assert marker.exists()


def test_dry_run_uses_plugins_and_stores_no_declarations(tmp_path):
    project = create_project(tmp_path, IMPORTS + READER_SOURCE, "[[sources]]\npath = 'camera'")
    write_npz(tmp_path / "camera/N1.npz")
    with Run.create_dry_run(project, "nightly") as run:
        run.execute_stage("ingest", ingest_configured_sources)
    assert run.get_summary().counts["new"] == 1
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("def broken(:", "", "lab.py, line 4: SyntaxError"),
        ("\nimport absent_module", "", "lab.py, line 5: ModuleNotFoundError"),
        (format_trait("mixed", "1", [670, "Fm"]), "", "lab.py, line 4: bands must list either"),
        (format_trait("ndvi_mean", "1"), "", "'ndvi_mean' is already in use"),
        (format_trait("twice", "1") * 2, "", "'twice' is registered by lab.py and by lab.py"),
        ("register_reader('envi', len, len)", "", "line 4: 'envi' is the name of a built-in reader"),
        ("register_model('empty', object())", "", "line 4: the model kind 'empty' lacks train_model"),
        ("", SEGMENTER_OVERRIDE, "unknown segmenter 'threshold'; the registered ones are: reflectance, fluorescence"),
        (SEGMENTER_SOURCE, SEGMENTER_OVERRIDE.replace("0.25", "'high'"), "segmentation.options.min_difference"),
        (SEGMENTER_SOURCE, SEGMENTER_OVERRIDE.replace("min_", "max_"), "segmentation.options.max_difference"),
    ],
    ids=range(10),
)
def test_load_plugins_names_the_cause_of_an_error(tmp_path, source, settings, message):
    with pytest.raises(PluginError, match=re.escape(message)):
        load_plugins(create_project(tmp_path, IMPORTS + source, settings))


@pytest.mark.parametrize(("name", "message"), [("lab.py", "does not exist"), ("absent", "nor an entry point")])
def test_load_plugins_rejects_a_missing_plugin_that_queries_tolerate(tmp_path, name, message):
    project = Project.create(tmp_path, f"plugins = ['{name}']")
    assert project.traits().empty
    with pytest.raises(PluginError, match=message):
        load_plugins(project)


def test_load_plugins_rewrites_corrupt_declarations(tmp_path):
    project = create_project(tmp_path, TRAIT_SOURCE)
    expected = load_plugins(project)
    (path := tmp_path / "store/plugins.json").write_text("{")
    assert read_plugins(project).list_traits() == []
    assert load_plugins(project) == expected == read_plugins(project)
    (document,) = json.loads(path.read_text())["plugins"].values()
    assert (document["traits"][0][:2], document["trait_modalities"]) == (["green_fraction", "1"], ["hyperspectral"])


def test_bind_scopes_each_call_to_its_own_plugins(tmp_path):
    attributes = "train_model = plan_scoring = score_batch = render_report = CARD_TYPE = SETTINGS_TYPE = TRAIT"
    template = IMPORTS + "class Kind:\n    " + attributes + " = {}\n"
    calls = []
    for number in (1, 2):
        project = create_project(tmp_path / str(number), template.format(number) + "register_model('lab', Kind)")
        calls.append(pickle.loads(pickle.dumps(load_plugins(project).bind_function(get_model))))
    assert [call("lab").train_model for call in calls * 2] == [1, 2, 1, 2]
    assert calls[0]("lab") is calls[0]("lab")
    with pytest.raises(PluginError, match="unknown model kind 'lab'"):
        get_model("lab")


def test_discover_reports_a_failing_reader_and_keeps_other_captures(tmp_path):
    write_scan(tmp_path / "camera", "P1")
    plugins = load_plugins(create_project(tmp_path, IMPORTS + "register_reader('bad', lambda _: 1 // 0, len)"))
    directory, capture = plugins.bind_function(discover)(tmp_path / "camera")
    assert open_scan(capture).counts.shape[0] == len(VNIR)
    with pytest.raises(InputError, match=r"the reader 'bad' failed: lab\.py, line 4: ZeroDivisionError"):
        open_scan(directory)


@pytest.mark.parametrize(
    ("group", "source", "get_implementation", "name"),
    [
        ("traits", TRAIT_SOURCE, get_trait_family, "green_fraction"),
        ("readers", "find_captures = open_capture = len", get_reader, "lab"),
    ],
    ids=["registering module", "module with the interface"],
)
def test_load_plugins_loads_a_selected_entry_point(tmp_path, monkeypatch, group, source, get_implementation, name):
    module_name = f"lab_{group}"
    (tmp_path / f"{module_name}.py").write_text(source)
    (metadata := tmp_path / "lab-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[phenomill.{group}]\nlab = {module_name}\n")
    monkeypatch.syspath_prepend(tmp_path)
    project = Project.create(tmp_path / "project", "plugins = ['lab']")
    assert project.traits().empty
    assert module_name not in sys.modules

    plugins = load_plugins(project)
    assert plugins.bind_function(get_implementation)(name)
    assert [trait.trait for trait in plugins.list_traits()] == [name] * (group == "traits")
    with pytest.raises(PluginError, match="unknown"):
        load_plugins(Project.create(tmp_path / "other")).bind_function(get_implementation)(name)

    (metadata / "METADATA").write_text("Name: lab\nVersion: 2.0\n")
    newer_source = read_plugin_source("lab", tmp_path)
    assert newer_source.digest != plugins.sources[0].digest
    (metadata / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    with pytest.raises(PluginError, match="not installed on this worker in the driver's version"):
        PluginSet((newer_source,)).bind_function(get_implementation)(name)
