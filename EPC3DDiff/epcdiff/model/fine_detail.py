"""A scan with finer voxels than the model's has detail that the model never saw."""

import torch

from epcdiff.model.resampling import SLICES_AT_A_TIME
from epcdiff.tensors import blurred

NEIGHBOURHOOD_VOXELS = 2.0
LEAST_VARIANCE = 0.03**2
LARGEST_GAIN = 2.5


def detail_gain(cbct: torch.Tensor, sct: torch.Tensor) -> torch.Tensor:
    """How much the model raised the contrast around each voxel, and so how much finer detail there should be raised.

    It is the local slope of the sCT against the CBCT, but never below one: the model may not erase what it cannot see.
    """
    gain = torch.empty_like(cbct)
    for before, after, result in zip(*(volume.split(SLICES_AT_A_TIME) for volume in (cbct, sct, gain)), strict=True):
        moments = torch.stack([before, after, before * before, before * after])
        mean_before, mean_after, square, product = blurred(moments, [NEIGHBOURHOOD_VOXELS] * 2)
        variance = (square - mean_before**2).clamp_(min=0) + LEAST_VARIANCE
        torch.div(product - mean_before * mean_after + LEAST_VARIANCE, variance, out=result)
    return gain.clamp_(1, LARGEST_GAIN)
