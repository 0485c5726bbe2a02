"""Observations: the captures of one plant in one imaging round, and their curves, which are a classifier's inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np

from ....schemas.catalog import ORGANS
from ....schemas.enums import Modality
from ....schemas.errors import SettingsError
from ....schemas.stored import get_stored_columns
from ....schemas.tables import Curve
from ...ledger.repositories.results import ResultRepository
from ...ledger.snapshot import Snapshot
from ...query.training_data import MeasuredRegion
from ...storage import keys
from ...storage.table_files import create_corruption_error

_MODALITY_BY_CURVE_KIND = {"spectrum": Modality.HYPERSPECTRAL, "kinetics": Modality.FLUORESCENCE}
PAPER_SOURCES = ("leaf_spectrum", "stem_spectrum", "leaf_kinetics", "stem_kinetics")


@dataclass(frozen=True)
class SourceSelector:
    """Selects the curve of one classifier input, named `leaf_spectrum`, or for one view `leaf_spectrum@SV_90`."""

    name: str
    organ: str
    kind: str
    view: str
    preferred_instrument: str | None

    @classmethod
    def from_name(cls, name: str, view: str | None = None, instrument: str | None = None) -> Self:
        """Parse `name`. `view` and `instrument` are those that a model was trained on."""
        base_name, _, explicit_view = name.partition("@")
        organ, _, kind = base_name.partition("_")
        if organ not in ORGANS or kind not in _MODALITY_BY_CURVE_KIND:
            raise SettingsError(
                f"{name!r} is not a valid source: expected plant_, leaf_ or stem_ followed by spectrum or kinetics"
            )
        return cls(name, organ, kind, explicit_view or view or "", instrument)


@dataclass(frozen=True)
class Observation:
    """The measured regions of one plant in one imaging round."""

    members: list[MeasuredRegion]

    def find_member(self, source: SourceSelector) -> MeasuredRegion | None:
        """Return the member that provides `source`.

        The preferred instrument ranks first, then a capture of that organ alone, then the view and camera by name.
        """
        candidates = (
            member
            for member in self.members
            if member.modality == _MODALITY_BY_CURVE_KIND[source.kind]
            and member.organ in (None, source.organ)
            and source.view in ("", member.view)
        )
        instrument = source.preferred_instrument
        return min(
            candidates,
            key=lambda member: (member.instrument != instrument, not member.organ, member.imaging_setup),
            default=None,
        )


def _get_plant_key(region: MeasuredRegion) -> tuple[str, str, bool]:
    return region.experiment, region.plant_id, region.epoch_seconds is None


def group_observations(snapshot: Snapshot, regions: Iterable[MeasuredRegion]) -> Iterator[Observation]:
    """Group `regions` by plant and round. A round ends after `fusion.window_hours`, or when a setup repeats."""
    window_seconds = snapshot.settings.fusion.window_hours * 3600
    regions = sorted(regions, key=lambda region: (_get_plant_key(region), region.epoch_seconds or 0, region.capture_id))
    for (*_, is_undated), plant_regions in groupby(regions, _get_plant_key):
        rounds: list[dict[tuple, MeasuredRegion]] = []
        start_seconds = -np.inf
        for region in plant_regions:
            if (region.epoch_seconds or 0) - start_seconds > window_seconds or region.imaging_setup in rounds[-1]:
                rounds.append({})
                start_seconds = region.epoch_seconds or 0
            rounds[-1][region.imaging_setup] = region
        if is_undated and len(rounds) > 1:  # Without times, the assignment to rounds is ambiguous.
            yield from (Observation([region]) for regions_by_setup in rounds for region in regions_by_setup.values())
        else:
            yield from (Observation(list(regions_by_setup.values())) for regions_by_setup in rounds)


def read_source_curves(
    snapshot: Snapshot, observations: Sequence[Observation], sources: Sequence[SourceSelector]
) -> list[dict[str, Curve | str]]:
    """Return, for each observation and by source name, the curve or the reason why it is missing."""
    attempt_ids = [member.attempt_id for observation in observations for member in observation.members]
    table = ResultRepository(snapshot).read_curves(attempt_ids)
    columns = {
        name: table[name].to_numpy() if name in ("axis", "values") else table[name].to_pylist()
        for name in ("attempt", *get_stored_columns(Curve))
    }
    curves = {
        (attempt_id, curve.region, curve.organ): curve
        for attempt_id, *row in zip(*columns.values(), strict=True)
        if (curve := Curve(*row))
    }

    def get_curve(observation: Observation, source: SourceSelector) -> Curve | str:
        if not (member := observation.find_member(source)):
            window_hours = snapshot.settings.fusion.window_hours
            capture_type = f"{source.view} {_MODALITY_BY_CURVE_KIND[source.kind]}".strip()
            return f"{source.name} is missing: no such {capture_type} capture was measured within {window_hours:g} h"
        if member.size and (member.attempt_id, member.region, "plant") not in curves:
            raise create_corruption_error(snapshot.store.get_location(keys.get_table_key("curves")))
        missing_organ = source.organ if member.size else "plant"
        return curves.get(
            (member.attempt_id, member.region, "plant" if member.organ else source.organ),
            f"{source.name} is missing: no {missing_organ} was found",
        )

    return [{source.name: get_curve(observation, source) for source in sources} for observation in observations]
