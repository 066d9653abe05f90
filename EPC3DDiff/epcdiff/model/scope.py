"""Whether a scan is like those that a model learnt from, judged by a few traits that a user can check."""

from collections.abc import Iterable

import torch

from epcdiff.model.autoencoder import WINDOW_TOP
from epcdiff.model.shading import OVERVIEW_MM

Scope = dict[str, list[float]]

# Each trait's unit, and how far it may lie outside the training range, which a small cohort makes narrow.
TRAITS = {
    "median tissue value": ("HU", 80.0),
    "spread of tissue values": ("HU", 80.0),
    "share of bone or metal": ("%", 8.0),
    "share above 2000 HU": ("%", 0.5),
    "body cross-section": ("cm2", 40.0),
    "scan length": ("mm", 60.0),
}


def traits_of(overview: torch.Tensor) -> dict[str, float]:
    """Of attenuation in voxels of `OVERVIEW_MM`. A scan with no tissue in it reads as air."""
    solid = overview > 0.3
    tissue = overview[solid] if solid.any() else torch.zeros(1)
    lower, median, upper = tissue[:: 1 + len(tissue) // 20_000].quantile(torch.tensor([0.25, 0.5, 0.75])).tolist()
    values = (
        1000 * (median - 1),
        1000 * (upper - lower),
        100 * float((tissue > 1.4 * median).float().mean()),
        100 * float((tissue > WINDOW_TOP).float().mean()),
        float(solid.sum(dim=(1, 2)).max()) * OVERVIEW_MM**2 / 100,
        len(overview) * OVERVIEW_MM,
    )
    return dict(zip(TRAITS, values, strict=True))


def widened(scope: Scope, scans: Iterable[dict[str, float]]) -> Scope:
    """`scope` stretched over the traits of `scans`, bar the most extreme half percent at each end."""
    rows = list(scans)
    ranges = {}
    for name in TRAITS:
        values = sorted(row[name] for row in rows)
        ends = [values[len(values) // 200], values[-1 - len(values) // 200], *scope.get(name, [])]
        ranges[name] = [round(min(ends), 1), round(max(ends), 1)]
    return ranges


def departures(traits: dict[str, float], scope: Scope) -> list[str]:
    """A phrase for each trait that is out of scope."""
    return [
        f"its {name} is {traits[name]:.0f} {unit} (trained on {scope[name][0]:.0f} to {scope[name][1]:.0f})"
        for name, (unit, margin) in TRAITS.items()
        if name in scope and not scope[name][0] - margin <= traits[name] <= scope[name][1] + margin
    ]
