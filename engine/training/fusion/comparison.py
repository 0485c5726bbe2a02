"""Compare the stress classifier's methods and combinations of sources."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ....schemas.cards import METHOD_DESCRIPTIONS, Accuracy, ComparisonResult
from ....schemas.training import FusionSettings
from ...execution.job_runner import EXCLUSIVE_BATCH_SIZE, JobError
from ...models.fusion.fitting import LabeledDataset, fit_classifier
from ...pipeline.context import RunContext, StageResult
from ...reporting.fusion import render_comparison_report
from ...storage import keys
from ..interface import TrainingData
from ..stage import measure_training_captures
from .observations import PAPER_SOURCES
from .training import create_grid_search, read_samples, split_samples


@dataclass(frozen=True)
class _ComparisonJob:
    dataset: LabeledDataset
    settings: FusionSettings
    size: int = EXCLUSIVE_BATCH_SIZE

    def compute_accuracy(self) -> Accuracy:
        return fit_classifier(self.dataset, self.settings, create_grid_search).test


def _iter_jobs(dataset: LabeledDataset, settings: FusionSettings) -> Iterator[_ComparisonJob]:
    """Yield the jobs for the paper's Table 3 (single sources) and Table 4 (fusion levels), and two-stage fusion."""
    source_names = [source.name for source in dataset.sources]
    paper_pairs = ((0, 1), (2, 3), (0, 2), (1, 3)) if tuple(source_names) == PAPER_SOURCES else ()
    combinations = [((index,), ("svm", "low")) for index in range(len(source_names))]
    combinations += [(pair, ("low", "middle", "high")) for pair in paper_pairs]
    if len(source_names) > 1:
        fusion_methods = ("low", "middle", "high", "features", "decisions", "svm", "stacked")
        combinations += [(range(len(source_names)), fusion_methods)]
    for indices, methods in combinations:
        sources, values = [dataset.sources[i] for i in indices], [dataset.values[i] for i in indices]
        subset = replace(dataset, sources=sources, values=values)
        yield from (_ComparisonJob(subset, settings.merge_options(method=method)) for method in methods)


def compare_methods(context: RunContext, data: TrainingData, options: Mapping[str, Any] | None = None) -> StageResult:
    """Train and test every combination on the cluster, on one split, and write a report. No model is stored.

    Args:
        context: The run's context.
        data: Specifies the training data.
        options: Overrides of the settings in `[fusion]`.
    """
    settings = context.config.settings.fusion.merge_options(**options or {})
    measurement_result = measure_training_captures(context, "fusion", data)
    samples = read_samples(context, data)
    (dataset, class_names), rows, failures = split_samples(samples, settings.seed), [], []
    context.executor.request_workers(4 * context.executor.settings.captures_per_worker)
    jobs = list(_iter_jobs(dataset, settings))
    for job, accuracy in context.executor.map(_ComparisonJob.compute_accuracy, jobs, "Comparing"):
        source_names, method = [source.name for source in job.dataset.sources], job.settings.method
        method = "CNN-S" if (method, len(source_names)) == ("low", 1) else METHOD_DESCRIPTIONS[method]
        if isinstance(accuracy, JobError):
            failures.append(f"{method} on {', '.join(source_names)}: {accuracy}")
        else:
            rows.append(ComparisonResult(sources=source_names, method=method, test=accuracy))
    context.config.store.write_format_marker()
    report_key = keys.get_run_report_key(context.ledger.run_id)
    context.ledger.mark_store_changed()
    report_html = render_comparison_report(data.label, samples.description, samples.unit, class_names, rows)
    context.config.store.write_bytes(report_key, report_html.encode())
    return measurement_result + StageResult(
        warnings=samples.notes, failures=failures, report=report_key, comparison=rows
    )
