"""Scatter and hardening depend on the whole patient, so one network sees the whole scan, in coarse voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from epcdiff.devices import full_precision
from epcdiff.model.layers import initialised, joined
from epcdiff.model.resampling import Box, sampled_box
from epcdiff.model.unet import UNet
from epcdiff.tensors import blurred, sent

OVERVIEW_MM = 4.0
OVERVIEW_MULTIPLES = (8, 8, 8)  # Scans that are padded to the same shape share a batch.
SHADING_CHANNELS = 2
CONTEXT_SCALE = 4.0
SLIGHT_SHIFT = 0.02  # 20 HU
CELL_MM = 2 * OVERVIEW_MM
SHARES = (0.002, 0.006, 0.015, 0.04, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.985, 0.996)


def corrected(attenuation: torch.Tensor, fields: torch.Tensor) -> torch.Tensor:
    """(..., z, y, x) under a log gain and an offset, (..., 2, z, y, x)."""
    gain, offset = fields.unbind(-4)
    return torch.addcmul(offset, gain.exp(), attenuation)


def restrained(fields: torch.Tensor, overview: torch.Tensor) -> torch.Tensor:
    """`fields`, less half of each slight change to a calibrated scan, where it is as likely wrong as right."""
    change = corrected(overview, fields) - overview
    typical = quantiles(change.abs()[None], overview[None] > 0.5)[0, SHARES.index(0.5)]
    calibrated = ((SLIGHT_SHIFT - typical) / (0.4 * SLIGHT_SHIFT)).clamp(0, 1)
    return torch.stack([fields[0], fields[1] - calibrated * (change / 2).clamp(-SLIGHT_SHIFT, SLIGHT_SHIFT)])


@dataclass(frozen=True)
class Shading:
    """A smooth log gain and offset, (2, z, y, x), that span a volume of `shape_zyx` voxels."""

    fields: torch.Tensor
    shape_zyx: tuple[int, ...]

    def removed_from(self, attenuation: torch.Tensor, box: Box | None = None) -> torch.Tensor:
        """`attenuation` is the whole volume, or the part of it in `box`."""
        return corrected(attenuation, sampled_box(self.fields, self.shape_zyx, box))

    def context(self, downsampling: int, box: Box | None = None) -> torch.Tensor:
        """The fields on the latent's grid. They tell the later networks how poor the scan was."""
        return CONTEXT_SCALE * sampled_box(self.fields, self.shape_zyx, box, (1, downsampling, downsampling))


class ShadingNetwork(nn.Module):
    """Starts from the soft-tissue level, and learns how far to trust it, what it misses, and the lost contrast."""

    def __init__(self, widths: Sequence[int], embedding_size: int) -> None:
        super().__init__()
        self.fine_stem = initialised(nn.Conv3d(4, 32, 2, stride=2))
        self.coarse_stem = initialised(nn.Conv3d(40, widths[0], 2, stride=2))
        self.unet = UNet(widths, 4, 4 * len(SHARES), embedding_size)

    def forward(self, scans: torch.Tensor) -> torch.Tensor:
        """The fields of each scan's `Shading`, from attenuation (batch, z, y, x) in voxels of `OVERVIEW_MM`."""
        sample = halved(scans)
        solid = sample > 0.3
        values = quantiles(sample, solid)
        with full_precision(scans.device):
            level = _tissue_level(sample, values[:, SHARES.index(0.5), None, None, None].clamp(min=0.3))
            buried = [blurred((sample / level).clamp(max=2), [0, *[mm / CELL_MM] * 2]) for mm in (15, 45)]
        relative = (scans / sampled_box(level, scans.shape[1:]) - 1).clamp(max=3)
        dimming = -level.log()

        # Air cavities and the air outside show how much scatter there is; the brightest bone hints at it.
        summary = [
            4 * (values.clamp(max=2.5) - 1),
            8 * quantiles(sample, (sample > 0) & (buried[0] < 0.3)).clamp(max=0.5),
            2 * quantiles(halved(relative), buried[0] > 0.7),
            6 * quantiles(dimming, solid),
        ]
        fine = [2 * relative, torch.tanh(8 * relative), torch.tanh(15 * scans), torch.tanh(8 * (scans - 1))]
        coarse = [4 * dimming, torch.tanh(15 * dimming), *(3 * (one - 0.5) for one in buried), *_thicknesses(sample)]
        features = self.fine_stem(as_channels(fine)).relu()
        features = self.coarse_stem(joined(features, as_channels(coarse).to(features.dtype)))
        outputs = sampled_box(self.unet(features, torch.cat(summary, dim=1)), sample.shape[1:])
        trust, coupling, contrast, shift = outputs.unbind(1)

        # Contrast turns about the tissue level, so that it can be learnt without disturbing that level.
        levelling, contrast = (0.8 + trust) * dimming, (0.4 + coupling) * dimming + 0.6 * contrast
        offset = level * levelling.exp() * (1 - contrast.exp()) + 0.1 * shift
        return sampled_box(torch.stack([levelling + contrast, offset], dim=1), scans.shape[1:])


def _tissue_level(sample: torch.Tensor, median: torch.Tensor) -> torch.Tensor:
    """A smooth surface through the commonest value nearby, tightened in steps so that it leaves out air and bone."""
    level = median
    for smoothing_mm, tolerance in ((40, 0.45), (28, 0.3), (20, 0.22), (14, 0.16), (12, 0.12)):
        deviation = sample / level - 1
        weights = torch.exp(-0.5 * (deviation / tolerance).clamp(-6, 6) ** 2) * (deviation > -0.75)
        total, count = blurred(torch.stack([weights * deviation, weights]), [smoothing_mm / CELL_MM] * 3)
        level = level * (1 + total / (count + 0.02))
    return level.clamp(min=0.2)


def _thicknesses(sample: torch.Tensor) -> list[torch.Tensor]:
    """How much tissue lies along the row and the column of each voxel, and in its slice; and whether it is blank."""
    tissue = sample.clamp(max=2)
    along_y, along_x = (tissue.sum(axis, keepdim=True) * (CELL_MM / 100) - 1 for axis in (-2, -1))
    in_slice = tissue.sum((-2, -1), keepdim=True).sqrt() * (CELL_MM / 50) - 3
    return [*(one.expand_as(sample) for one in (along_y, along_x, in_slice)), (sample == 0).float()]


def halved(volumes: torch.Tensor) -> torch.Tensor:
    return volumes[..., ::2, ::2, ::2]


def as_channels(maps: Sequence[torch.Tensor]) -> torch.Tensor:
    return joined(*(one[:, None] for one in maps))


def quantiles(values: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """(batch, `SHARES`) of each volume's `chosen` voxels, and zero where there are none."""
    ordered = values.where(chosen, torch.inf).flatten(1).sort().values
    counts = chosen.flatten(1).sum(dim=1, keepdim=True)
    return ordered.gather(1, (sent(torch.tensor(SHARES), values.device) * counts).long()).where(counts > 0, 0)
