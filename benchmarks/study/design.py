"""What is compared, and at what size."""

import math
from dataclasses import dataclass, replace
from typing import Any

from epcdiff.model.architecture import Architecture
from epcdiff.training.settings import PRESETS, Settings

CBCT, CYCLEGAN, C_DDPM, EPC = "CBCT", "CycleGAN", "C-DDPM", "EPC-3D-Diff"
EVERY_EPOCH, PLAIN_PROJECTION, REGRESSION = "Equivariance in every epoch", "Plain projection loss", "Regression U-Net"
COMPARED = (CYCLEGAN, C_DDPM, EPC)
ABLATIONS = (PLAIN_PROJECTION, EVERY_EPOCH, REGRESSION)
FULL_STEPS, SMALL_STEPS = 10_000, 360

# Spelled out, so that the arms keep their meaning when the product's defaults change.
_PAPER_LOSS = {"equivariance_weight": 0.1, "equivariance_interval": 10, "rotations": 2, "max_rotation_degrees": 30.0}
DIFFUSION_LOSSES: dict[str, dict[str, Any]] = {
    C_DDPM: {"equivariance_weight": 0.0},
    EPC: _PAPER_LOSS,
    EVERY_EPOCH: _PAPER_LOSS | {"equivariance_interval": 1},
    PLAIN_PROJECTION: _PAPER_LOSS | {"rotations": 1, "max_rotation_degrees": 0.0},  # Eq. 6 is then |A (sCT - CT)|^2.
}


def sampled_in(steps: int) -> str:
    """The name of the arm that samples the trained EPC-3D-Diff in another number of steps."""
    return f"{EPC}, {steps}-step sampling"


@dataclass(frozen=True)
class Design:
    architecture: Architecture
    settings: Settings
    steps: int  # of the diffusion stage; the earlier stages are in the preset's proportion
    sampling_steps: tuple[int, ...]

    @classmethod
    def of(cls, preset: str, small: bool, steps: int | None = None) -> "Design":
        architecture, settings = PRESETS[preset]
        if not small:
            return cls(architecture, settings, steps or FULL_STEPS, (1, 2, 5, 20, 100))
        architecture = replace(architecture, spacing_zyx_mm=(4.0, 4.0, 4.0), downsampling=2, latent_channels=4)
        if architecture.shading_widths:  # They see whole scans, so small patches do not make them any cheaper.
            narrow = {"shading_widths": (16, 24, 32), "refinement_widths": (8, 16, 32), "review_widths": (8, 16)}
            architecture = replace(architecture, **narrow)
            architecture = replace(architecture, unet_widths=(16, 32), guided_decoder_width=32)
        # The preset's share of so short a run would leave the autoencoder untrained.
        lengths = settings.stage_lengths | {"autoencoder": max(settings.stage_lengths["autoencoder"], 0.3)}
        settings = replace(settings, stage_lengths=lengths, patch_shapes_zyx=((6, 32, 32),), patches_per_case=1)
        return cls(architecture, settings, steps or SMALL_STEPS, (1, 2, 5, 20))

    @property
    def shared_steps(self) -> dict[str, int]:
        """Of each stage that the diffusion arms have in common."""
        lengths = self.settings.stage_lengths
        stages = [stage for stage in lengths if stage not in ("diffusion", "uncertainty")]
        return {stage: max(1, round(self.steps * lengths[stage] / lengths["diffusion"])) for stage in stages}

    @property
    def total_steps(self) -> int:
        """Every arm's budget."""
        return self.steps + sum(self.shared_steps.values())

    @property
    def other_sampling_steps(self) -> list[int]:
        return [steps for steps in self.sampling_steps if steps != self.architecture.sampling_steps]

    def settings_for(self, steps_by_stage: dict[str, int], training_scans: int, **changes: Any) -> Settings:
        """Lengths in steps: equal epochs would give the mixed regime twice the training."""
        steps_per_epoch = math.ceil(training_scans / self.settings.batch_size)
        # Half a step short, since the loop rounds up.
        lengths = {stage: (steps - 0.5) / steps_per_epoch for stage, steps in steps_by_stage.items()}
        return replace(self.settings, epochs=1, minutes=None, stage_lengths=lengths, **changes)
