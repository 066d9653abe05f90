"""Scatter and hardening depend on the whole patient, so one network sees the whole scan, in coarse voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from epcdiff.devices import full_precision
from epcdiff.model.layers import initialised, joined, padded_to
from epcdiff.model.resampling import Box, sampled_box
from epcdiff.model.unet import UNet
from epcdiff.tensors import blurred

OVERVIEW_MM = 4.0
SHADING_CHANNELS = 2
CELL_MM = 2 * OVERVIEW_MM
SHARES = (0.002, 0.006, 0.015, 0.04, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.985, 0.996)


@dataclass(frozen=True)
class Shading:
    """A smooth log gain and offset, (2, z, y, x), that span a volume of `shape_zyx` voxels."""

    fields: torch.Tensor
    shape_zyx: tuple[int, ...]

    def removed_from(self, attenuation: torch.Tensor, box: Box | None = None) -> torch.Tensor:
        """`attenuation` is the whole volume, or the part of it in `box`."""
        gain, offset = sampled_box(torch.stack([self.fields[0].exp(), self.fields[1]]), self.shape_zyx, box)
        return torch.addcmul(offset, gain, attenuation)

    def context(self, downsampling: int, box: Box | None = None) -> torch.Tensor:
        """The fields on the latent's grid. They tell the later networks how poor the scan was."""
        return 4 * sampled_box(self.fields, self.shape_zyx, box, (1, downsampling, downsampling))


class ShadingNetwork(nn.Module):
    """Starts from the soft-tissue level, and learns how far to trust it, what it misses, and the lost contrast."""

    def __init__(self, widths: Sequence[int], embedding_size: int) -> None:
        super().__init__()
        self.fine_stem = initialised(nn.Conv3d(4, 28, 2, stride=2))
        self.coarse_stem = initialised(nn.Conv3d(32, widths[0], 2, stride=2))
        self.unet = UNet(widths, 4, 4 * len(SHARES), embedding_size)

    def forward(self, overview: torch.Tensor) -> torch.Tensor:
        """The fields of a `Shading`, from attenuation (z, y, x) in voxels of `OVERVIEW_MM`."""
        volume = padded_to(overview, (4, 4, 4))
        sample = volume[::2, ::2, ::2]
        solid = sample > 0.3
        with full_precision(overview.device):
            level = _tissue_level(sample, sample[solid].median() if solid.any() else sample.new_ones(()))
            buried = [blurred((sample / level).clamp(max=2), [0, *[mm / CELL_MM] * 2]) for mm in (15, 45)]
        relative = (volume / sampled_box(level, volume.shape) - 1).clamp(max=3)
        dimming = -level.log()

        # Air cavities and the air outside show how much scatter there is; the brightest bone hints at it.
        summary = [
            4 * (quantiles(sample[solid]).clamp(max=2.5) - 1),
            8 * quantiles(sample[(sample > 0) & (buried[0] < 0.3)]).clamp(max=0.5),
            2 * quantiles(relative[::2, ::2, ::2][buried[0] > 0.7]),
            6 * quantiles(dimming[solid]),
        ]
        fine = [2 * relative, torch.tanh(8 * relative), torch.tanh(15 * volume), torch.tanh(8 * (volume - 1))]
        coarse = [4 * dimming, torch.tanh(15 * dimming), *(3 * (one - 0.5) for one in buried)]
        features = self.fine_stem(torch.stack(fine, -1)[None].movedim(4, 1)).relu()
        features = self.coarse_stem(joined(features, torch.stack(coarse)[None].to(features.dtype)))
        trust, coupling, contrast, shift = sampled_box(self.unet(features, torch.cat(summary)[None])[0], sample.shape)

        # Contrast turns about the tissue level, so that it can be learnt without disturbing that level.
        levelling, contrast = (0.8 + trust) * dimming, (0.4 + coupling) * dimming + 0.6 * contrast
        offset = level * levelling.exp() * (1 - contrast.exp()) + 0.1 * shift
        # Back at the overview's size, so that the padding can be cut off again.
        depth, height, width = overview.shape
        return sampled_box(torch.stack([levelling + contrast, offset]), volume.shape)[:, :depth, :height, :width]


def _tissue_level(sample: torch.Tensor, median: torch.Tensor) -> torch.Tensor:
    """A smooth surface through the commonest value nearby, tightened in steps so that it leaves out air and bone."""
    level = median.expand_as(sample)
    for smoothing_mm, tolerance in ((40, 0.45), (28, 0.3), (20, 0.22), (14, 0.16), (12, 0.12)):
        deviation = sample / level - 1
        weights = torch.exp(-0.5 * (deviation / tolerance).clamp(-6, 6) ** 2) * (deviation > -0.75)
        total, count = blurred(torch.stack([weights * deviation, weights]), [smoothing_mm / CELL_MM] * 3)
        level = level * (1 + total / (count + 0.02))
    return level.clamp(min=0.2)


def quantiles(values: torch.Tensor) -> torch.Tensor:
    if not len(values):
        return values.new_zeros(len(SHARES))
    return values.sort().values[[int(share * len(values)) for share in SHARES]]
