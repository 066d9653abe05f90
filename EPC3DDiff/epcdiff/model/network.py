"""The networks of one model, and how they fit together."""

import torch
from torch import nn

from epcdiff.devices import mixed_precision
from epcdiff.model.architecture import Architecture
from epcdiff.model.autoencoder import WINDOW_TOP, Autoencoder
from epcdiff.model.card import ModelCard
from epcdiff.model.denoiser import Denoiser
from epcdiff.model.guided_decoder import GuidedDecoder
from epcdiff.model.layers import joined
from epcdiff.model.refinement import RefinementNetwork
from epcdiff.model.shading import SHADING_CHANNELS, Shading, ShadingNetwork
from epcdiff.model.uncertainty import ErrorEstimator


class Model(nn.Module):
    """Remove shading, encode, denoise, decode. Images are attenuation relative to water."""

    def __init__(self, architecture: Architecture, card: ModelCard | None = None) -> None:
        super().__init__()
        self.architecture, self.card = architecture, card or ModelCard()
        widths, size = architecture.shading_widths, architecture.embedding_size
        self.shading = ShadingNetwork(widths, size) if widths else None
        self.refinement = RefinementNetwork(architecture.refinement_widths, size) if widths else None
        self.autoencoder = Autoencoder(architecture)
        self.denoiser = Denoiser(architecture, SHADING_CHANNELS)
        guides = 2 * architecture.latent_channels + SHADING_CHANNELS
        self.guided_decoder = GuidedDecoder(architecture, guides) if architecture.guided_decoder_width else None
        self.error_estimator = ErrorEstimator(architecture, SHADING_CHANNELS)

    @property
    def device(self) -> torch.device:
        return self.denoiser.schedule.device

    def estimate_shading(self, overview: torch.Tensor, shape_zyx: tuple[int, ...]) -> Shading:
        """On the CPU. A model without a shading network finds none."""
        if self.shading is None or self.refinement is None:
            return Shading(torch.zeros(SHADING_CHANNELS, 1, 1, 1), shape_zyx)
        overview = overview.to(self.device)
        with mixed_precision(self.device):
            return Shading(self.refinement(overview, self.shading(overview)).cpu(), shape_zyx)

    def decode(
        self, latent: torch.Tensor, cbct_latent: torch.Tensor, context: torch.Tensor, cbct: torch.Tensor
    ) -> torch.Tensor:
        if self.guided_decoder is None:
            return self.autoencoder.decode(latent) + (cbct - WINDOW_TOP).clamp(min=0)
        correction = (latent - cbct_latent) / self.architecture.correction_sd
        return self.guided_decoder(cbct, joined(correction, cbct_latent, context))
