"""The fine structure that a coarse CT lacks. Each blurred voxel is read as a mix, and unmixed along random contours."""

from dataclasses import dataclass

import numpy as np
import torch

from epcdiff.physics.geometry import Grid
from epcdiff.physics.randomness import smooth_noise
from epcdiff.tensors import blurred, to_array
from epcdiff.volumes.hu import AIR_HU
from epcdiff.volumes.masks import bounding_box


def with_fine_structure(hu: torch.Tensor, spacing_zyx_mm: tuple[float, ...], rng: np.random.Generator) -> torch.Tensor:
    """Skin, fat planes, cortex, marrow, and the thin walls of sinuses and air cells."""
    if not (hu > -900).any():
        return hu
    box = bounding_box(to_array(hu > -900))
    if min(hu[box].shape) > 1:
        hu[box] = _Unmixing(hu[box], spacing_zyx_mm, rng).result()
    return hu


@dataclass(frozen=True)
class _Surface:
    """Where `level` is zero."""

    level: torch.Tensor
    per_mm: torch.Tensor
    per_voxel: torch.Tensor

    @classmethod
    def of(cls, level: torch.Tensor, spacing_zyx_mm: tuple[float, ...]) -> "_Surface":
        squares = [step.square_() for step in torch.gradient(level)]
        per_mm = sum(square / mm**2 for square, mm in zip(squares, spacing_zyx_mm, strict=True))
        return cls(level, torch.as_tensor(per_mm).sqrt_(), (squares[0] + squares[1] + squares[2] + 1e-6).sqrt_())

    def inside(self, depth_mm: torch.Tensor | float = 0.0) -> torch.Tensor:
        """The share of each voxel that is deeper than that on the positive side."""
        return ((self.level - depth_mm * self.per_mm) / self.per_voxel + 0.5).clamp_(0, 1)

    def sheet(self, thickness_mm: torch.Tensor | float) -> torch.Tensor:
        return self.inside() - self.inside(thickness_mm)


class _Unmixing:
    def __init__(self, hu: torch.Tensor, spacing_zyx_mm: tuple[float, ...], rng: np.random.Generator) -> None:
        self._hu, self._spacing_zyx_mm, self._rng = hu, spacing_zyx_mm, rng
        self._fine, self._broad = self._noise(rng.uniform(1.5, 3)), self._noise(rng.uniform(7, 14))
        self._smooth = self._blurred(hu, 2.0)
        self._mineral = self._blurred((hu - 80).clamp(0, 1500), 3.5)

    def result(self) -> torch.Tensor:
        rng, hu = self._rng, self._hu
        buried = ((self._blurred((hu > -500).float(), 14) - 0.6) * 10).clamp(0, 1)
        outline = torch.lerp(self._smooth, 1.6 * hu - 0.6 * self._smooth, buried)  # Cavities are not smoothed away.
        skin = self._surface(outline + 500 + buried * rng.uniform(20, 120) * self._broad)
        near_bone = (self._mineral / 60).clamp(0, 1) * buried

        tissue = torch.lerp(
            self._soft_tissue(), hu.new_tensor(rng.uniform(0, 70)), 1 - skin.inside(rng.uniform(1, 2.5))
        )
        wall = skin.inside(rng.uniform(0.3, 1.5) + 0.5 * self._broad).mul_(skin.sheet(rng.uniform(1.5, 2.8)))
        tissue = self._with_bone(tissue + wall * near_bone * rng.uniform(100, 900))
        cells = self._surface(self._noise(rng.uniform(3, 7)))
        septa = cells.sheet(((hu + 950) / 450).clamp(0, 1) * rng.uniform(0.5, 1.8)) * near_bone
        air = AIR_HU + septa * rng.uniform(1000, 1700)
        return self._blurred(torch.lerp(air, tissue, skin.inside()), rng.uniform(0.2, 0.5))

    def _soft_tissue(self) -> torch.Tensor:
        rng, hu = self._rng, self._hu
        soft = ((hu > -200) & (hu < 150)).float()
        # Voxels that border on air or bone say little about their own tissue, so their neighbours speak for them.
        filled = (self._blurred(hu * soft, 2.5) + 0.4) / (self._blurred(soft, 2.5) + 0.01)
        local = torch.lerp(filled, 1.4 * hu - 0.4 * filled, self._blurred(soft, 1.5) ** 6 * soft)
        muscle = self._surface(local + rng.uniform(10, 35) + rng.uniform(2, 12) * self._broad).inside()
        # Fat runs between muscles, and the brain has none.
        fat_nearby = (self._blurred((1 - muscle) * soft, 7) * 12).clamp(0, 1)
        planes = self._surface(self._noise(rng.uniform(12, 24), along_z=rng.uniform(1.5, 4)))
        width_mm = fat_nearby * ((75 - local) / 50).clamp(0, 1.3) * rng.uniform(0.5, 2.5)
        lean_hu = local.clamp(20, 110) + fat_nearby * rng.uniform(5, 25)
        fat_hu = rng.uniform(-115, -75) + rng.uniform(0, 15) * self._broad
        return torch.lerp(fat_hu, lean_hu, muscle * (1 - planes.sheet(width_mm))) + rng.uniform(0, 9) * self._fine

    def _with_bone(self, tissue: torch.Tensor) -> torch.Tensor:
        """A thin, dense cortex around marrow. Where the CT is bright, it is dense throughout."""
        rng, hu = self._rng, self._hu
        crisp = hu + rng.uniform(0.4, 1.2) * (hu.clamp(min=0) - self._blurred(hu.clamp(min=0), 2.5))
        bone = self._surface(crisp - rng.uniform(130, 230) - 0.85 * self._mineral + rng.uniform(0, 25) * self._broad)
        cortex_hu = rng.uniform(1000, 1650) * (1 + 0.08 * self._broad) * (0.65 + self._mineral / 700).clamp(max=1)
        cortex_mm = (rng.uniform(0.4, 1.0) + self._mineral / rng.uniform(350, 900)) * (1 + 0.25 * self._broad)
        marrow_hu = hu * rng.uniform(0.5, 0.85) + rng.uniform(20, 120) * self._fine
        solid = torch.sigmoid((crisp - rng.uniform(850, 1400) + 150 * self._broad) / 120)
        inner_hu = torch.lerp(marrow_hu, torch.maximum(cortex_hu, hu), solid)
        spongy = ((self._mineral - 90) / 80).clamp(0, 1) * (hu > 100)  # Marrow that is too faint to count as bone.
        tissue = torch.lerp(tissue, marrow_hu, spongy * (bone.per_mm < 35))
        whole, core = bone.inside(), bone.inside(cortex_mm.clamp(min=0.3))
        return (1 - whole) * tissue + (whole - core) * torch.maximum(cortex_hu, inner_hu) + core * inner_hu

    def _surface(self, level: torch.Tensor) -> _Surface:
        return _Surface.of(level, self._spacing_zyx_mm)

    def _noise(self, feature_mm: float, along_z: float = 1.0) -> torch.Tensor:
        slice_mm, *pixel_mm = self._spacing_zyx_mm
        return smooth_noise(Grid(tuple(self._hu.shape), (slice_mm / along_z, *pixel_mm)), feature_mm, self._rng)

    def _blurred(self, values: torch.Tensor, sigma_mm: float) -> torch.Tensor:
        return blurred(values, [sigma_mm / step for step in self._spacing_zyx_mm])
