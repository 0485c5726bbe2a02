"""Labeled samples for a classifier, and their selection from the archive."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from ....schemas.cards import SourceCard
from ....schemas.errors import ModelError, SettingsError
from ....schemas.tables import Curve
from ...common.formatting import format_count
from ...ledger.snapshot import Snapshot
from ...models.fusion.preprocessing import select_low_noise_bands
from ...query.filters import read_sheet_labels
from ...query.training_data import MeasuredRegion, list_filtered_regions
from ...storage.registry import Labels
from ..wavelengths import find_shared_wavelengths
from .observations import PAPER_SOURCES, Observation, SourceSelector, group_observations, read_source_curves
from .scoring import resample_curve


class SplitUnit(StrEnum):
    """The units by which the archive can be split into training and test data."""

    PLANT = "plant"
    TRAY = "tray"
    DAY = "day"
    EXPERIMENT = "experiment"


@dataclass(frozen=True)
class Samples:
    """Labeled observations. `labels` and `groups` have one entry for each."""

    sources: list[SourceCard]
    values: list[np.ndarray]  # For each source, (sample, feature).
    labels: list[str]
    groups: list[str]
    unit: str  # The unit of `groups`; no group is split between training and test.
    description: str
    scope: list[str]
    notes: list[str]
    sheet_labels: Labels = field(default_factory=dict)


def validate_archive_options(source_names: Sequence[str], unit: str | None) -> None:
    """Raise SettingsError if one of `source_names` is malformed, or `unit` is not a `SplitUnit`."""
    for name in source_names:
        SourceSelector.from_name(name)
    if unit and unit not in SplitUnit:
        raise SettingsError(f"the archive can be split by {', '.join(SplitUnit)}, but not by {unit!r}")


def read_archive_samples(
    snapshot: Snapshot, label: str, selection: Mapping[str, Any], source_names: Sequence[str], unit: str | None = None
) -> Samples:
    """Return the observations that have a label and all sources.

    Args:
        snapshot: The project state to query.
        label: The sheet column with the classes.
        selection: The filters that select captures.
        source_names: The classifier's inputs; if empty, those of `PAPER_SOURCES` that the plants have.
        unit: A `SplitUnit`; by default `tray` if each tray has one label, and else `plant`.
    """
    validate_archive_options(source_names, unit)
    regions = list_filtered_regions(snapshot, selection)
    labels = read_sheet_labels(snapshot, label)
    observations = [
        observation for observation in group_observations(snapshot, regions) if labels.get(observation.members[0].key)
    ]
    if not observations:
        raise ModelError(f"no measured plant in the selection has a {label!r} in the sheet")
    sources = [_resolve_source(name, observations) for name in dict.fromkeys(source_names or PAPER_SOURCES)]
    curves = read_source_curves(snapshot, observations, sources)
    sources = sources if source_names else _select_available_sources(sources, curves)
    cards = [_build_source_card(snapshot, source, observations, curves) for source in sources]

    members, values, exclusion_counts = [], [], Counter()
    for observation, curves_by_source in zip(observations, curves, strict=True):
        try:
            values.append([resample_curve(curves_by_source[card.name], card) for card in cards])
            members.append(observation.members[0])
        except ModelError as error:
            exclusion_counts[str(error)] += 1
    notes = [
        f"excluded {format_count(count, 'observation')}: {reason}" for reason, count in exclusion_counts.most_common()
    ]
    if not members:
        raise ModelError(f"no observation has all of {', '.join(card.name for card in cards)}; {notes[0]}")
    classes = [str(labels[member.key]) for member in members]
    groups_by_unit = _assign_groups(members)
    plant_groups, tray_groups = groups_by_unit[SplitUnit.PLANT], groups_by_unit[SplitUnit.TRAY]
    # Pots in one image share its illumination, from which a model could learn a label that is constant per tray.
    is_tray_label = tray_groups != plant_groups and _is_constant_per_group(tray_groups, classes)
    unit = unit or str(SplitUnit.TRAY if is_tray_label else SplitUnit.PLANT)
    notes += describe_day_confounding(classes, groups_by_unit[SplitUnit.DAY], label)
    if is_tray_label and unit == SplitUnit.PLANT:
        notes.append(
            f"each tray has one {label}, and its pots are in both training and test, which overestimates the accuracy"
        )
    if not _is_constant_per_group(plant_groups, groups_by_unit[unit]):
        notes.append(
            f"split by {unit}, the same plants can be in training and test: the accuracy does not apply to new plants"
        )
    scope = sorted({member.experiment for member in members})
    return Samples(
        cards,
        [np.array(source_values) for source_values in zip(*values, strict=True)],
        classes,
        groups_by_unit[unit],
        unit,
        f"{format_count(len(members), 'observation')} of {', '.join(scope)}",
        scope,
        notes,
        {label: {member.key: labels[member.key] for member in members}},
    )


def _resolve_source(name: str, observations: list[Observation]) -> SourceSelector:
    """Return the selector for `name`, restricted to its most frequent view and preferring that view's camera."""
    source = SourceSelector.from_name(name)
    members = filter(None, (observation.find_member(source) for observation in observations))
    camera_counts = Counter((member.view, member.instrument) for member in members)
    return SourceSelector.from_name(name, *max(camera_counts, key=lambda camera: camera_counts[camera], default=()))


