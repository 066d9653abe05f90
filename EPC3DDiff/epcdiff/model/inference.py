"""A whole scan through a model, on the model's grid."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from epcdiff.devices import CPU, mixed_precision, warn_of_gpu_failure
from epcdiff.errors import EpcdiffWarning
from epcdiff.model.architecture import Architecture
from epcdiff.model.diffusion import sample_ddim
from epcdiff.model.layers import padded_to
from epcdiff.model.network import Model
from epcdiff.model.resampling import SLICES_AT_A_TIME, resized, shape_at
from epcdiff.model.shading import OVERVIEW_MM, Shading
from epcdiff.model.tiles import Tiling, tiled
from epcdiff.progress import SILENT, Reporter

MOST_HALVINGS = 2


@dataclass(frozen=True)
class Sampling:
    steps: int
    seed: int = 0
    with_error: bool = False


def overview_of(attenuation: torch.Tensor, spacing_zyx_mm: Sequence[float]) -> torch.Tensor:
    return resized(attenuation, shape_at(attenuation.shape, spacing_zyx_mm, [OVERVIEW_MM] * 3))


def infer(
    model: Model, cbct: torch.Tensor, overview: torch.Tensor, sampling: Sampling, reporter: Reporter = SILENT
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The sCT and, if asked for, its expected absolute error, as (z, y, x) attenuation like `cbct`.

    A GPU that runs out of memory gets smaller tiles. One that still fails gives way to the CPU.
    """
    halvings = 0
    while model.device != CPU:
        try:
            return _infer(model, cbct, overview, sampling, reporter, halvings)
        except RuntimeError as error:
            if "out of memory" in str(error) and halvings < MOST_HALVINGS:
                halvings += 1
                warnings.warn("The GPU ran out of memory, so smaller tiles are used.", EpcdiffWarning, stacklevel=2)
            else:
                warn_of_gpu_failure(error)
                model.to(CPU)
    return _infer(model, cbct, overview, sampling, reporter, 0)


def tilings(architecture: Architecture) -> tuple[Tiling, Tiling]:
    """For the networks that work on pixels, and for the U-Net."""
    width = 384 // architecture.downsampling
    if architecture.norm_groups:
        # Group norm ties every voxel to its whole tile, so tiles are as deep as a training patch, and fade together.
        both = Tiling((24, width, width), (2, 8, 8), (6, 16, 16))
        return both, both
    return Tiling((24, width, width), (3, 6, 6)), Tiling((128, width, width), (16, 16, 16))


@torch.no_grad()
def _infer(
    model: Model, cbct: torch.Tensor, overview: torch.Tensor, sampling: Sampling, reporter: Reporter, halvings: int
) -> tuple[torch.Tensor, torch.Tensor | None]:
    factor, (depth, height, width) = model.architecture.downsampling, cbct.shape
    pixel_tiling, latent_tiling = (tiling.halved(halvings) for tiling in tilings(model.architecture))
    passes, done = 2 + sampling.steps + sampling.with_error, 0.0

    def advance(share: float) -> None:
        nonlocal done
        done += share
        reporter.progress("Synthesizing", done, passes)

    def run(network: Callable[..., torch.Tensor], tiling: Tiling, *inputs: torch.Tensor) -> torch.Tensor:
        return tiled(network, inputs, tiling, context.shape[2:], model.device, advance)

    def denoise(noisy: torch.Tensor, t: int) -> torch.Tensor:
        def on_tile(part: torch.Tensor, *conditions: torch.Tensor) -> torch.Tensor:
            return model.denoiser(part, torch.tensor([t], device=part.device), *conditions)

        return run(on_tile, latent_tiling, noisy, cbct_latent, context)

    with mixed_precision(model.device):
        advance(0)
        shading = _mirror_averaged_shading(model, overview, (depth, height, width))
        levelled = padded_to(_levelled(cbct, shading)[None, None], (1, factor, factor))
        context = shading.context(factor)[None]
        cbct_latent = run(model.autoencoder.encode, pixel_tiling, levelled)
        # Drawn on the CPU, so that a seed means the same on every device.
        noise = torch.randn(cbct_latent.shape, generator=torch.Generator().manual_seed(sampling.seed))
        latent = sample_ddim(denoise, cbct_latent, noise, model.denoiser.schedule.cpu(), sampling.steps)
        sct = run(model.decode, pixel_tiling, latent, cbct_latent, context, levelled).clamp_(min=0)
        error = run(model.error_estimator, pixel_tiling, sct, levelled, context) if sampling.with_error else None
    return sct[0, 0, :, :height, :width], None if error is None else error[0, 0, :, :height, :width]


def _mirror_averaged_shading(model: Model, overview: torch.Tensor, shape_zyx: tuple[int, ...]) -> Shading:
    """The network is trained on mirror images alike, and its errors on them partly cancel."""
    mirrors: list[list[int]] = [[], [-3], [-1], [-3, -1]]
    fields = [model.estimate_shading(overview.flip(axes), shape_zyx).fields.flip(axes) for axes in mirrors]
    return Shading(torch.stack(fields).mean(dim=0), shape_zyx)


def _levelled(cbct: torch.Tensor, shading: Shading) -> torch.Tensor:
    """A few slices at a time, since the enlarged fields are two more volumes."""
    levelled, (depth, height, width) = torch.empty_like(cbct), cbct.shape
    for first in range(0, depth, SLICES_AT_A_TIME):
        box = (slice(first, min(first + SLICES_AT_A_TIME, depth)), slice(0, height), slice(0, width))
        levelled[box] = shading.removed_from(cbct[box], box)
    return levelled
