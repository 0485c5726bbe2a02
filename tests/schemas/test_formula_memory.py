import gc
import weakref

import numpy as np

from phenomill.schemas.formulas import evaluate_formula


def test_evaluate_formula_releases_planes_without_garbage_collection():
    plane_reference = weakref.ref(plane := np.ones(3, np.float32))
    gc.disable()
    try:
        assert evaluate_formula("-sqrt(R800) / 2", {"R800": plane}).tolist() == [-0.5] * 3
        del plane
        assert plane_reference() is None
    finally:
        gc.enable()