def _assign_groups(members: list[MeasuredRegion]) -> dict[str, list[str]]:
    """Return the group of each member, by split unit."""
    pot_counts = Counter(member.capture_id for member in members)
    trays = {(member.experiment, member.tray_id) for member in members if pot_counts[member.capture_id] > 1}
    return {
        SplitUnit.PLANT: [f"{member.experiment}/{member.plant_id}" for member in members],
        SplitUnit.TRAY: [
            f"{member.experiment}/{member.tray_id if (member.experiment, member.tray_id) in trays else member.plant_id}"
            for member in members
        ],
        SplitUnit.DAY: [str(member.round) for member in members],
        SplitUnit.EXPERIMENT: [member.experiment for member in members],
    }


def _is_constant_per_group(groups: list[str], values: list[str]) -> bool:
    return len(set(zip(groups, values, strict=True))) == len(set(groups))


def describe_day_confounding(classes: list[str], days: list[str], label: str) -> list[str]:
    """Return a warning if predicting `classes` from `days` removes over half of the majority baseline's errors."""
    pair_counts = Counter(zip(days, classes, strict=True))
    majority_counts = {day: count for (day, _), count in reversed(pair_counts.most_common())}
    day_accuracy = sum(majority_counts.values()) / len(classes)
    baseline_accuracy = max(Counter(classes).values()) / len(classes)
    if day_accuracy <= (1 + baseline_accuracy) / 2:
        return []
    return [
        f"{label} is confounded with the imaging day, which alone gives {day_accuracy:.0%} accuracy: "
        "the model may have learned the day"
    ]


def _select_available_sources(
    sources: list[SourceSelector], curves: list[dict[str, Curve | str]]
) -> list[SourceSelector]:
    """Return the sources with at least 80% as many curves as the most frequent source of the same modality."""
    curve_counts = {
        source.name: sum(isinstance(curves_by_source[source.name], Curve) for curves_by_source in curves)
        for source in sources
    }
    max_counts = {
        kind: max(curve_counts[source.name] for source in sources if source.kind == kind)
        for kind in {source.kind for source in sources}
    }
    if not any(max_counts.values()):
        raise ModelError("no plant was found in any of the labeled captures")
    return [source for source in sources if curve_counts[source.name] >= max(0.8 * max_counts[source.kind], 1)]


def _build_source_card(
    snapshot: Snapshot, source: SourceSelector, observations: list[Observation], curves: list[dict[str, Curve | str]]
) -> SourceCard:
    """Return the card of `source`, with the protocol that most of its curves have."""
    pairs = [
        (observation, curve)
        for observation, curves_by_source in zip(observations, curves, strict=True)
        if isinstance(curve := curves_by_source[source.name], Curve)
    ]
    if not pairs:
        raise ModelError(str(curves[0][source.name]))
    protocol = Counter(curve.protocol for _, curve in pairs).most_common(1)[0][0]
    pairs = [(observation, curve) for observation, curve in pairs if curve.protocol == protocol]
    if source.kind == "spectrum":
        attempt_ids = [member.attempt_id for observation, _ in pairs if (member := observation.find_member(source))]
        kind, axis = "spectrum", select_low_noise_bands(find_shared_wavelengths(snapshot, attempt_ids))
    else:
        first_curve = pairs[0][1]
        kind, axis = "kinetics", np.arange(len(first_curve.values)) if first_curve.axis is None else first_curve.axis
    return SourceCard(
        name=source.name,
        kind=kind,
        axis=list(map(float, axis)),
        protocol=protocol,
        view=source.view or None,
        instrument=source.preferred_instrument,
    )
