"""Trays: several plants in one capture."""

import numpy as np
import pytest
from conftest import get_computed_counts
from PIL import Image
from support.trays import POTS, write_tray

from phenomill.engine.imaging.trays import assign_pots, label_grid_cells
from phenomill.engine.training.fusion.samples import read_archive_samples
from phenomill.schemas.settings import Settings

SHEET = "plant_id,experiment,tray_id,position,genotype\n"
SHEET += "a,E,T1,1,x\nb,E,T1,02,y\n,E,T1,3,\nd,E,T1,B1,x\ne,E,T1,b2,y\nf,E,T1,6,x\n"


def fetch_values_by_plant(project_fixture, trait):
    return dict(
        project_fixture.fetch_rows(f"SELECT plant_id, value FROM traits WHERE trait = '{trait}' AND organ = 'plant'")
    )


@pytest.mark.parametrize("layout", ["grid = [2, 3]", "labels = 'pots.png'"])
def test_tray_measurement_matches_single_pots_and_handles_empty_pot(project_fixture, layout):
    write_tray(project_fixture)
    Image.fromarray(np.kron(np.arange(1, 7, dtype="u1").reshape(2, 3), np.ones((128, 96), "u1"))).save(
        project_fixture.directory / "pots.png"
    )
    for name, pot in zip("ABCDEF", POTS, strict=True):
        pot.write_envi(project_fixture.camera / "alone" / f"{name}.hdr")
    project_fixture.write_sheet(SHEET if "grid" in layout else SHEET.replace("B1", "4").replace("b2", "5"))
    project_fixture.write_settings(f"plants = 'plants.csv'\n[[overrides]]\nexperiment = 'E'\ntray.{layout}")
    assert project_fixture.process_sources().notes == []
    for trait, tolerance in (("area_px", 0.03), ("ndvi_mean", 0.02), ("height_px", 0.03)):
        values = fetch_values_by_plant(project_fixture, trait)
        assert [values[name] for name in "abdef"] == pytest.approx([values[name] for name in "ABDEF"], rel=tolerance)
    empty_pot_query = "SELECT DISTINCT value, reason, flags FROM traits WHERE plant_id = 'T1/3' AND trait "
    assert project_fixture.fetch_rows(f"{empty_pot_query} = 'mask_confidence'") == [(1, None, "no_plant")]
    other_rows = project_fixture.fetch_rows(f"{empty_pot_query} <> 'mask_confidence'")
    assert other_rows == [(None, "no plant was found", "no_plant")]
    assert project_fixture.fetch_rows("SELECT status, flags FROM captures WHERE plant_id = 'T1'") == [("done", "")]
    assert list(project_fixture.project.traits(genotype="y", trait="solidity")["plant_id"]) == ["b", "e"]


def test_sheet_correction_needs_no_measurement_and_grid_change_hides_old_values(project_fixture):
    write_tray(project_fixture)
    project_fixture.write_sheet(SHEET)
    project_fixture.write_settings("plants = 'plants.csv'")
    assert "is a tray in the sheet" in project_fixture.process_sources().notes[0]
    project_fixture.write_settings("plants = 'plants.csv'\ntray.grid = [2, 3]")
    assert fetch_values_by_plant(project_fixture, "area_px") == {}
    project_fixture.process_sources()
    original_values = fetch_values_by_plant(project_fixture, "ndvi_mean")
    project_fixture.write_sheet(SHEET.replace("T1,1,", "T1,A2,").replace("T1,02", "T1,1").replace("T1,6", "T1,7"))
    summary = project_fixture.process_sources()
    assert (get_computed_counts(summary), "position 7 of tray T1" in summary.notes[0]) == ({"plants": 3}, True)
    corrected_values = fetch_values_by_plant(project_fixture, "ndvi_mean")
    assert (corrected_values["a"], corrected_values["b"], corrected_values["T1/6"]) == (
        original_values["b"],
        original_values["a"],
        original_values["f"],
    )
    project_fixture.write_sheet(SHEET.replace("d,E,T1,B1,x", ",E,T1,B1,"))
    project_fixture.process_sources()
    assert fetch_values_by_plant(project_fixture, "ndvi_mean")["T1/4"] == original_values["d"]


