"""The physiological parameters of a simulated plant, and their response to stress.

docs/simulator.md gives the source of every value in this module.
"""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Tissue:
    """The ground-truth parameters of one organ. Pigments are in µg/cm², water in cm."""

    chlorophyll: float = 45.0
    carotenoids: float = 9.0
    anthocyanins: float = 0.5
    water: float = 0.012
    scattering: float = 0.45
    fv_fm: float = 0.83
    npq: float = 1.16
    qp: float = 0.66
    induction_s: float = 14.0

    def scale_parameters(self, factors: dict[str, float]) -> Tissue:
        """Return a copy in which each field named in `factors` is multiplied by its factor."""
        return replace(self, **{name: getattr(self, name) * factor for name, factor in factors.items()})


HEALTHY_LEAF = Tissue()
HEALTHY_STEM = Tissue(chlorophyll=28.0, carotenoids=6.5, anthocyanins=1.0, water=0.04, fv_fm=0.79, npq=0.9, qp=0.58)

# Coefficients of variation between plants of one genotype.
PLANT_VARIATION = {
    "chlorophyll": 0.05,
    "carotenoids": 0.05,
    "anthocyanins": 0.3,
    "water": 0.08,
    "scattering": 0.04,
    "fv_fm": 0.01,
    "npq": 0.18,
    "qp": 0.035,
    "induction_s": 0.12,
}
LEAF_VARIATION = 0.07


@dataclass(frozen=True)
class StressResponse:
    """The relative change of each parameter at full stress, and the fraction of the leaf length that dies."""

    leaf: dict[str, float]
    stem: dict[str, float]
    dead_length_increase: float = 0.0


STRESS_RESPONSES = {
    "control": StressResponse({}, {}),
    "drought": StressResponse(
        {"chlorophyll": -0.45, "carotenoids": -0.15, "water": -0.45, "fv_fm": -0.12, "npq": 0.6, "qp": -0.3},
        {"chlorophyll": -0.25, "water": -0.25, "fv_fm": -0.05},
        dead_length_increase=0.4,
    ),
    "cadmium": StressResponse(
        {"chlorophyll": -0.35, "carotenoids": -0.2, "fv_fm": -0.06, "npq": 0.4, "qp": -0.15},
        {"chlorophyll": -0.1, "anthocyanins": 1.5},
        dead_length_increase=0.1,
    ),
    "copper": StressResponse(
        {"chlorophyll": -0.3, "carotenoids": -0.2, "water": -0.2, "fv_fm": -0.08, "qp": -0.15},
        {"chlorophyll": -0.3, "fv_fm": -0.08, "npq": 0.4},
        dead_length_increase=0.15,
    ),
    "butachlor": StressResponse(
        {"chlorophyll": -0.12, "qp": -0.25, "npq": -0.3, "induction_s": 0.5},
        {"water": -0.25, "qp": -0.2},
        dead_length_increase=0.05,
    ),
    "quinclorac": StressResponse(
        {"chlorophyll": -0.15, "anthocyanins": 3.0, "npq": 0.4},
        {"chlorophyll": -0.2, "anthocyanins": 2.0, "induction_s": 0.5},
        dead_length_increase=0.1,
    ),
}


@dataclass(frozen=True)
class Plant:
    """One plant on one day. `seed` determines its shape and parameters, which are the same on every day."""

    seed: int
    stress: float = 0.0
    cause: str = "control"
    size: float = 1.0

    @property
    def dead_length_fraction(self) -> float:
        """The fraction of the leaf length that is dead: 3% without stress, and rising superlinearly with it."""
        return 0.03 + STRESS_RESPONSES[self.cause].dead_length_increase * self.stress**1.5

    def get_tissue(self, organ: str) -> Tissue:
        """Return the ground-truth parameters of `organ`, which is "leaf" or "stem"."""
        response = STRESS_RESPONSES[self.cause]
        healthy_tissue, relative_changes = (
            (HEALTHY_LEAF, response.leaf) if organ == "leaf" else (HEALTHY_STEM, response.stem)
        )
        rng = np.random.default_rng([self.seed, organ == "leaf"])
        individual_tissue = healthy_tissue.scale_parameters(
            {name: rng.lognormal(0, variation) for name, variation in PLANT_VARIATION.items()}
        )
        return individual_tissue.scale_parameters(
            {name: 1 + effect * self.stress for name, effect in relative_changes.items()}
        )


# The day on which an unwatered plant reaches a stress of 0.5, and each treatment's fraction of that stress.
HALF_STRESS_DAY = {"sensitive": 4.5, "tolerant": 8.0}
WATER_DEFICIT = {"control": 0.0, "reduced": 0.5, "drought": 1.0}


def compute_drought_stress(seed: int, genotype: str, treatment: str, day: float) -> float:
    """Return the stress, from 0 to 1, on `day` of `treatment`. `seed` sets the drying rate and a baseline stress."""
    rng = np.random.default_rng([seed, 2])
    baseline_stress, drying_rate = rng.uniform(0, 0.08), rng.lognormal(0, 0.12)
    dryness = 1 / (1 + np.exp(-(day * drying_rate - HALF_STRESS_DAY[genotype]) / 1.5))
    return float(baseline_stress + (1 - baseline_stress) * WATER_DEFICIT[treatment] * dryness)


def compute_dose_stress(seed: int, dose: int) -> float:
    """Return the stress, from 0 to 1, at a `dose` of 0 to 3. The lowest dose overlaps with the controls."""
    rng = np.random.default_rng([seed, 2])
    return float(np.clip((0, 0.35, 0.65, 0.9)[dose] * rng.lognormal(0, 0.25), 0, 1))
