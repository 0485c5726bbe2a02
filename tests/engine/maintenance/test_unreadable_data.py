"""Unreadable data is reported with its cause, and is never treated as corrupt."""

import subprocess

import pytest
from support.damage import copy_project, flip_bit, read_files, unpack_released_project
from support.processes import BIN
from support.zarr_stores import create_dataset

from phenomill.engine.ledger import view_cache
from phenomill.schemas.errors import UnreadableDataError

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
LOOP_MESSAGE = "Too many levels of symbolic links"


@pytest.fixture(scope="module")
def template_project(tmp_path_factory, scheduler):
    return unpack_released_project(tmp_path_factory.mktemp("unreadable"), scheduler)


@pytest.fixture
def released_project(template_project, tmp_path):
    return copy_project(template_project, tmp_path / "copy")


def make_unreadable(path):
    """Replace `path` with a symbolic link to itself, since file modes do not apply to root."""
    path.unlink()
    path.symlink_to(path.name)


def assert_repair_changes_nothing(fixture, phenomill):
    expected_files = read_files(fixture.directory)
    result = phenomill("verify", "--repair", "--project", fixture.directory)
    assert (result.status, LOOP_MESSAGE in result.out, "corrupt" in result.out) == (1, True, False)
    assert read_files(fixture.directory) == expected_files


@pytest.mark.parametrize(
    "pattern",
    [
        "tables/ledger/*.parquet",
        "tables/traits/*.parquet",
        "archive/*/*/counts/c*",
        "masks/*/*/zarr.json",
        "features/*/*/spectra/c*",
        "models/*/weights.safetensors",
    ],
)
def test_verify_reports_unreadable_file_and_repairs_nothing(released_project, phenomill, pattern):
    make_unreadable(min(released_project.project.store.root.glob(pattern)))
    assert_repair_changes_nothing(released_project, phenomill)


def test_verify_reports_unreadable_cached_view(released_project, phenomill, monkeypatch):
    monkeypatch.setattr(view_cache, "SMALL_BYTES", 1)
    view_cache.store_views(released_project.project.snapshot())
    make_unreadable(next(released_project.directory.glob("store/prepared/*/captures.parquet")))
    assert_repair_changes_nothing(released_project, phenomill)


def test_verify_reports_unreadable_chunk_of_registered_store(project_fixture, phenomill, tmp_path):
    create_dataset(range(1)).to_zarr(tmp_path / "external.zarr")
    (tmp_path / "external.zarr").move_into(project_fixture.camera)
    project_fixture.process_sources()
    ((url, array),) = project_fixture.fetch_rows("SELECT locator.url, locator.array FROM _latest_capture")
    make_unreadable(min(path for path in (project_fixture.camera / url / array / "c").rglob("*") if path.is_file()))
    assert_repair_changes_nothing(project_fixture, phenomill)


@pytest.mark.parametrize("table", ["ledger", "traits"])
@pytest.mark.parametrize("has_digests", [True, False])
def test_snapshot_reports_cause_of_unreadable_file(released_project, phenomill, table, has_digests):
    if has_digests:
        phenomill("upkeep", "--project", released_project.directory)
    for path in list(released_project.directory.glob(f"store/tables/{table}/*.parquet")):
        make_unreadable(path)
    with pytest.raises(UnreadableDataError, match=LOOP_MESSAGE):
        released_project.fetch_rows("FROM traits")


def test_repair_damage_leaves_table_with_corrupt_and_unreadable_files(released_project, phenomill):
    corrupt_path, unreadable_path, *_ = released_project.directory.glob("store/tables/traits/*.parquet")
    corrupt_path.write_bytes(b"")
    make_unreadable(unreadable_path)
    expected_files = read_files(released_project.directory)
    result = phenomill("verify", "--repair", "--project", released_project.directory)
    assert (result.status, LOOP_MESSAGE in result.err) == (2, True)
    assert read_files(released_project.directory) == expected_files


@pytest.mark.parametrize("pattern", ["ledger", "ledger/_delta_log", "traits/_delta_log/*1.json", "traits/*.parquet"])
def test_snapshot_reports_permission_denied(released_project, pattern):
    unshare_command = ["unshare", "--map-user=65534", "--map-group=65534"]
    if subprocess.run([*unshare_command, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are not available")
    (path := min(released_project.directory.glob(f"store/tables/{pattern}"))).chmod(0)
    command = [*unshare_command, BIN / "phenomill", "traits", "--project", released_project.directory]
    result = subprocess.run(command, capture_output=True, text=True)
    path.chmod(0o700)
    assert (result.returncode, "Permission denied" in result.stderr) == (2, True), result.stderr
    assert "corrupt" not in result.stderr


@pytest.mark.parametrize("corrupt_file", [lambda path: path.unlink(), lambda path: flip_bit(path, -1)])
def test_promote_refuses_model_with_corrupt_weights(released_project, phenomill, corrupt_file):
    ((model_id,),) = released_project.fetch_rows("SELECT model_id FROM models WHERE name = 'drought'")
    corrupt_file(released_project.directory / f"store/models/{model_id}/weights.safetensors")
    expected_files = read_files(released_project.directory)
    result = phenomill("models", "promote", "drought", "--project", released_project.directory)
    assert (result.status, "was not made active" in result.err, "weights.safetensors" in result.err) == (2, True, True)
    assert read_files(released_project.directory) == expected_files
