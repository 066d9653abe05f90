"""Checks a corrected scan against X-ray physics. Images are (batch, z, y, x), in voxels of `OVERVIEW_MM`.

Scatter and hardening act on whole rays, which convolutions cannot follow. So the corrected scan is projected, the
artefacts that it would cause are reconstructed, and their best mix is taken from the difference between the two scans.
Were the correction right, little would be left. No scanner's geometry is needed, since each slice is projected alone.
"""

import torch

from epcdiff.model.shading import OVERVIEW_MM
from epcdiff.physics.detector import WATER_PER_MM
from epcdiff.physics.fdk import FDK
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import TorchProjector
from epcdiff.tensors import blurred

FITS = 3
RIDGE = 3e-5
OUTLIER = 0.02  # 20 HU


def unexplained(scans: torch.Tensor, levelled: torch.Tensor) -> torch.Tensor:
    """(batch, `FITS`, z, y, x): what physics leaves of `scans` minus `levelled`.

    The mix is fitted to the body slice by slice, then to the body at large, then to soft tissue, which is best known.
    The first and last also allow for smooth shading, as from what lies outside the field.
    """
    measured = (scans > 0).float()
    levelled = levelled.clamp(0, 6) * measured
    y, x = (torch.linspace(-1, 1, count, device=scans.device) for count in scans.shape[2:])
    tilts = [y[:, None], x, y[:, None] ** 2, x**2]
    patterns = [*(levelled * tilt for tilt in tilts), *_artefacts(levelled), levelled, measured]
    every = torch.stack(patterns, dim=2).flatten(3)
    del patterns
    inside = blurred(measured, [0.6, 1, 1]) > 0.9
    body = (blurred((levelled > 0.5).float(), [0, 2, 2]) > 0.45) & inside
    soft = (blurred((levelled - 1).abs(), [0.6, 0.7, 0.7]) < 0.12) & inside
    fits = [(every, body.float(), 0.7), (every[:, :, len(tilts) :], body.float(), 8), (every, soft + 0.02 * body, 3)]
    return torch.stack([_residual(scans - levelled, *fit) * measured for fit in fits], dim=1)


def _artefacts(attenuation: torch.Tensor) -> torch.Tensor:
    """(kind, batch, z, y, x): those of blur, of hardening in water and in bone, and of three kinds of scatter."""
    size, shape = max(attenuation.shape[2:]), attenuation.shape
    # With an odd number of views, no ray is opposite another.
    scan = ScanGeometry("fan", size + 10, 1.5 * OVERVIEW_MM, views_per_turn=2 * int(0.8 * size) + 1)

    def end_to_end(kinds: int) -> Grid:
        return Grid((kinds * shape[0] * shape[1], *shape[2:]), (OVERVIEW_MM,) * 3)

    tissues = torch.cat([attenuation, (attenuation - 1.1).clamp(min=0)]).flatten(0, 1)
    paths = TorchProjector(scan, end_to_end(2), attenuation.device)(tissues).unflatten(1, (2, *shape[:2]))
    whole, bone = (WATER_PER_MM * paths).unbind(1)
    sources, starvation = whole * torch.exp(-whole), whole.clamp(max=6).exp()
    narrow, wide = (starvation * blurred(sources, [mm / OVERVIEW_MM] * 2) for mm in (32, 100))
    errors = [whole, whole**2 / 5, 3 * bone, *(torch.log1p(ratio) for ratio in (narrow / 12, wide / 12, wide / 2))]
    reconstruct = FDK(scan, end_to_end(len(errors)), attenuation.device)
    return reconstruct(torch.stack(errors, dim=1).flatten(1, 3) / WATER_PER_MM).view(-1, *shape)


def _residual(values: torch.Tensor, patterns: torch.Tensor, weights: torch.Tensor, slices: float) -> torch.Tensor:
    """Of a robust least-squares fit of `patterns` (batch, z, pattern, pixel), shared by `slices` or so."""
    target = values.flatten(2)[:, :, None]
    sample, weights = torch.cat([patterns[..., ::3], target[..., ::3]], dim=2), weights.flatten(2)[:, :, None, ::3]

    def mix(trust: torch.Tensor) -> torch.Tensor:
        moments = (sample * trust) @ sample.mT / sample.shape[-1]
        moments = blurred(moments, [slices, 0, 0]) + 0.1 * moments.mean(dim=1, keepdim=True)
        ridge = RIDGE * (moments[..., -2:-1, -2:-1] + 1e-3) * torch.eye(patterns.shape[2], device=values.device)
        return torch.linalg.solve_ex(moments[..., :-1, :-1] + ridge, moments[..., :-1, -1:]).result.mT

    missed = sample[:, :, -1:] - mix(weights) @ sample[:, :, :-1]
    return (target - mix(weights * (1 + (missed / OUTLIER) ** 2).rsqrt()) @ patterns).view(values.shape)
