"""The views of a run: CBCT, preview and CT over the losses, the validation error and the results."""

import slicer
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import views

TRAINING_LAYOUT = 3302
CT_VIEW = "EPC3DDiffTrainingCt"
PLOT_VIEWS = {"losses": "PlotView1", "validation": "PlotView2"}


def registerLayout() -> None:
    """Also called at start-up, so that a scene saved in this layout opens in it."""
    plots = [views.layoutView("Plot", name, 500, viewlabel=role[0].upper()) for role, name in PLOT_VIEWS.items()]
    table = views.layoutView("Table", "TableView1", 1000, viewlabel="T")
    views.addLayout(TRAINING_LAYOUT, (420, views.axialViews(CT_VIEW, "CT")), (400, plots), (180, [table]))


def showScans(cbct: Node | None, sct: Node | None, ct: Node | None) -> None:
    registerLayout()
    views.showVolumes(TRAINING_LAYOUT, {"Red": cbct, "Red+": sct, CT_VIEW: ct})


def showChart(role: str, chart: Node) -> None:
    if view := slicer.mrmlScene.GetSingletonNode(PLOT_VIEWS[role], "vtkMRMLPlotViewNode"):
        view.SetPlotChartNodeID(chart.GetID())