def test_train_drought_scores_each_pot(project_fixture, phenomill):
    write_tray(project_fixture)
    project_fixture.write_sheet(SHEET)
    project_fixture.write_settings(
        "plants = 'plants.csv'\ntray.grid = [2, 3]\ndrought.steps = 200\ndrought.fine_tune_steps = 200"
    )
    project_fixture.process_sources()
    assert phenomill("train", "drought", "--project", project_fixture.directory).status == 0
    scores = fetch_values_by_plant(project_fixture, "drought_score")
    assert scores.pop("T1/3") is None
    assert max(scores["a"], scores["e"]) < scores["d"] < min(scores["b"], scores["f"])


def test_assign_pots_keeps_overhanging_leaf_and_splits_touching_plants():
    mask = np.zeros((20, 80), bool)
    mask[8:12, 6:24] = mask[5:15, 45:75] = True
    pot_labels, ambiguous_pots = assign_pots(mask, label_grid_cells(mask.shape, (1, 4), None))
    assert (np.bincount(pot_labels[mask]).tolist(), ambiguous_pots) == ([0, 72, 0, 150, 150], {1, 2, 3, 4})
    mask[8:12, 28:32] = True  # A separate plant in the second pot removes the ambiguity.
    assert assign_pots(mask, label_grid_cells(mask.shape, (1, 4), None))[1] == {3, 4}


def test_assign_pots_flags_both_pots_of_ambiguous_component():
    cells, (merged_mask, detached_mask) = label_grid_cells((100, 200), (1, 2), None), np.zeros((2, 100, 200), bool)
    merged_mask[30:70, 30:70] = merged_mask[48:52, 70:106] = merged_mask[35:65, 105:123] = True
    detached_mask[30:70, 30:70] = detached_mask[40:60, 90:120] = detached_mask[42:58, 142:158] = True
    assert assign_pots(merged_mask, cells)[1] == assign_pots(detached_mask, cells)[1] == {1, 2}
    merged_mask[30:35, 160:165] = True  # This component is too small to be that pot's plant.
    assert assign_pots(merged_mask, cells)[1] == {1, 2}


def test_read_archive_samples_groups_by_tray_and_uses_one_view(project_fixture):
    for tray, view in (("T1", "side"), ("T1", "top"), ("T2", "side"), ("T3", "top")):
        write_tray(project_fixture, f"{tray}_{view}_2026-05-04_22-00-00")
    rows = (f"{tray}{pot},{tray},{pot},{tray},{pot % 2}\n" for tray in ("T1", "T2", "T3") for pot in (1, 2, 4, 5, 6))
    project_fixture.write_sheet("plant_id,tray_id,position,treatment,genotype\n" + "".join(rows))
    project_fixture.write_settings("plants = 'plants.csv'\npattern = '{tray}_{view}_{time}'\ntray.grid = [2, 3]")
    project_fixture.process_sources()
    treatment_samples, genotype_samples = (
        read_archive_samples(project_fixture.project.snapshot(), label, {}, ["plant_spectrum"])
        for label in ("treatment", "genotype")
    )
    assert (
        treatment_samples.unit,
        len(set(treatment_samples.groups)),
        genotype_samples.unit,
        len(set(genotype_samples.groups)),
    ) == ("tray", 2, "plant", 10)
    assert treatment_samples.sources[0].view == "side"
    assert "5 observations: plant_spectrum is missing: no such side" in treatment_samples.notes[0]


@pytest.mark.parametrize(("tray", "grid"), [({"box": (0, 0, 9, 9)}, (2, 3)), ({"grid": (1, 2)}, (1, 2)), ({}, None)])
def test_apply_overrides_keeps_grid_when_only_box_changes(tray, grid):
    assert Settings(tray={"grid": (2, 3)}, overrides=[{"tray": tray}]).apply_overrides("0").tray.grid == grid
