"""A figure's spread over seeds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats


def mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    """The sample SD, which is NaN for one seed."""
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else math.nan


def confidence_interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval of the mean. With three seeds it reaches 2.5 SD each way."""
    mean, sd = mean_and_sd(values)
    reach = float(stats.t.ppf(0.975, len(values) - 1)) * sd / math.sqrt(len(values))
    return mean - reach, mean + reach
