"""The paper's Table 1, the ablations and the paired differences, in Markdown."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from benchmarks.study.design import (
    ABLATIONS,
    C_DDPM,
    CBCT,
    COMPARED,
    EPC,
    EVERY_EPOCH,
    PLAIN_PROJECTION,
    Design,
    sampled_in,
)
from benchmarks.study.folder import StudyFolder
from benchmarks.study.splits import MIXED, SINGLE
from benchmarks.study.spread import confidence_interval, mean_and_sd

HEADING_AND_DECIMALS = {"psnr": ("PSNR (dB)", 2), "ssim": ("SSIM", 4), "mae": ("MAE (HU)", 1), "mse": ("MSE (HU²)", 0)}
MIXED_PAIRS = ((EPC, C_DDPM), (EVERY_EPOCH, C_DDPM), (PLAIN_PROJECTION, C_DDPM), (EPC, PLAIN_PROJECTION))
DEFINITIONS = (
    "PSNR and SSIM are the paper's: per axial slice, cropped to the mask's box, in a window of -1000 to 2000 HU. "
    "MAE and MSE are over the mask, unclipped. Each is averaged over the test scans, and then given as mean ± SD over "
    "the seeds."
)


@dataclass(frozen=True)
class Tables:
    folder: StudyFolder
    design: Design
    cohort_names: Sequence[str]
    seeds: Sequence[int]

    def markdown(self) -> str:
        parts = [f"Seeds: {', '.join(map(str, self.seeds))}; {self.design.total_steps} steps per method. {DEFINITIONS}"]
        for cohort, name in enumerate(self.cohort_names):
            parts += [f"### Table 1, tested on `{name}`", self.comparison(cohort)]
        parts += ["### Ablations, with mixed-domain training", self.ablations()]
        parts += ["### Paired differences", self.differences()]
        return "\n\n".join(parts) + "\n"

    def comparison(self, cohort: int) -> str:
        regimes = {"Single-domain": SINGLE[cohort], "Mixed-domain": MIXED}
        arms = [("None", MIXED, CBCT), *((label, regimes[label], arm) for label in regimes for arm in COMPARED)]
        rows = [[label, arm, *self._cells(regime, arm, cohort, HEADING_AND_DECIMALS)] for label, regime, arm in arms]
        return _table(["Training", "Method", *(heading for heading, _ in HEADING_AND_DECIMALS.values())], rows)

    def ablations(self) -> str:
        scores, cohorts = ("psnr", "mae"), range(len(self.cohort_names))
        arms = [C_DDPM, EPC, *ABLATIONS, *map(sampled_in, self.design.other_sampling_steps)]
        rows = [[arm, *(cell for one in cohorts for cell in self._cells(MIXED, arm, one, scores))] for arm in arms]
        headings = [f"{HEADING_AND_DECIMALS[score][0]}, `{name}`" for name in self.cohort_names for score in scores]
        return _table(["Method", *headings], rows)

    def differences(self) -> str:
        rows = []
        for cohort, name in enumerate(self.cohort_names):
            pairs = [("Single", SINGLE[cohort], EPC, C_DDPM), *(("Mixed", MIXED, *pair) for pair in MIXED_PAIRS)]
            for label, regime, arm, control in pairs:
                psnr, mae = (self._difference_cells(regime, arm, control, cohort, score) for score in ("psnr", "mae"))
                rows.append([f"`{name}`", label, f"{arm} minus {control}", *psnr, *mae])
        return _table(["Tested on", "Training", "Pair", "PSNR (dB)", "95% interval", "MAE (HU)", "95% interval"], rows)

    def _by_seed(self, regime: str, arm: str, cohort: int, score: str) -> list[float]:
        return [result.mean(score) for result in self.folder.results(regime, arm, cohort, self.seeds)]

    def _cells(self, regime: str, arm: str, cohort: int, scores: Iterable[str]) -> list[str]:
        return [_spread(self._by_seed(regime, arm, cohort, one), HEADING_AND_DECIMALS[one][1]) for one in scores]

    def _difference_cells(self, regime: str, arm: str, control: str, cohort: int, score: str) -> list[str]:
        pairs = zip(*(self._by_seed(regime, one, cohort, score) for one in (arm, control)), strict=True)
        differences = [first - second for first, second in pairs]
        decimals, (low, high) = HEADING_AND_DECIMALS[score][1] + 1, confidence_interval(differences)
        interval = "" if math.isnan(low) else f"{low:+z.{decimals}f} to {high:+z.{decimals}f}"
        return [_spread(differences, decimals, sign="+"), interval]


def _spread(values: Sequence[float], decimals: int, sign: str = "") -> str:
    mean, sd = mean_and_sd(values)
    return f"{mean:{sign}z.{decimals}f}" + ("" if math.isnan(sd) else f" ± {sd:.{decimals}f}")


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))
