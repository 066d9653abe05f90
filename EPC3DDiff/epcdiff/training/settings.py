"""Everything that shapes a training run, and the two presets. Importing this needs no torch."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from epcdiff.errors import InputError
from epcdiff.model.architecture import Architecture

STAGES = ("shading", "autoencoder", "diffusion", "uncertainty")
CHOICES = {"beam": ("fan", "cone", "helical"), "projector": ("torch", "astra"), "optimiser": ("muon", "adam")}
_POSITIVE = ("epochs", "batch_size", "patches_per_case", "learning_rate", "equivariance_interval", "rotations", "views")


@dataclass(frozen=True)
class Settings:
    """The defaults are the `fast` preset's."""

    preset: str = "fast"
    epochs: int = 2000  # of the diffusion stage; an epoch draws once from each training case, on average
    minutes: float | None = None  # for all stages together, in place of epochs
    stage_lengths: dict[str, float] = field(  # relative to the diffusion stage
        default_factory=lambda: {"shading": 0.6, "autoencoder": 0.1, "diffusion": 1.0, "uncertainty": 0.1}
    )
    batch_size: int = 2  # cases per step and process
    patches_per_case: int = 2
    patch_shapes_zyx: tuple[tuple[int, ...], ...] = ((12, 80, 80), (18, 64, 64))
    optimiser: str = "muon"
    learning_rate: float = 2e-3
    anneal: bool = True  # warm up, then fall to zero
    vary_scanner: bool = False  # rescale each scan's artefacts and add shading, for a model of no scanner in particular
    l1_weight: float = 1.0
    huber_weight: float = 0.0  # restores small dense or hollow things, but needs pairs that match to the voxel
    bias_weight: float = 0.15  # of the mean error in bone and in soft tissue
    edge_weight: float = 0.1
    laplacian_weight: float = 0.03
    contrast_weight: float = 0.15  # of the squared share of faint structure that is lost or exaggerated
    equivariance_weight: float = 0.1  # as a share of the other terms
    equivariance_interval: int = 10  # in epochs
    rotations: int = 2
    max_rotation_degrees: float = 30.0
    beam: str = "fan"
    views: int = 32
    pitch: float = 1.0  # of a helix: table feed per turn over the beam's width
    source_to_axis_mm: float = 600.0
    source_to_detector_mm: float = 1050.0
    projector: str = "torch"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in CHOICES and value not in CHOICES[name]:
                raise InputError(f"The {name} is {value!r}; use one of {', '.join(CHOICES[name])}.")
            if isinstance(value, int | float) and not (math.isfinite(value) and value >= 0):
                raise InputError(f"The setting {name} is {value}; it must be a number of zero or more.")
            if name in (*_POSITIVE, "minutes", "pitch") and value == 0:
                raise InputError(f"The setting {name} must be more than zero.")


PRESETS = {
    "fast": (Architecture(), Settings()),
    "paper": (
        Architecture(
            downsampling=2,
            latent_channels=4,
            unet_widths=(64, 128, 256, 512),
            embedding_size=256,
            norm_groups=8,
            shading_widths=(),
            guided_decoder_width=0,
            prediction="noise",
            schedule="linear",
            sampling_steps=100,
        ),
        Settings(
            preset="paper",
            epochs=2500,
            stage_lengths={"autoencoder": 1.0, "diffusion": 1.0, "uncertainty": 0.02},
            patches_per_case=1,
            patch_shapes_zyx=((32, 256, 256),),
            optimiser="adam",
            learning_rate=1e-5,
            anneal=False,
            l1_weight=0.6,
            edge_weight=0.2,
            laplacian_weight=0.2,
            bias_weight=0.0,
            contrast_weight=0.0,
        ),
    ),
}


def preset_of(architecture: Architecture) -> str:
    return next(name for name, (own, _) in PRESETS.items() if own.prediction == architecture.prediction)


def preset_settings(preset: str = "fast", fine_tuning: bool = False, **changes: Any) -> Settings:
    """Fine-tuning keeps the latent space that the diffusion was trained in, and takes smaller steps."""
    if preset not in PRESETS:
        raise InputError(f"The preset is {preset!r}; use one of {', '.join(PRESETS)}.")
    settings = PRESETS[preset][1]
    if fine_tuning:
        lengths = {stage: length for stage, length in settings.stage_lengths.items() if stage != "autoencoder"}
        if "shading" in lengths:  # That is where scanners differ most.
            lengths["shading"] = 1.2
        settings = replace(settings, stage_lengths=lengths, learning_rate=min(settings.learning_rate, 4e-4))
    return replace(settings, **changes)
