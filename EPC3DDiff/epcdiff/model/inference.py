"""A whole scan through a model, on the model's grid."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from epcdiff.devices import CPU, mixed_precision, warn_of_gpu_failure
from epcdiff.errors import EpcdiffWarning
from epcdiff.model.architecture import Architecture
from epcdiff.model.diffusion import sample_ddim
from epcdiff.model.layers import extended_along_z, padded_to
from epcdiff.model.network import Model
from epcdiff.model.resampling import Box, part_of, resized, shape_at
from epcdiff.model.shading import OVERVIEW_MM
from epcdiff.model.tiles import Tiling, in_pixels, tiled
from epcdiff.progress import SILENT, Reporter

MOST_HALVINGS = 2


class Volume(Protocol):
    """Attenuation (z, y, x) that is read a box at a time. A tensor is one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, box: Box, /) -> torch.Tensor: ...


@dataclass(frozen=True)
class Sampling:
    steps: int
    seed: int = 0
    with_error: bool = False


class Tilings(NamedTuple):
    pixels: Tiling  # for the encoder and the error estimator
    unet: Tiling
    decoder: Tiling


def overview_of(attenuation: torch.Tensor, spacing_zyx_mm: Sequence[float]) -> torch.Tensor:
    return resized(attenuation, shape_at(attenuation.shape, spacing_zyx_mm, [OVERVIEW_MM] * 3))


def infer(
    model: Model, cbct: Volume, overview: torch.Tensor, sampling: Sampling, reporter: Reporter = SILENT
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


def tilings(architecture: Architecture) -> Tilings:
    if architecture.norm_groups:
        # Group norm ties every voxel to its whole tile, so tiles are as deep as a training patch, and fade together.
        width = 384 // architecture.downsampling
        return Tilings(*[Tiling((24, width, width), (2, 8, 8), (6, 16, 16))] * 3)
    width = 288 // architecture.downsampling
    pixels = Tiling((24, width, width), (3, 6, 6))
    slabs = Tiling((4, width, width), (0, 6, 6))
    return Tilings(
        pixels, Tiling((96, width, width), (16, 16, 16)), slabs if architecture.guided_decoder_width else pixels
    )


@torch.no_grad()
def _infer(
    model: Model, cbct: Volume, overview: torch.Tensor, sampling: Sampling, reporter: Reporter, halvings: int
) -> tuple[torch.Tensor, torch.Tensor | None]:
    passes = _Passes(model, cbct, overview, sampling, reporter, halvings)
    _, height, width = cbct.shape
    with mixed_precision(model.device):
        sct = passes.sct()
        error = passes.error(sct) if sampling.with_error else None
    return sct[0, 0, :, :height, :width], None if error is None else error[0, 0, :, :height, :width]


class _Passes:
    """Each network in turn, over all tiles. A tile has its shading removed as it is read, which saves a volume."""

    def __init__(
        self, model: Model, cbct: Volume, overview: torch.Tensor, sampling: Sampling, reporter: Reporter, halvings: int
    ) -> None:
        self._model, self._cbct, self._sampling, self._reporter = model, cbct, sampling, reporter
        self._tilings = Tilings(*(tiling.halved(halvings) for tiling in tilings(model.architecture)))
        self._factor, self._done = model.architecture.downsampling, 0.0
        self._advance(0)
        self._shading = model.estimate_shading(overview, tuple(cbct.shape))

    def sct(self) -> torch.Tensor:
        model = self._model
        cbct_latent = self._run(lambda box: model.autoencoder.encode(self._levelled(box)), self._tilings.pixels)

        def denoise(noisy: torch.Tensor, t: int) -> torch.Tensor:
            timestep = torch.tensor([t], device=model.device)
            return self._run(
                lambda box: model.denoiser(self._part(noisy, box), timestep, *conditions(box)), self._tilings.unet
            )

        def conditions(box: Box) -> tuple[torch.Tensor, torch.Tensor]:
            return self._part(cbct_latent, box), self._context(box)

        def decode(box: Box) -> torch.Tensor:
            return model.decode(self._part(latent, box), *conditions(box), self._levelled_with_neighbours(box))

        # Noise is drawn on the CPU, so that a seed means the same on every device.
        generator, schedule = torch.Generator().manual_seed(self._sampling.seed), model.denoiser.schedule.cpu()
        latent = sample_ddim(
            denoise, cbct_latent, torch.randn(cbct_latent.shape, generator=generator), schedule, self._sampling.steps
        )
        return self._run(decode, self._tilings.decoder).clamp_(min=0)

    def error(self, sct: torch.Tensor) -> torch.Tensor:
        def estimate(box: Box) -> torch.Tensor:
            part = self._part(sct, in_pixels(box, self._factor))
            return self._model.error_estimator(part, self._levelled(box), self._context(box))

        return self._run(estimate, self._tilings.pixels)

    def _run(self, network: Callable[[Box], torch.Tensor], tiling: Tiling) -> torch.Tensor:
        depth, *in_plane = self._cbct.shape
        return tiled(network, tiling, (depth, *(-(-count // self._factor) for count in in_plane)), self._advance)

    def _advance(self, share: float) -> None:
        self._done += share
        self._reporter.progress("Synthesizing", self._done, 2 + self._sampling.steps + self._sampling.with_error)

    def _part(self, volume: torch.Tensor, box: Box) -> torch.Tensor:
        return part_of(volume, box).to(self._model.device)

    def _context(self, box: Box) -> torch.Tensor:
        return self._shading.context(self._factor, in_pixels(box, self._factor))[None]

    def _levelled(self, box: Box) -> torch.Tensor:
        sides = zip(in_pixels(box, self._factor), self._cbct.shape, strict=True)
        inside = tuple(slice(side.start, min(side.stop, count)) for side, count in sides)
        levelled = self._shading.removed_from(self._cbct[inside].to(self._model.device), inside)
        return padded_to(levelled[None, None], (1, self._factor, self._factor))

    def _levelled_with_neighbours(self, box: Box) -> torch.Tensor:
        first, stop = box[0].start, box[0].stop
        levelled = self._levelled((slice(max(first - 1, 0), stop + 1), *box[1:]))
        return extended_along_z(levelled, below=first == 0, above=stop == self._cbct.shape[0])
