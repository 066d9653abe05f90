"""What a scan holds besides anatomy: couch and bedding, lesions and markers, or a plastic phantom."""

import math

import numpy as np
import torch

from epcdiff.physics.geometry import Grid
from epcdiff.physics.randomness import smooth_noise
from epcdiff.tensors import blurred
from epcdiff.volumes.hu import AIR_HU

SKIN_HU = -400.0
MASK_STIFFNESS_MM = 5.0


def add_supports(hu: torch.Tensor, grid: Grid, back_mm: float, rng: np.random.Generator) -> torch.Tensor:
    """A curved shell behind the patient's back, at y = `back_mm`, with foam or a moulded cushion on it."""
    if rng.random() < 0.2:
        return hu
    z, y, x = grid.axes_mm
    radius_mm, gap_mm = math.exp(rng.uniform(math.log(100), math.log(900))), rng.uniform(5, 50)
    behind_mm = torch.hypot(y[:, None] - (back_mm + gap_mm - radius_mm), x) - radius_mm
    under = (y[:, None] > back_mm - rng.uniform(30, 80)) & (x.abs() < rng.uniform(90, 250))
    shell = _inside(behind_mm.abs() - rng.uniform(0.7, 4), grid) * under * rng.uniform(500, 1900)
    depth_mm, density = gap_mm + rng.uniform(0, 50), rng.uniform(0, 120 if rng.random() < 0.45 else 420)
    along = z[:, None, None] > rng.uniform(-200, 20)
    padding = _inside((behind_mm + depth_mm / 2).abs() - depth_mm / 2, grid) * under * along * density
    folds = 1 + rng.uniform(0, 0.8) * torch.sin(4 * smooth_noise(grid, 25, rng))
    return torch.maximum(hu, AIR_HU + (shell + padding * folds) * _in_sight(hu, from_behind=True))


def add_face_mask(hu: torch.Tensor, grid: Grid, rng: np.random.Generator) -> torch.Tensor:
    """A thermoplastic sheet just off the skin, in front and at the sides."""
    body = blurred((hu > SKIN_HU).float(), [MASK_STIFFNESS_MM / step for step in grid.spacing_zyx_mm])
    off_skin_mm = -MASK_STIFFNESS_MM * torch.special.ndtri(body.clamp(0.01, 0.99))
    sheet = _inside((off_skin_mm - rng.uniform(1.5, 5)).abs() - rng.uniform(0.6, 1.3), grid) * rng.uniform(400, 1100)
    return torch.maximum(hu, AIR_HU + sheet * _in_sight(hu, from_behind=False))


def add_inclusions(hu: torch.Tensor, grid: Grid, rng: np.random.Generator) -> torch.Tensor:
    """Lesions, vessels, gas, calcium and markers where no anatomy predicts them, so the model learns to keep them."""
    tries = 160 if grid.spacing_zyx_mm[2] > 1 else 600  # Only fine voxels teach fine structure.
    for _ in range(int(rng.integers(0, tries))):
        centre = [int(rng.integers(count)) for count in grid.shape_zyx]
        if abs(float(hu[tuple(centre)])) > 150:
            continue
        kind = rng.choice(["lesion", "vessel", "gas", "calcium", "marker"], p=[0.3, 0.12, 0.25, 0.18, 0.15])
        radius_mm, change_hu = {
            "lesion": (rng.uniform(3, 12), rng.choice([-1, 1]) * rng.uniform(25, 130)),
            "vessel": (rng.uniform(1.5, 5), rng.uniform(80, 350)),
            "gas": (1.5 + 6.5 * rng.random() ** 2, -1000 - float(hu[tuple(centre)])),
            "calcium": (rng.uniform(1, 4), rng.uniform(300, 1500)),
            "marker": (rng.uniform(0.7, 1.8), rng.uniform(1500, 5000)),
        }[kind]
        stretch = rng.uniform(0.75, 1.3, 3) * [6 if kind == "vessel" else 1, 1, 1]
        reach = [math.ceil(radius_mm * by / step) + 1 for by, step in zip(stretch, grid.spacing_zyx_mm, strict=True)]
        box = tuple(slice(max(at - by, 0), at + by + 1) for at, by in zip(centre, reach, strict=True))
        z, y, x = (
            (axis[part] - axis[at] + rng.uniform(-0.5, 0.5)) / by
            for axis, part, at, by in zip(grid.axes_mm, box, centre, stretch, strict=True)
        )
        share = _inside(
            (z[:, None, None] ** 2 + y[:, None] ** 2 + x**2).sqrt() - radius_mm, grid, rng.uniform(0.4, 1.2)
        )
        hu[box] += share * change_hu * (hu[box] > -300)
    return hu.clamp_(min=AIR_HU)


