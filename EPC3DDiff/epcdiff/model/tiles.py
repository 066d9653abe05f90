"""Run a network over a volume of any size in bounded memory, without seams."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from epcdiff.model.resampling import Box, part_of

ALIGNMENT = 2


@dataclass(frozen=True)
class Tiling:
    """In latent voxels. Each tile is computed with a `halo` that is thrown away, and cross-fades over `blend`."""

    size_zyx: tuple[int, ...]
    halo_zyx: tuple[int, ...]
    blend_zyx: tuple[int, ...] = (0, 0, 0)

    def halved(self, times: int) -> "Tiling":
        return replace(self, size_zyx=tuple(max(size >> times, 4) for size in self.size_zyx))


def tiled(
    network: Callable[[Box], torch.Tensor],
    tiling: Tiling,
    latent_shape_zyx: Sequence[int],
    advance: Callable[[float], None],
) -> torch.Tensor:
    """On the CPU, the whole of what `network` gives for a box of the latent's grid: (1, channel, z, y, x).

    That may be on the latent's grid or the image's. `advance` is told the share of the work that each tile was.
    """
    axes = zip(latent_shape_zyx, tiling.size_zyx, tiling.halo_zyx, tiling.blend_zyx, strict=True)
    tiles = list(itertools.product(*(_spans(*axis) for axis in axes)))
    result = None
    for tile in tiles:
        output = network(tuple(slice(span.read.start, span.read.stop) for span in tile)).float().cpu()
        advance(1 / len(tiles))
        if len(tiles) == 1:
            return output
        factor = output.shape[4] // len(tile[2].read)
        if result is None:
            depth, height, width = latent_shape_zyx
            result = output.new_zeros(*output.shape[:2], depth, height * factor, width * factor)
        inside = [range(span.kept.start - span.read.start, span.kept.stop - span.read.start) for span in tile]
        kept = part_of(output, in_pixels(inside, factor))
        if any(tiling.blend_zyx):
            z, y, x = (span.weights(scale) for span, scale in zip(tile, (1, factor, factor), strict=True))
            kept = kept * (z[:, None, None] * y[:, None] * x)
        part_of(result, in_pixels([span.kept for span in tile], factor)).add_(kept)
    assert result is not None
    return result


def in_pixels(box: Sequence[slice | range], factor: int) -> Box:
    """The image's voxels under a box of the latent's."""
    return tuple(slice(side.start * by, side.stop * by) for side, by in zip(box, (1, factor, factor), strict=True))


@dataclass(frozen=True)
class _Span:
    read: range
    kept: range
    fade_in: int
    fade_out: int

    def weights(self, scale: int) -> torch.Tensor:
        position = (torch.arange(len(self.kept) * scale) + 0.5) / scale
        return torch.minimum(position / self.fade_in, position.flip(0) / self.fade_out).clamp(max=1)


def _spans(length: int, size: int, halo: int, blend: int) -> list[_Span]:
    """Tiles start on even voxels, so that a network's first halving sees the same pairs in every tile."""
    count = math.ceil(length / size)
    step = ALIGNMENT * math.ceil(length / count / ALIGNMENT)
    blend = min(blend, step)
    spans = []
    for start in range(0, max(length - blend, 1), step):
        stop = min(start + step + blend, length)
        read = range(max(start - halo, 0), min(stop + halo, length))
        spans.append(_Span(read, range(start, stop), blend if start else 0, blend if stop < length else 0))
    return spans
