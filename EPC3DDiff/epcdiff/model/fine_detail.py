"""A scan with finer voxels than the model's has detail that the model never saw."""

import torch

from epcdiff.tensors import blurred

NEIGHBOURHOOD_VOXELS = 2.0
LEAST_VARIANCE = 0.03**2
LARGEST_GAIN = 2.5


def detail_gain(cbct: torch.Tensor, sct: torch.Tensor) -> torch.Tensor:
    """How much the model raised the contrast around each voxel, and so how much finer detail there should be raised.

    It is the local slope of the sCT against the CBCT, but never below one: the model may not erase what it cannot see.
    """
    moments = torch.stack([cbct, sct, cbct * cbct, cbct * sct])
    mean_before, mean_after, square, product = blurred(moments, [NEIGHBOURHOOD_VOXELS] * 2)
    variance = (square - mean_before**2).clamp_(min=0) + LEAST_VARIANCE
    return ((product - mean_before * mean_after + LEAST_VARIANCE) / variance).clamp_(1, LARGEST_GAIN)
