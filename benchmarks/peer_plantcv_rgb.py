"""PlantCV's analysis of a color image: read, threshold, fill, shape and color.

Runs in a separate virtual environment. After a warm-up it prints `ready`, then times one pass per line of stdin.
"""

import resource
import sys
import time

from plantcv import plantcv as pcv


def analyze_image(path):
    image, *_ = pcv.readimage(path)
    mask = pcv.threshold.binary(pcv.rgb2gray_lab(image, "a"), 120, "dark")
    mask = pcv.fill(mask, 50)
    pcv.analyze.size(image, mask)
    pcv.analyze.color(image, mask, colorspaces="hsv")
    assert pcv.outputs.observations["default_1"]["area"]["value"] > 0
    pcv.outputs.clear()


if __name__ == "__main__":
    pcv.params.verbose = False
    analyze_image(sys.argv[1])
    print("ready", flush=True)
    for _ in sys.stdin:
        start_time = time.perf_counter()
        analyze_image(sys.argv[1])
        print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)
