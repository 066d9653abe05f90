"""Between a scan's own voxels and the model's. Every grid here spans the same extent as the one it came from."""

from collections.abc import Iterator, Sequence

import torch
from torch.nn import functional

from epcdiff.devices import CPU, full_precision
from epcdiff.tensors import interpolation_weights

Box = tuple[slice, ...]
SPACING_TOLERANCE = 1.3
SLICES_AT_A_TIME = 16


def part_of(volume: torch.Tensor, box: Box) -> torch.Tensor:
    z, y, x = box
    return volume[..., z, y, x]


def shape_at(
    shape_zyx: Sequence[int], spacing_zyx_mm: Sequence[float], wanted_zyx_mm: Sequence[float]
) -> tuple[int, ...]:
    """An axis whose spacing is near the wanted one is left alone: interpolation would cost more than it gains."""
    ratios = [have / want for have, want in zip(spacing_zyx_mm, wanted_zyx_mm, strict=True)]
    # Common fields, such as 250 mm in 4 mm voxels, round from a half; the nudge keeps float error from deciding them.
    return tuple(
        count if 1 / SPACING_TOLERANCE < ratio < SPACING_TOLERANCE else max(1, round(count * ratio + 0.01))
        for count, ratio in zip(shape_zyx, ratios, strict=True)
    )


def resized(volume: torch.Tensor, shape_zyx: Sequence[int]) -> torch.Tensor:
    """Linear interpolation of a (z, y, x) volume, which averages when it shrinks. It may return `volume`."""
    depth, height, width = shape_zyx
    if height * width < volume[0].numel():
        return _resized_along_z(_resized_in_plane(volume, (height, width)), depth)
    return _resized_in_plane(_resized_along_z(volume, depth), (height, width))


def slabs(depth: int) -> list[slice]:
    return [slice(first, first + SLICES_AT_A_TIME) for first in range(0, depth, SLICES_AT_A_TIME)]


def resized_slabs(volume: torch.Tensor, shape_zyx: Sequence[int]) -> Iterator[tuple[slice, torch.Tensor]]:
    """`resized`, a few slices at a time, for results too large to hold twice."""
    slices = _resized_along_z(volume, shape_zyx[0])
    for slab in slabs(len(slices)):
        yield slab, _resized_in_plane(slices[slab], tuple(shape_zyx[1:]))


def sampled_box(
    fields: torch.Tensor, shape_zyx: Sequence[int], box: Box | None = None, strides: Sequence[int] = (1, 1, 1)
) -> torch.Tensor:
    """Part of what coarse `fields` (..., z, y, x) would be if enlarged to `shape_zyx`, in cells of `strides` voxels."""
    axes = zip(fields.shape[-3:], shape_zyx, box or [slice(0, n) for n in shape_zyx], strides, strict=True)
    return sampled_at(fields, [knot_positions(*axis, device=fields.device) for axis in axes])


def knot_positions(knots: int, count: int, side: slice, stride: int, device: torch.device = CPU) -> torch.Tensor:
    """Where the cells in `side` of `count` voxels lie among `knots` that span the same length."""
    centres = torch.arange(side.start + stride / 2, side.stop + stride / 2, stride, device=device)
    return centres.mul_(knots / count).sub_(0.5).clamp_(0, knots - 1)


def sampled_at(fields: torch.Tensor, positions_zyx: Sequence[torch.Tensor]) -> torch.Tensor:
    """`fields` (..., z, y, x) on a grid of fractional indices, whose leading axes broadcast against theirs."""
    along_z, along_y, along_x = map(interpolation_weights, positions_zyx, fields.shape[-3:])
    with full_precision(fields.device):
        planes = (along_z @ fields.flatten(-2)).unflatten(-1, fields.shape[-2:])
        rows = along_y.unsqueeze(-3) @ planes
        return (rows.flatten(-3, -2) @ along_x.mT).unflatten(-2, rows.shape[-3:-1])


def _resized_in_plane(volume: torch.Tensor, shape_yx: tuple[int, ...]) -> torch.Tensor:
    if tuple(volume.shape[1:]) == shape_yx:
        return volume
    result = volume.new_empty(len(volume), *shape_yx)
    for source, target in zip(volume.split(SLICES_AT_A_TIME), result.split(SLICES_AT_A_TIME), strict=True):
        target.copy_(functional.interpolate(source[None], shape_yx, mode="bilinear", antialias=True)[0])
    return result


def _resized_along_z(volume: torch.Tensor, depth: int) -> torch.Tensor:
    if len(volume) == depth:
        return volume
    identity = torch.eye(len(volume))[None, None]
    weights = functional.interpolate(identity, (depth, len(volume)), mode="bilinear", antialias=True)[0, 0]
    return (weights @ volume.flatten(1)).view(depth, *volume.shape[1:])