class RandomPhantom:
    """A `Subject`: a stack of plastic slabs with rods and balls in them, so the model cannot lean on anatomy."""

    def __init__(self, rng: np.random.Generator, largest_radius_mm: float) -> None:
        self._seed = int(rng.integers(2**31))
        self._radius_mm = rng.triangular(0.35, 0.85, 1) * largest_radius_mm

    def __call__(self, grid: Grid) -> torch.Tensor:
        rng, radius_mm = np.random.default_rng(self._seed), self._radius_mm
        z, y, x = (axis - rng.normal(0, 8) for axis in grid.axes_mm)
        aspect, squareness = (1.0, 2.0) if rng.random() < 0.6 else (rng.uniform(0.6, 1), rng.uniform(2, 5))
        from_axis_mm = ((y[:, None] / aspect).abs() ** squareness + x.abs() ** squareness) ** (1 / squareness)

        def between(low_mm: float, high_mm: float) -> torch.Tensor:
            return (0.5 - torch.maximum(low_mm - z, z - high_mm) / grid.spacing_zyx_mm[0]).clamp(0, 1)[:, None, None]

        hu = torch.full(grid.shape_zyx, rng.uniform(-50, 130))
        core = _inside(from_axis_mm - radius_mm * rng.uniform(0.6, 1.1), grid)
        for start_mm in rng.uniform(-100, 70, rng.integers(0, 5)):
            hu.lerp_(torch.tensor(rng.uniform(-60, 140)), core * between(start_mm, start_mm + rng.uniform(15, 70)))
        for _ in range(int(rng.integers(0, 40))):
            away_mm, angle = radius_mm * rng.uniform(0, 0.85), rng.uniform(0, math.tau)
            rod_mm = torch.hypot(y[:, None] - aspect * away_mm * math.sin(angle), x - away_mm * math.cos(angle))
            rod = _inside(rod_mm - math.exp(rng.uniform(0, 2.9)), grid)
            value_hu = rng.choice([AIR_HU, rng.uniform(-800, -200), rng.uniform(-200, 200), rng.uniform(200, 1400)])
            start_mm = rng.uniform(-100, 70)
            hu.lerp_(torch.tensor(float(value_hu)), rod * between(start_mm, start_mm + rng.uniform(8, 70)))
        outline = _inside(from_axis_mm - radius_mm, grid) * between(-rng.uniform(50, 160), rng.uniform(50, 160))
        return add_supports((hu - AIR_HU) * outline + AIR_HU, grid, aspect * radius_mm, rng)


def _inside(distance_mm: torch.Tensor, grid: Grid, edge_pixels: float = 1.2) -> torch.Tensor:
    """The share of each voxel inside a shape, from its signed distance to the surface."""
    return (0.5 - distance_mm / (edge_pixels * grid.spacing_zyx_mm[2])).clamp(0, 1)


def _in_sight(hu: torch.Tensor, from_behind: bool) -> torch.Tensor:
    """The voxels that no skin hides from the front, or from the back; so never a cavity."""
    crossed = (hu > SKIN_HU).cumsum(dim=-2)
    return crossed == (crossed[:, -1:] if from_behind else 0)
