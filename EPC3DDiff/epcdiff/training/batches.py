"""What one training step sees. It depends only on the seed, the step and the process, so a run can resume exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from epcdiff.model.layers import padded_to
from epcdiff.model.network import Model
from epcdiff.model.resampling import Box
from epcdiff.training.measured import has_projections
from epcdiff.training.probes import faint_probes, strong_probes
from epcdiff.training.settings import Settings
from epcdiff.training.store import StoredCase, truth_weights
from epcdiff.training.variation import Variation


def balanced_draw(
    cases: Sequence[StoredCase], count: int, first_slot: int, rng: np.random.Generator
) -> list[StoredCase]:
    """Cohorts take turns, whatever their sizes. `first_slot` counts the draws before this one, in all processes."""
    cohorts = sorted({one.case.cohort for one in cases})
    turns = (cohorts[slot % len(cohorts)] for slot in range(first_slot, first_slot + count))
    members = ([one for one in cases if one.case.cohort == cohort] for cohort in turns)
    return [group[rng.integers(len(group))] for group in members]


@dataclass(frozen=True)
class Patches:
    """(batch, channel, z, y, x). The CBCT has had its shading removed, and `weights` mark where the CT is its truth.

    Both images have had the `probes` added: a channel of faint ones, and one of strong ones.
    """

    cbct: torch.Tensor
    ct: torch.Tensor
    weights: torch.Tensor
    probes: torch.Tensor
    context: torch.Tensor
    sources: list[tuple[StoredCase, Box]]


def overview_pair(case: StoredCase, settings: Settings, rng: np.random.Generator) -> torch.Tensor:
    """CBCT, CT and weights, (3, z, y, x)."""
    volumes = case.overview()
    cbct = _variation(volumes, settings, rng).applied(volumes, volumes.shape[1:])
    return torch.stack([cbct, volumes[1], truth_weights(volumes)]).flip(_mirrored_axes(rng))


@torch.no_grad()
def draw_patches(model: Model, cases: Sequence[StoredCase], settings: Settings, rng: np.random.Generator) -> Patches:
    factor, spacing_mm = model.architecture.downsampling, model.architecture.spacing_zyx_mm
    size = np.array(settings.patch_shapes_zyx[rng.integers(len(settings.patch_shapes_zyx))])
    shapes = [tuple(case.facts()["shape_zyx"]) for case in cases]
    cell = np.array([1, factor, factor])
    size = -(-np.minimum(size, np.min(shapes, axis=0)) // cell) * cell
    images, contexts, sources = [], [], []
    for case, shape in zip(cases, shapes, strict=True):
        overview = case.overview()
        variation = _variation(overview, settings, rng)
        shading = model.estimate_shading(variation.applied(overview, overview.shape[1:]), shape)
        for centre in rng.choice(case.patch_centres_zyx(), settings.patches_per_case):
            corner = np.clip(centre - size // 2, 0, np.maximum(shape - size, 0))
            box = tuple(
                slice(int(start), int(stop))
                for start, stop in zip(corner, np.minimum(corner + size, shape), strict=True)
            )
            volumes = case.volumes(box)
            cbct = variation.noisy(variation.applied(volumes, shape, box), rng)
            probes = _probes(volumes, spacing_mm, settings, rng)
            pair = variation.with_added(probes.sum(dim=0), shading.removed_from(cbct, box), volumes[1], rng)
            image = torch.stack([*pair, truth_weights(volumes), *probes])
            axes = [] if has_projections(case.case.folder) else _mirrored_axes(rng)
            images.append(padded_to(image, (1, factor, factor)).flip(axes))
            contexts.append(shading.context(factor, box).flip(axes))
            sources.append((case, box))
    cbct, ct, weights, probes = torch.stack(images).to(model.device).split([1, 1, 1, 2], dim=1)
    return Patches(cbct, ct, weights, probes, torch.stack(contexts).to(model.device), sources)


def _probes(
    volumes: torch.Tensor, spacing_zyx_mm: Sequence[float], settings: Settings, rng: np.random.Generator
) -> torch.Tensor:
    """Strong probes teach a model to undo a made-up blur, so a model of one real scanner gets none."""
    _, ct, mask = volumes
    probes = ct.new_zeros(2, *ct.shape)
    if settings.contrast_weight:
        probes[0] = faint_probes(ct, spacing_zyx_mm, rng)
        if settings.vary_scanner:
            probes[1] = strong_probes(ct, spacing_zyx_mm, rng)
    return probes * mask


def _variation(overview: torch.Tensor, settings: Settings, rng: np.random.Generator) -> Variation:
    return Variation.drawn(overview, rng) if settings.vary_scanner else Variation()


def _mirrored_axes(rng: np.random.Generator) -> list[int]:
    return [axis for axis in (-3, -1) if rng.random() < 0.5]
