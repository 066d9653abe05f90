"""Further looks at the whole scan. With most shading gone, values are near HU, and what is left can be seen."""

from collections.abc import Sequence

import torch
from torch import nn

from epcdiff.devices import full_precision
from epcdiff.model.layers import initialised
from epcdiff.model.reprojection import FITS, unexplained
from epcdiff.model.resampling import sampled_box
from epcdiff.model.shading import SHARES, as_channels, corrected, halved, quantiles
from epcdiff.model.unet import UNet
from epcdiff.tensors import blurred

SMOOTH_FIELDS, VOXELS_PER_CELL = 4, 8
CLUES = FITS + 2
LARGEST_CLUE = 0.25
WILD = 4.0  # Smooth outputs average under 1 on simulated scans.


@torch.no_grad()
def physical_clues(scans: torch.Tensor, fields: torch.Tensor) -> Sequence[torch.Tensor]:
    """`CLUES` changes to `scans` under `fields` that may better them. One is to take their correction back."""
    with full_precision(scans.device):
        levelled = corrected(scans, fields)
        left = unexplained(scans, levelled).mul_(fields[:, :1].exp())
        clues = torch.cat([left, blurred(left.mean(dim=1, keepdim=True), [1.0] * 3), (scans - levelled)[:, None]], 1)
        return clues.div_(LARGEST_CLUE).tanh_().mul_(LARGEST_CLUE).unbind(1)


class RefinementNetwork(nn.Module):
    """Corrects contrast, bone and cavities separately, and streaks voxel by voxel. It learns where to follow clues."""

    def __init__(self, widths: Sequence[int], embedding_size: int, clues: int = 0) -> None:
        super().__init__()
        self.fine_stem = initialised(nn.Conv3d(4 + clues, widths[0], 2, stride=2))
        self.coarse_stem = initialised(nn.Conv3d(4, widths[0], 1), gain=0.4)
        outputs = SMOOTH_FIELDS + VOXELS_PER_CELL + clues
        self.unet = UNet(widths, outputs, 4 * len(SHARES), embedding_size, head_kernel=(1, 1, 1))

    def forward(self, scans: torch.Tensor, fields: torch.Tensor, clues: Sequence[torch.Tensor] = ()) -> torch.Tensor:
        """Better `fields` than those found for `scans` so far."""
        gain, offset = fields.unbind(1)
        with torch.no_grad(), full_precision(scans.device):
            levelled = corrected(scans, fields)
            bone, cavity = (levelled - 1.1).clamp(0, 2), (0.8 - levelled).clamp(0, 0.8)
            fine = [1.5 * (levelled - 1).clamp(max=2.5), torch.tanh(8 * (levelled - 1)), torch.tanh(8 * levelled) - 1]
            fine += [2 * bone, *(torch.asinh(25 * clue) for clue in clues)]
            coarse, summary = _surroundings(*map(halved, (scans, levelled, gain, offset)))
        features = self.fine_stem(as_channels(fine)) + self.coarse_stem(as_channels(coarse))
        del fine
        outputs = self.unet(features, summary)
        # With no norm, it can diverge on a scan unlike any in training, such as one without soft tissue.
        outputs = outputs.where(outputs[:, :SMOOTH_FIELDS].abs().mean((1, 2, 3, 4), keepdim=True) < WILD, 0)
        smooth, voxels, trusts = outputs.split([SMOOTH_FIELDS, VOXELS_PER_CELL, len(clues)], dim=1)
        contrast, shift, bone_gain, cavity_gain = sampled_box(0.1 * smooth, scans.shape[1:]).unbind(1)
        streaks = voxels.unflatten(1, (2, 2, 2)).permute(0, 4, 1, 5, 2, 6, 3).reshape(scans.shape)

        # Contrast turns about water, which it leaves where it is.
        offset = 1 + (offset - 1) * contrast.exp() + 0.3 * shift + 2 * (bone_gain * bone + cavity_gain * cavity)
        for trust, clue in zip(trusts.unbind(1), clues, strict=True):
            offset = offset.addcmul(sampled_box(trust, scans.shape[1:]), clue)
        return torch.stack([gain + contrast, offset + 0.02 * streaks], dim=1)


def _surroundings(
    scans: torch.Tensor, levelled: torch.Tensor, gain: torch.Tensor, offset: torch.Tensor
) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Maps, and a summary of each scan: its tissues, the haze around it, its cavities and the first correction."""
    solid, buried = levelled > 0.6, blurred(levelled.clamp(0, 1.2), [0, 2, 2])
    summary = [
        4 * (quantiles(levelled, solid).clamp(max=2.5) - 1),
        8 * quantiles(scans, (scans > 0) & (buried < 0.3)).clamp(max=0.5),
        2 * (quantiles(levelled, buried > 0.75).clamp(max=3) - 1),
        4 * quantiles(gain, solid),
    ]
    return [3 * gain, 4 * offset, torch.tanh(12 * scans) - 1, 3 * buried - 2], torch.cat(summary, dim=1)
