"""The demo as one flow: simulate, ingest, measure, train both models, and report."""

from pathlib import Path

from ..engine.nightly import finish_nightly, process_sources
from ..engine.pipeline.run import Run, Summary
from ..engine.simulate import demo as simulation
from ..engine.training.interface import TrainingData
from ..engine.training.stage import train_model
from .steps import flow, publish_summary, run_task

_EXPERIMENTS_BY_KIND = {"drought": simulation.DROUGHT_EXPERIMENTS, "fusion": simulation.STRESS_EXPERIMENT}


@flow(name="phenomill-demo")
def demo(folder: str | Path = "phenomill-demo", workers: int | None = None) -> Summary:
    """Create a project of simulated plants in the directory `folder`, and run all stages on it."""
    project = simulation.create_demo_project(Path(folder))
    with Run.create(project, "nightly", workers, stage_runner=run_task) as run:
        run_task("simulate", simulation.write_demo_files, project.directory, run.context.executor)
        process_sources(run)
        model_names = [model.name for model in run.context.ledger.get_snapshot().list_active_models()]
        for kind, experiments in _EXPERIMENTS_BY_KIND.items():
            if kind not in model_names:
                run.execute_stage(f"train {kind}", train_model, kind, kind, TrainingData({"experiment": experiments}))
        finish_nightly(run)
    return publish_summary(run)
