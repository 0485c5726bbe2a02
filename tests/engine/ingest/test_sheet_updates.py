"""How a sheet corrects stored plants, and which plants the statgenHTP export lists."""

from datetime import date

from support.scans import write_scan
from support.trays import write_tray

from phenomill.engine.pipeline.run import Run
from phenomill.engine.query.rounds import query_rounds
from phenomill.schemas.records import Plant


def store_plants(project_fixture, fields_by_id):
    """Commit records that an earlier version derived from the configured sheet."""
    project_fixture.write_settings("plants = 'plants.csv'")
    path = str(project_fixture.directory / "plants.csv")
    with Run.create(project_fixture.project, "ingest") as run:
        run.context.ledger.commit([Plant(plant_id, path, **fields) for plant_id, fields in fields_by_id.items()])


def test_plan_sheet_update_removes_stored_summaries_without_captures(project_fixture):
    plant_ids = ("P1", "P2", "Mean", "Made by Jo", "Sum")
    store_plants(project_fixture, {plant_id: {} for plant_id in plant_ids} | {"Total": {"genotype": "2"}})
    write_scan(project_fixture.camera, "Sum_2026-05-04_09-30-00")
    project_fixture.write_settings()
    project_fixture.process_sources()
    project_fixture.write_settings("plants = 'plants.csv'")
    project_fixture.write_sheet("plant_id,genotype\nP1,wt\nTotal,1\nMade by Jo\n")
    assert any(
        "removed from the plants" in note and "Total" in note for note in project_fixture.process_sources().notes
    )
    assert project_fixture.fetch_rows("SELECT plant_id FROM plants ORDER BY 1") == [("P1",), ("P2",), ("Sum",)]
    assert "plants" not in project_fixture.process_sources().counts


def test_plan_sheet_update_removes_stored_count_that_equals_a_plant_id(project_fixture):
    store_plants(project_fixture, {"1": {"experiment": "E"}, "2": {"experiment": "Total"}})
    project_fixture.write_sheet("experiment,plant_id\nE,1\nE,2\nTotal,2\n")
    project_fixture.process_sources()
    assert project_fixture.fetch_rows("SELECT experiment, plant_id FROM plants ORDER BY 2") == [("E", "1"), ("E", "2")]


def test_plan_sheet_update_rejects_and_then_corrects_stored_date(project_fixture):
    store_plants(project_fixture, {"P1": {"treatment_start": date(2004, 5, 26)}})
    write_scan(project_fixture.camera, "P1_2026-05-10_09-30-00")
    project_fixture.write_sheet("plant_id,treatment_start\nP1,26/05/04\n")
    summary = project_fixture.process_sources()
    assert "line 2: treatment_start '26/05/04' is ambiguous" in summary.failures[0]
    assert "2004-05-26 of P1 is 8,019 days from the nearest capture" in summary.notes[-1]
    project_fixture.write_sheet("plant_id,Treatment start date,season\nP1,26/05/04,2026\n")
    (note,) = project_fixture.process_sources().notes
    assert "'treatment_start_date' is used as treatment_start" in note
    assert project_fixture.fetch_rows("SELECT days_after_treatment FROM captures") == [(6,)]


def test_query_rounds_omits_pots_without_plant_in_sheet(project_fixture):
    def export_rounds():
        result = query_rounds(project_fixture.project.snapshot(), {"trait": "area_px"})
        rows = result.rows.read_all().to_pylist()
        return {row["plotId"]: row["genotype"] for row in rows}, " ".join(result.notes)

    write_tray(project_fixture)
    project_fixture.write_settings("tray.grid = [2, 3]")
    project_fixture.process_sources()
    genotypes, notes = export_rounds()
    assert list(genotypes) == ["T1/1", "T1/2", "T1/4", "T1/5", "T1/6"]
    assert "1 pot without a plant in the sheet: T1/3" in notes
    assert "no genotype, which statgenHTP requires, for T1/1" in notes

    project_fixture.write_sheet("plant_id,tray_id,position,genotype\na,T1,1,x\nb,T1,2,y\nd,T1,4,x\ne,T1,5,y\n")
    project_fixture.write_settings("plants = 'plants.csv'\ntray.grid = [2, 3]")
    project_fixture.process_sources()
    genotypes, notes = export_rounds()
    assert genotypes == {"a": "x", "b": "y", "d": "x", "e": "y"}
    assert notes == "left out 2 pots without a plant in the sheet: T1/3, T1/6"

    project_fixture.write_sheet("plant_id,tray_id,position,genotype\ndead,T1,3,x\n")
    project_fixture.process_sources()
    assert export_rounds()[0]["dead"] == "x"
