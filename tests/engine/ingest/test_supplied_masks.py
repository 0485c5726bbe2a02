import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support.ingest import in_process_ingest, run_ingest  # noqa: F401
from support.scans import write_scan

from phenomill.engine.export.review_files import select_masks
from phenomill.engine.ledger.repositories.captures import CaptureRepository
from phenomill.engine.storage.captures import StoredCapture
from phenomill.schemas.records import Pairing

# The probability is uniform, so the expected Dice is 2p / (1 + p): 0.75 for P1, and 1 for P2.
PLUGIN = """
import numpy as np
from phenomill.engine.imaging.segmentation import Segmentation
from phenomill.engine.plugins import register_segmenter

@register_segmenter("square", modality="hyperspectral")
def segment_image(image, settings):
    mask = np.zeros(image.read_bands([670]).shape[1:], bool)
    mask[10:30, 10:30] = True
    return Segmentation(mask, probability=mask * np.uint8(153 if len(mask) == 64 else 255))
"""


def write_mask(path, side):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(np.pad(np.ones((side, side), bool), ((5, 59 - side), (5, 43 - side)))).save(path)


def test_select_masks_spreads_over_plants_and_days():
    confidences, plants, days = np.array([0.3, 0.31, 0.32, 0.33, 0.5, 0.5, 0.8]), "aaaabcd", [1, 2, 3, 4, 1, 2, 3]
    assert select_masks(confidences, list(plants), days, 1) == [0]
    assert select_masks(confidences, list(plants), days, 4) == [0, 2, 4, 5]
    assert select_masks(confidences, list(plants), days, 9) == list(range(7))


@pytest.mark.usefixtures("in_process_ingest")
@pytest.mark.parametrize("has_camera_files", [True, False])
def test_ingest_applies_replaces_and_withdraws_reviewed_masks(project_fixture, phenomill, has_camera_files):
    def run_command(*arguments, status=0):
        result = phenomill(*arguments, "--project", project_fixture.directory)
        assert result.status == status, result.err
        return result

    def ingest_masks(directory, status=0):
        paths = [project_fixture.camera] if has_camera_files else []
        return run_command("ingest", *paths, "--masks", directory, status=status).err

    review = project_fixture.directory / "review"
    (project_fixture.directory / "square.py").write_text(PLUGIN)
    project_fixture.write_settings("plugins = ['square.py']\nsegmentation.segmenter = 'square'")
    for name, line_count in (("P1", 64), ("P2", 72)):
        write_scan(project_fixture.camera, f"{name}_2026-05-04_09-30-00", shape=(line_count, 48))
    project_fixture.process_sources()
    if not has_camera_files:
        for path in project_fixture.camera.iterdir():
            path.unlink()

    run_command("export", "masks", review, "--uncertain")
    (row,) = csv.DictReader((review / "index.csv").read_text().splitlines())
    assert (row["plant_id"], row["confidence"], row["flags"]) == ("P1", "0.75", "mask_uncertain")
    path = review / row["mask"]
    assert Image.open(review / row["image"]).size == Image.open(path).size == (48, 64)
    write_mask(path, 30)
    assert project_fixture.project.export_masks(review, uncertain=True) == [path]  # The edit is kept.
    assert "edits would be overwritten" in run_command("export", "masks", review, status=2).err
    write_mask(review / "typo.png", 30)
    output = ingest_masks(review)
    assert ("1 supplied mask" in output, "typo.png" in output, "has changed" in output) == (True, True, False)
    status = json.loads(run_command("status", "--json").out)
    assert {result["why"] for result in status["stale"]} == {"its supplied mask changed"}
    assert project_fixture.project.export_masks(review, uncertain=True) == []
    (review / "index.csv").unlink()  # The stale automatic mask must not replace the supplied one.
    assert "kept 1 supplied mask" in run_command("export", "masks", review, "--plant", "P1").err

    assert "revised" not in project_fixture.process_sources().counts
    assert project_fixture.fetch_rows(
        "SELECT value, flags, reason FROM traits WHERE plant_id = 'P1' AND organ = 'plant' "
        "AND trait IN ('area_px', 'mask_confidence') ORDER BY trait"
    ) == [(900, "mask_supplied", None), (None, "mask_supplied", "the mask was supplied")]
    assert json.loads(run_command("status", "--json").out)["flagged"] == 0
    ((mask_path, digest),) = project_fixture.fetch_rows(
        "SELECT DISTINCT mask, mask_digest FROM provenance WHERE mask NOTNULL"
    )
    assert mask_path == str(path) and digest in run_command("trace", row["capture_id"]).out

    Image.new("L", (10, 10)).save(path)
    assert "is 10 × 10 pixels" in ingest_masks(review, status=1)
    write_mask(path, 25)
    ingest_masks(review)
    # Another directory does not withdraw the mask.
    write_mask(project_fixture.directory / "other/unrelated.png", 10)
    assert "withdrawn" not in ingest_masks(project_fixture.directory / "other")
    project_fixture.process_sources()
    assert project_fixture.get_value("area_px", plant="P1") == 625

    shutil.rmtree(review)
    assert "would withdraw it" in run_command("export", "masks", review, "--uncertain", status=2).err
    review.mkdir()
    assert "1 mask withdrawn" in ingest_masks(review)
    assert project_fixture.process_sources().counts["reused"] == 3
    assert project_fixture.get_value("area_px", plant="P1") == 400
    changes = project_fixture.fetch_rows(
        "SELECT before, after FROM corrections WHERE kind = 'mask' AND field = 'mask_digest' ORDER BY changed_at"
    )
    assert changes == [(None, digest), (digest, changes[1][1]), (changes[1][1], None)]


