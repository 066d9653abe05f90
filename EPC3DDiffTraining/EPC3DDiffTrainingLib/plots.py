"""A run's losses and validation error as charts, one stage at a time, since stages measure different things."""

from typing import Any

import numpy as np
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib.tables import updateChart
from EPC3DDiffTrainingLib import layout
from epcdiff.analysis.curves import Curves

MAIN_STAGE = "diffusion"
VALIDATED = {
    "shading": "coarse image's error",
    "autoencoder": "restored CT's MAE",
    "diffusion": "sCT MAE",
    "uncertainty": "likely error",
}


def updatePlots(owner: Node, history: list[dict[str, Any]], stage: str) -> dict[str, Node]:
    """The "losses" and "validation" charts of `owner`, from a run's events."""
    losses, validations = (_drawable(history, kind, stage) for kind in ("loss", "validation"))
    errors = {VALIDATED[stage]: np.array([event["error_hu"] for event in validations])} if validations else {}
    validation = Curves("Step", "HU", np.array([event["step"] for event in validations]), errors)
    terms = _lossCurves(losses)
    charts = {
        "losses": updateChart(owner, "losses", f"Loss, {stage} stage", terms),
        "validation": updateChart(owner, "validation", f"Validation, {stage} stage", validation),
    }
    # Terms lie decades apart, but a likelihood can be negative.
    charts["losses"].SetYAxisLogScale(bool(losses) and all((values > 0).all() for values in terms.y.values()))
    if validations:
        line = charts["validation"].GetNthPlotSeriesNode(0)
        line.SetMarkerStyle(line.MarkerStyleCircle)
    for role, chart in charts.items():
        layout.showChart(role, chart)
    return charts


def _drawable(history: list[dict[str, Any]], kind: str, stage: str) -> list[dict[str, Any]]:
    """A lone event is doubled, since VTK logs an error for a line of one point."""
    events = [event for event in history if (event["kind"], event["stage"]) == (kind, stage)]
    return events * 2 if len(events) == 1 else events


def _lossCurves(events: list[dict[str, Any]]) -> Curves:
    """The equivariance term is computed only now and then; its values are joined, or they would draw no line."""
    steps = np.array([event["step"] for event in events])
    curves = {}
    for name in dict.fromkeys(name for event in events for name in event["terms"]):
        known = [(event["step"], event["terms"][name]) for event in events if name in event["terms"]]
        curves[name] = np.interp(steps, *np.transpose(known))
    return Curves("Step", "Loss", steps, curves)
