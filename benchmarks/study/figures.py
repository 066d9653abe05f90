"""The paper's Figures 2 to 4. Slices are from the first seed."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from benchmarks.study.design import CBCT, COMPARED
from benchmarks.study.folder import StudyFolder
from benchmarks.study.scoring import Result
from benchmarks.study.splits import MIXED, SINGLE
from benchmarks.study.spread import mean_and_sd
from benchmarks.study.tables import HEADING_AND_DECIMALS
from epcdiff.files import staged

SHOWN_WINDOW_HU = (-500, 700)
LARGEST_SHOWN_ERROR_HU = 300


def write_figures(folder: StudyFolder, cohort_names: Sequence[str], seeds: Sequence[int]) -> None:
    first = {CBCT: folder.results(MIXED, CBCT, 0, seeds)}
    for label, regime in (("single-domain", SINGLE[0]), ("mixed-domain", MIXED)):
        first |= {f"{arm}\n{label}": folder.results(regime, arm, 0, seeds) for arm in COMPARED}
    second = {CBCT: folder.results(MIXED, CBCT, 1, seeds)}
    second |= {arm: folder.results(SINGLE[1], arm, 1, seeds) for arm in COMPARED}
    figures = {
        2: (_slices(first), f"Tested on {cohort_names[0]}"),
        3: (_slices(second), f"Trained and tested on {cohort_names[1]}"),
        4: (_profile_and_scores(second), f"Trained and tested on {cohort_names[1]}"),
    }
    for number, (figure, title) in figures.items():
        figure.suptitle(title)
        with staged(folder.path / f"figure-{number}.png") as partial:
            figure.savefig(partial, dpi=100)


def _slices(results: Mapping[str, Sequence[Result]]) -> Figure:
    """Each method's slice with its PSNR and SSIM, above its absolute error."""
    ct = np.array(results[CBCT][0].ct_slice_hu)
    figure = Figure((2 * len(results) + 3, 5), layout="constrained")
    above, below = figure.subplots(2, len(results) + 1)
    greys = above[0].imshow(ct, "gray", vmin=SHOWN_WINDOW_HU[0], vmax=SHOWN_WINDOW_HU[1])
    above[0].set_title("CT")
    for column, (name, by_seed) in enumerate(results.items(), start=1):
        image = np.array(by_seed[0].slice_hu)
        scores = by_seed[0].slice_scores
        above[column].imshow(image, "gray", norm=greys.norm)
        above[column].set_title(name)
        above[column].set_xlabel(f"{scores['psnr']:.1f} dB / {scores['ssim']:.3f}")
        errors = below[column].imshow(np.abs(image - ct), "inferno", vmin=0, vmax=LARGEST_SHOWN_ERROR_HU)
    for axes in (*above, *below):
        axes.set(xticks=[], yticks=[])
    below[0].set_axis_off()
    figure.colorbar(greys, ax=above, label="HU", pad=0.01)
    figure.colorbar(errors, ax=below, label="Absolute error (HU)", pad=0.01)
    return figure


def _profile_and_scores(results: Mapping[str, Sequence[Result]]) -> Figure:
    figure = Figure((13, 4), layout="constrained")
    profile, *panels = figure.subplots(1, 3, width_ratios=(2, 1, 1))
    shown = results[CBCT][0]
    row, x_mm = len(shown.ct_slice_hu) // 2, np.arange(len(shown.ct_slice_hu[0])) * shown.pixel_mm
    profile.plot(x_mm, shown.ct_slice_hu[row], "k", label="CT")
    for index, (name, by_seed) in enumerate(results.items()):
        profile.plot(x_mm, by_seed[0].slice_hu[row], f"C{index}", linewidth=1, label=name)
        for panel, score in zip(panels, ("psnr", "ssim"), strict=True):
            mean, sd = mean_and_sd([result.mean(score) for result in by_seed])
            panel.errorbar([name], [mean], [sd], fmt=f"oC{index}", capsize=4)
            panel.set(ylabel=HEADING_AND_DECIMALS[score][0], title="Mean and SD over seeds")
            panel.tick_params("x", labelrotation=20)
    profile.set(xlabel="Position (mm)", ylabel="HU", title="The slice's middle row")
    profile.legend()
    return figure
