"""What one training step sees. It depends only on the seed, the step and the process, so a run can resume exactly.

A batch is prepared all at once on the model's device, since a GPU would otherwise wait for the CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from epcdiff.model.network import MIRRORED_AXES, Model
from epcdiff.model.resampling import Box, knot_positions, sampled_at
from epcdiff.model.shading import CONTEXT_SCALE, corrected
from epcdiff.tensors import sent
from epcdiff.training.measured import has_projections
from epcdiff.training.pool import alike_groups
from epcdiff.training.probes import faint_probes, strong_probes
from epcdiff.training.settings import Settings
from epcdiff.training.store import StoredCase, stacked, truth_weights
from epcdiff.training.variation import Variation

Shape = Sequence[int]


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


@dataclass(frozen=True)
class _Boxes:
    """A box of one size in each of several volumes of their own `shapes`."""

    boxes: Sequence[Box]
    shapes: Sequence[Shape]

    def sampled(self, fields: torch.Tensor, knots: Sequence[Shape] = (), strides: Shape = (1, 1, 1)) -> torch.Tensor:
        """Each volume's `fields` span it, or else their first `knots` do, and the rest is padding."""
        volumes = zip(knots or [fields.shape[2:]] * len(fields), self.shapes, self.boxes, strict=True)
        each = [list(map(knot_positions, *volume, strides)) for volume in volumes]
        return sampled_at(fields, [sent(torch.stack(axis)[:, None], fields.device) for axis in zip(*each, strict=True)])


def overview_pairs(
    cases: Sequence[StoredCase], settings: Settings, rng: np.random.Generator, device: torch.device
) -> torch.Tensor:
    """CBCT, CT and weights, (3, batch, z, y, x), of cases that are alike."""
    cbct, volumes, _ = _overviews(cases, settings, rng, device)
    return torch.stack([cbct, volumes[1], truth_weights(volumes)]).flip(_mirrored_axes(rng))


@torch.no_grad()
def draw_patches(model: Model, cases: Sequence[StoredCase], settings: Settings, rng: np.random.Generator) -> Patches:
    factor = model.architecture.downsampling
    size, cell = settings.patch_shapes_zyx[rng.integers(len(settings.patch_shapes_zyx))], np.array([1, factor, factor])
    size_zyx = -(-np.min([size, *(case.facts.shape_zyx for case in cases)], axis=0) // cell) * cell
    images, contexts, sources = [], [], []
    for group in alike_groups(cases):
        places = [(case, box) for case in group for box in _boxes_in(case, size_zyx, settings.patches_per_case, rng)]
        image, context = _patches_at(model, group, places, settings, rng)
        axes = [] if any(has_projections(case.case.folder) for case in group) else _mirrored_axes(rng)
        images.append(image.flip(axes))
        contexts.append(context.flip(axes))
        sources += places
    cbct, ct, weights, probes = torch.cat(images).split([1, 1, 1, 2], dim=1)
    return Patches(cbct, ct, weights, probes, torch.cat(contexts), sources)


def _overviews(
    cases: Sequence[StoredCase], settings: Settings, rng: np.random.Generator, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor, Variation | None]:
    """The CBCTs as they are to be seen, the stored volumes, and what was done to them."""
    whole = tuple(slice(0, count) for count in cases[0].batch_shape_zyx)
    volumes = stacked([(case, whole) for case in cases], "overview", device)
    if not settings.vary_scanner:
        return volumes[0], volumes, None
    variation = Variation.drawn([case.facts.fills_field for case in cases], rng, device)
    boxes = _Boxes([whole] * len(cases), [case.facts.overview_shape_zyx for case in cases])
    return variation.applied(volumes, boxes.sampled(variation.fields)), volumes, variation


def _boxes_in(case: StoredCase, size_zyx: np.ndarray, count: int, rng: np.random.Generator) -> list[Box]:
    """They reach past the far end of a volume that is too small."""
    centres = rng.choice(case.patch_centres_zyx, count)
    corners = np.clip(centres - size_zyx // 2, 0, np.maximum(case.facts.shape_zyx - size_zyx, 0))
    return [tuple(map(slice, corner.tolist(), (corner + size_zyx).tolist())) for corner in corners]


def _patches_at(
    model: Model,
    cases: Sequence[StoredCase],
    places: Sequence[tuple[StoredCase, Box]],
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The five channels of `Patches`, and the context."""
    overviews, _, variation = _overviews(cases, settings, rng, model.device)
    shading = model.shading_fields(overviews).repeat_interleave(settings.patches_per_case, dim=0)
    boxes = _Boxes([box for _, box in places], [case.facts.shape_zyx for case, _ in places])
    knots, factor = [case.facts.overview_shape_zyx for case, _ in places], model.architecture.downsampling

    cbct, ct, _ = volumes = stacked(places, "volumes", model.device)
    probes = _probes(volumes, model.architecture.spacing_zyx_mm, settings, rng)
    structure = seen = probes.sum(dim=0)
    if variation:
        variation = variation.repeated(settings.patches_per_case)
        cbct, ct = variation.noisy(variation.applied(volumes, boxes.sampled(variation.fields)), ct, rng)
        seen = variation.seen(structure, rng)
    channels = [corrected(cbct, boxes.sampled(shading, knots)) + seen, ct + structure, truth_weights(volumes), *probes]
    return torch.stack(channels, dim=1), CONTEXT_SCALE * boxes.sampled(shading, knots, (1, factor, factor))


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


def _mirrored_axes(rng: np.random.Generator) -> list[int]:
    return [axis for axis in MIRRORED_AXES if rng.random() < 0.5]
