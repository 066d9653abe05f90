"""Statistics of 50 overlapping segments on 512x512x200, beside SimpleITK's label statistics a mask at a time.

    python benchmarks/segments.py

Ours includes medians and percentiles, which SimpleITK is spared, as it is the making of its masks.
"""

from functools import partial

import numpy as np
import SimpleITK as sitk
from measuring import best_seconds, print_header, print_row

from epcdiff.analysis.comparison import Comparison
from epcdiff.analysis.segments import analyse_segments
from epcdiff.volumes.segments import Segment

SHAPE_ZYX = (200, 512, 512)


def main() -> None:
    rng, (_, y, x) = np.random.default_rng(0), np.indices(SHAPE_ZYX, sparse=True)
    body = np.broadcast_to(np.hypot((x - 256) / 220, (y - 256) / 150) < 1, SHAPE_ZYX)
    image = sitk.GetImageFromArray(np.where(body, rng.integers(-200, 300, SHAPE_ZYX, np.int16), np.int16(-1000)))
    segments = [Segment.from_mask("body", body)]
    for number in range(49):
        radius, centre = rng.uniform(5, 60), rng.uniform((60, 190, 140), (140, 320, 370))
        box = tuple(slice(int(at - radius), int(at + radius)) for at in centre)
        squared = sum((axis - at) ** 2 for axis, at in zip(np.ogrid[box], centre, strict=True))
        segments.append(Segment(str(number), box, np.less(squared, radius**2)))

    ours, peer = best_seconds(lambda: analyse_segments(Comparison({"CT": image}), segments)), 0.0
    statistics = sitk.LabelStatisticsImageFilter()
    statistics.UseHistogramsOff()
    for segment, result in zip(segments, analyse_segments(Comparison({"CT": image}), segments), strict=True):
        mask = np.zeros(SHAPE_ZYX, np.uint8)
        mask[segment.box] = segment.mask
        labels = sitk.GetImageFromArray(mask)
        peer += best_seconds(partial(statistics.Execute, image, labels), 1)
        np.testing.assert_allclose(result.images["CT"].mean, statistics.GetMean(1), atol=1e-3)
    print_header("Work", "Time", "SimpleITK, a mask at a time", "Ratio")
    print_row("Statistics of 50 segments on 512x512x200", f"{ours:.2f} s", f"{peer:.1f} s", f"{peer / ours:.1f}x")


if __name__ == "__main__":
    main()
