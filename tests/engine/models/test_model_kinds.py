"""The `phenomill.models` registry: a plugin's model kind, and the lazy loading of the built-in kinds."""

import json
import subprocess
import sys

import pytest
from support.scans import write_scan

from phenomill.engine.plugins.registries import MODEL_KINDS, BuiltinModelKind
from phenomill.engine.recipes.methods import get_scorer_keys
from phenomill.engine.training.interface import TrainingData
from phenomill.schemas.errors import SettingsError
from phenomill.schemas.settings import Settings

PLUGIN_SOURCE = '''
import numpy as np
from pydantic import BaseModel

from phenomill.engine.ledger.tasks import JobResult
from phenomill.engine.pipeline.planner import plan_capture_scoring
from phenomill.engine.plugins import register_model
from phenomill.engine.query.training_data import list_filtered_regions
from phenomill.engine.storage.registry import read_weights
from phenomill.engine.training.interface import TrainedModel
from phenomill.schemas.catalog import Trait
from phenomill.schemas.records import generate_attempt_id
from phenomill.schemas.section import Section
from phenomill.schemas.tables import TraitValue, build_result_rows


class SizeSettings(Section):
    scale: float = 1


class SizeCard(BaseModel):
    region_count: int


class SizeKind:
    """Scores a plant's number of superpixels, relative to the mean of the training plants."""

    SETTINGS_TYPE, CARD_TYPE, TRAIT = SizeSettings, SizeCard, "relative_size"

    def declare_traits(self):
        return [Trait(self.TRAIT, "1", "Size relative to the training plants", "size / mean size", "")]

    def train_model(self, context, name, data, settings):
        regions = list_filtered_regions(context.ledger.get_snapshot(), data.selection)
        weights = {"factor": np.array([settings.scale / np.mean([region.size for region in regions])])}
        scope = [region.experiment for region in regions]
        return TrainedModel(SizeCard(region_count=len(regions)), weights, scope, "relative size")

    def render_report(self, snapshot, name, trained_model):
        return f"<p>{trained_model.card.region_count} regions</p>"

    def plan_scoring(self, snapshot, model, scorer_key, selection):
        return plan_capture_scoring(snapshot, model, scorer_key, selection, "hyperspectral")

    def score_batch(self, store, job):
        (task,), attempt_id = job.tasks, generate_attempt_id()
        (factor,) = read_weights(store, job.model_attempt_id)["factor"]
        values = [
            TraitValue(region, "plant", self.TRAIT, float(factor * size), None, "")
            for region, size in enumerate(job.inputs.sizes, 1)
        ]
        result = task.create_result(attempt_id, [job.inputs.attempt_id])
        return JobResult([result], build_result_rows("traits", attempt_id, task.capture_id, values))


register_model("size", SizeKind())
'''


def test_train_model_trains_and_scores_plugin_kind(project_fixture, phenomill):
    from phenomill import flows

    plugin_path, project_option = project_fixture.directory / "lab.py", ("--project", project_fixture.directory)
    plugin_path.write_text(PLUGIN_SOURCE)
    project_fixture.write_settings("plugins = ['lab.py']")
    for seed in (1, 2):
        write_scan(project_fixture.camera, f"P{seed}", seed=seed)
    project_fixture.process_sources()

    summary = flows.train_model(project_fixture.directory, "size")
    assert (summary.failures, summary.counts, summary.model.kind) == ([], {"scores": 2}, "size")
    assert summary.report.read_text() == "<p>2 regions</p>"
    scores = project_fixture.project.traits(trait="relative_size")
    assert scores["value"].mean() == pytest.approx(1)
    assert not scores["flags"].str.contains("stale").any()
    assert json.loads(phenomill("models", "show", "size", "--json", *project_option).out) == {"region_count": 2}
    result = phenomill("predict", "--name=size", "--table=a=a.csv", *project_option)
    assert "predict requires a kind that implements predict_tables" in result.err

    with pytest.raises(SettingsError, match="offset: unknown setting"):
        flows.train_model(project_fixture.directory, "size", settings={"offset": 1})
    flows.train_model(
        project_fixture.directory, "size", data=TrainingData({"plant": ["P1", "P2"]}), settings={"scale": 3}
    )
    (comparison,) = phenomill("models", "compare", "size", "--format", "csv", *project_option).csv
    assert (float(comparison["mean_1"]), float(comparison["mean_2"])) == pytest.approx((1, 3))

    plugin_path.write_text(PLUGIN_SOURCE.replace("factor * size", "2 * factor * size"))
    assert project_fixture.project.traits(trait="relative_size")["flags"].str.contains("stale").all()
    assert project_fixture.process_sources().counts["scores"] == 2
    assert project_fixture.project.traits(trait="relative_size")["value"].mean() == pytest.approx(2)

    project_fixture.write_settings()
    (failure,) = project_fixture.process_sources().failures
    assert "the model size cannot be used: unknown model kind 'size'" in failure


def test_get_scorer_keys_matches_stored_recipes():
    assert get_scorer_keys(Settings()) == {
        "drought": "drought.2",
        "fusion": "fusion.1.12h",
        "segmentation": "segmentation.1",
    }


@pytest.mark.parametrize("kind_name", MODEL_KINDS.builtin_modules)
def test_builtin_kind_provides_all_attributes(kind_name):
    kind = MODEL_KINDS.get(kind_name)
    assert [name for name in BuiltinModelKind.__protocol_attrs__ if not hasattr(kind, name)] == []


def test_builtin_kinds_plan_without_importing_numerical_libraries():
    script = (
        "import sys\n"
        "from phenomill.engine.plugins.registries import load_builtin_model_kinds\n"
        "for kind in load_builtin_model_kinds().values():\n"
        "    kind.plan_scoring, kind.describe_card, kind.CARD_TYPE\n"
        "print(sorted({'torch', 'sklearn', 'dask_ml', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
