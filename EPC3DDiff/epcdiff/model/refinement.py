"""The second look at the whole scan. With most shading gone, values are near HU, and what is left can be seen."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from epcdiff.devices import full_precision
from epcdiff.model.layers import initialised, padded_to
from epcdiff.model.resampling import sampled_box
from epcdiff.model.shading import SHARES, quantiles
from epcdiff.model.unet import UNet
from epcdiff.tensors import blurred

SMOOTH_FIELDS, VOXELS_PER_CELL = 4, 8


class RefinementNetwork(nn.Module):
    """Corrects contrast, bone and cavities separately, and streaks voxel by voxel."""

    def __init__(self, widths: Sequence[int], embedding_size: int) -> None:
        super().__init__()
        self.fine_stem = initialised(nn.Conv3d(4, widths[0], 2, stride=2))
        self.coarse_stem = initialised(nn.Conv3d(4, widths[0], 1), gain=0.4)
        outputs = SMOOTH_FIELDS + VOXELS_PER_CELL
        self.unet = UNet(widths, outputs, 4 * len(SHARES), embedding_size, head_kernel=(1, 1, 1))

    def forward(self, overview: torch.Tensor, fields: torch.Tensor) -> torch.Tensor:
        """Better `fields` than those that a `ShadingNetwork` found for `overview`."""
        depth, height, width = overview.shape
        volume = padded_to(overview, (2, 2, 2))
        gain, offset = functional.pad(fields, (0, width % 2, 0, height % 2, 0, depth % 2), mode="replicate")
        with torch.no_grad(), full_precision(overview.device):
            levelled = torch.addcmul(offset, gain.exp(), volume)
            bone, cavity = (levelled - 1.1).clamp(0, 2), (0.8 - levelled).clamp(0, 0.8)
            fine = [1.5 * (levelled - 1).clamp(max=2.5), torch.tanh(8 * (levelled - 1)), torch.tanh(8 * levelled) - 1]
            coarse, summary = _surroundings(*(one[::2, ::2, ::2] for one in (volume, levelled, gain, offset)))
        features = self.fine_stem(_as_channels([*fine, 2 * bone])) + self.coarse_stem(_as_channels(coarse))
        smooth, voxels = self.unet(features, summary[None])[0].split([SMOOTH_FIELDS, VOXELS_PER_CELL])
        contrast, shift, bone_gain, cavity_gain = sampled_box(0.1 * smooth, volume.shape)
        streaks = voxels.unflatten(0, (2, 2, 2)).permute(3, 0, 4, 1, 5, 2).reshape(volume.shape)

        # Contrast turns about water, which it leaves where it is.
        offset = 1 + (offset - 1) * contrast.exp() + 0.3 * shift + bone_gain * bone + 2 * cavity_gain * cavity
        return torch.stack([gain + contrast, offset + 0.02 * streaks])[:, :depth, :height, :width]


def _surroundings(
    scan: torch.Tensor, levelled: torch.Tensor, gain: torch.Tensor, offset: torch.Tensor
) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Maps, and a summary of the whole scan: its tissues, the haze around it, its cavities and the first correction."""
    solid, buried = levelled > 0.6, blurred(levelled.clamp(0, 1.2), [0, 2, 2])
    summary = [
        4 * (quantiles(levelled[solid]).clamp(max=2.5) - 1),
        8 * quantiles(scan[(scan > 0) & (buried < 0.3)]).clamp(max=0.5),
        2 * (quantiles(levelled[buried > 0.75]).clamp(max=3) - 1),
        4 * quantiles(gain[solid]),
    ]
    return [3 * gain, 4 * offset, torch.tanh(12 * scan) - 1, 3 * buried - 2], torch.cat(summary)


def _as_channels(maps: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack(maps, -1)[None].movedim(4, 1)
