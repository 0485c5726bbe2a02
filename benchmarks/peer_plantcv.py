"""PlantCV's lighter job: read, calibrate, threshold, ten indices, spectrum and shape.

Runs in a separate virtual environment. After a warm-up it prints `ready`, then times one pass per line of stdin.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
from plantcv import plantcv as pcv

INDICES = ("ndvi", "gdvi", "savi", "pri", "ari", "ci_rededge", "mcari", "ndre", "psri", "wi")


def analyze_scan(raw_path):
    cube, white, dark = (
        pcv.readimage(str(raw_path.with_name(prefix + raw_path.name)), mode="envi")
        for prefix in ("", "WHITEREF_", "DARKREF_")
    )
    cube = pcv.hyperspectral.calibrate(cube, white, dark)
    indices = {name: getattr(pcv.spectral_index, name)(cube) for name in INDICES}
    mask = (indices["ndvi"].array_data > 0.3).astype(np.uint8) * 255
    for index in indices.values():
        pcv.analyze.spectral_index(index, mask, min_bin="auto", max_bin="auto")
    pcv.analyze.spectral_reflectance(cube, mask)
    pcv.analyze.size(cube.pseudo_rgb, mask)
    pcv.outputs.clear()


if __name__ == "__main__":
    pcv.params.verbose = False
    scan_path = Path(sys.argv[1])
    analyze_scan(scan_path)
    print("ready", flush=True)
    for _ in sys.stdin:
        start_time = time.perf_counter()
        analyze_scan(scan_path)
        print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)
