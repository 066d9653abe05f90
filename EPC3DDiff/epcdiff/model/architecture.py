"""The settings that fix a model's networks, grid and sampler. They are stored in its file."""

from dataclasses import dataclass
from typing import Literal

WINDOW_HU = (-1000.0, 2000.0)


@dataclass(frozen=True)
class Architecture:
    """The defaults are the `fast` preset's."""

    spacing_zyx_mm: tuple[float, ...] = (2.0, 1.0, 1.0)
    downsampling: int = 4  # in plane; the latent keeps every slice
    latent_channels: int = 8
    autoencoder_width: int = 32
    unet_widths: tuple[int, ...] = (32, 64)
    embedding_size: int = 64
    norm_groups: int = 0  # without group norm, a voxel's result does not depend on the tile around it
    shading_widths: tuple[int, ...] = (48, 64, 80)  # empty for no shading network
    refinement_widths: tuple[int, ...] = (48, 96, 96)  # of the shading's second pass
    review_widths: tuple[int, ...] = (32, 48, 64)  # of its third, which checks the second against physics
    guided_decoder_width: int = 48  # 0 decodes the latent alone, with the autoencoder's decoder
    prediction: Literal["noise", "correction"] = "correction"
    schedule: Literal["linear", "cosine"] = "cosine"
    timesteps: int = 1000
    beta_range: tuple[float, ...] = (1e-4, 5e-3)  # of the linear schedule
    correction_sd: float = 0.15  # typical CT minus CBCT, in the latent's units; it centres the cosine schedule
    sampling_steps: int = 1