@pytest.mark.usefixtures("in_process_ingest")
def test_ingest_keeps_a_mask_with_its_capture_when_the_file_name_is_reused(project_fixture):
    query = "SELECT capture_id, mask NOTNULL FROM _latest_capture LEFT JOIN _supplied_masks USING (capture_id, content)"
    write_scan(project_fixture.camera, "P1", shape=(64, 48))
    run_ingest(project_fixture)
    ((first_id, _),) = project_fixture.fetch_rows(query)
    write_mask(path := project_fixture.directory / f"review/{first_id}.png", 30)
    run_ingest(project_fixture, project_fixture.camera, masks=str(path.parent))
    write_scan(project_fixture.camera, "P1", shape=(64, 48), seed=1)
    assert "withdrawn_masks" not in run_ingest(project_fixture).counts
    assert sorted((capture_id == first_id, has_mask) for capture_id, has_mask in project_fixture.fetch_rows(query)) == [
        (False, False),
        (True, True),
    ]
    assert run_ingest(project_fixture).counts == {"unchanged": 1}


@pytest.mark.usefixtures("in_process_ingest")
@pytest.mark.parametrize("in_place", [False, True])
def test_ingest_recognizes_a_copy_of_a_capture_with_a_supplied_mask(project_fixture, in_place):
    original_directory = project_fixture.camera / "original"
    _, cube = write_scan(original_directory, "P1_2026-05-04_09-30-00", shape=(64, 48))
    write_mask(path := project_fixture.directory / "review/P1_2026-05-04_09-30-00.png", 30)
    run_ingest(project_fixture, original_directory, in_place=in_place, masks=str(path.parent))
    shutil.copytree(original_directory, project_fixture.camera / "copy")
    assert run_ingest(project_fixture).counts == {"archived" if in_place else "copies": 1, "unchanged": 1}
    shutil.rmtree(original_directory)
    (capture,) = CaptureRepository(project_fixture.project.snapshot()).list_current_captures()
    stored_capture = StoredCapture(project_fixture.project.store, capture, Pairing(capture.capture_id, 0))
    assert stored_capture.read_provided_mask("mask").sum() == 900
    np.testing.assert_array_equal(stored_capture.counts[:, :], cube.counts)
