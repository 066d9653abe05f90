"""The networks of one model, and how they fit together."""

import torch
from torch import nn

from epcdiff.devices import mixed_precision
from epcdiff.model.architecture import Architecture
from epcdiff.model.autoencoder import WINDOW_TOP, Autoencoder
from epcdiff.model.card import ModelCard
from epcdiff.model.denoiser import Denoiser
from epcdiff.model.guided_decoder import GuidedDecoder
from epcdiff.model.layers import joined, padded_to
from epcdiff.model.refinement import CLUES, RefinementNetwork, physical_clues
from epcdiff.model.shading import OVERVIEW_MULTIPLES, SHADING_CHANNELS, Shading, ShadingNetwork, restrained
from epcdiff.model.uncertainty import ErrorEstimator

MIRRORED_AXES = (-3, -1)


class Model(nn.Module):
    """Remove shading, encode, denoise, decode. Images are attenuation relative to water."""

    def __init__(self, architecture: Architecture, card: ModelCard | None = None) -> None:
        super().__init__()
        self.architecture, self.card = architecture, card or ModelCard()
        widths, size = architecture.shading_widths, architecture.embedding_size
        self.shading = ShadingNetwork(widths, size) if widths else None
        self.refinement = RefinementNetwork(architecture.refinement_widths, size) if widths else None
        self.review = RefinementNetwork(architecture.review_widths, size, CLUES) if widths else None
        self.autoencoder = Autoencoder(architecture)
        self.denoiser = Denoiser(architecture, SHADING_CHANNELS)
        guides = 2 * architecture.latent_channels + SHADING_CHANNELS
        self.guided_decoder = GuidedDecoder(architecture, guides) if architecture.guided_decoder_width else None
        self.error_estimator = ErrorEstimator(architecture, SHADING_CHANNELS)

    @property
    def device(self) -> torch.device:
        return self.denoiser.schedule.device

    def shading_fields(self, overviews: torch.Tensor, mirrored_too: bool = False) -> torch.Tensor:
        """(batch, 2, z, y, x) from (batch, z, y, x), padded to `OVERVIEW_MULTIPLES`. Zero without a shading network.

        The networks are trained on mirror images alike, and their errors on the two partly cancel.
        """
        if self.shading is None or self.refinement is None or self.review is None:
            return overviews.new_zeros(len(overviews), SHADING_CHANNELS, *overviews.shape[1:])
        with mixed_precision(self.device):
            fields = self.refinement(overviews, self.shading(overviews))
            if mirrored_too:
                mirrored = overviews.flip(MIRRORED_AXES)
                fields = (fields + self.refinement(mirrored, self.shading(mirrored)).flip(MIRRORED_AXES)) / 2
            return self.review(overviews, fields, physical_clues(overviews, fields))

    def estimate_shading(self, overview: torch.Tensor, shape_zyx: tuple[int, ...]) -> Shading:
        padded, (depth, height, width) = padded_to(overview.to(self.device), OVERVIEW_MULTIPLES), overview.shape
        fields = self.shading_fields(padded[None], mirrored_too=True)[0, :, :depth, :height, :width]
        return Shading(restrained(fields, padded[:depth, :height, :width]), shape_zyx)

    def decode(
        self, latent: torch.Tensor, cbct_latent: torch.Tensor, context: torch.Tensor, cbct: torch.Tensor
    ) -> torch.Tensor:
        """`cbct` has one more slice than the others at each end."""
        if self.guided_decoder is None:
            return self.autoencoder.decode(latent) + (cbct[:, :, 1:-1] - WINDOW_TOP).clamp(min=0)
        correction = (latent - cbct_latent) / self.architecture.correction_sd
        return self.guided_decoder(cbct, joined(correction, cbct_latent, context))
