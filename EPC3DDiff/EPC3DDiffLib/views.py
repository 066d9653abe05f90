"""Shows volumes side by side, and tables and plots under them. Without a main window it does nothing."""

from collections.abc import Mapping

import slicer
from slicer import vtkMRMLNode as Node

WINDOW_HU = (-500.0, 500.0)
ANALYSIS_LAYOUT = 3301  # Any number that no other layout has.
DIFFERENCE_VIEW = "EPC3DDiffDifference"


def showSideBySide(cbct: Node, sct: Node) -> None:
    """Three views of `cbct` over the same three of `sct`, linked and with one window."""
    for volume in (cbct, sct):
        setWindow(volume, *WINDOW_HU)
    rows = {colour + row: volume for row, volume in (("", cbct), ("+", sct)) for colour in ("Red", "Green", "Yellow")}
    _showVolumes(slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView, rows)


def showAnalysis(cbct: Node, sct: Node | None, difference: Node | None) -> None:
    """Linked axial views of the three, over a table and a plot. A window that the user chose is kept."""
    cbct.CreateDefaultDisplayNodes()
    display = cbct.GetDisplayNode()
    window = WINDOW_HU if display.GetAutoWindowLevel() else (display.GetWindowLevelMin(), display.GetWindowLevelMax())
    for volume in filter(None, (cbct, sct)):
        setWindow(volume, *window)
    registerLayout()
    _showVolumes(ANALYSIS_LAYOUT, {"Red": cbct, "Red+": sct, DIFFERENCE_VIEW: difference})


def showTable(table: Node) -> None:
    """In the layout's table views, if it has any."""
    logic = slicer.app.applicationLogic()
    logic.GetSelectionNode().SetActiveTableID(table.GetID())
    logic.PropagateTableSelection()


def showChart(chart: Node) -> None:
    """In the layout's plot views, if it has any."""
    logic = slicer.app.applicationLogic()
    logic.GetSelectionNode().SetActivePlotChartID(chart.GetID())
    logic.PropagatePlotChartSelection()


def setWindow(volume: Node, low: float, high: float, colours: str | None = None) -> None:
    """`colours` names one of Slicer's colour files, such as "Viridis"."""
    volume.CreateDefaultDisplayNodes()
    display = volume.GetDisplayNode()
    display.SetAutoWindowLevel(False)
    display.SetWindowLevelMinMax(low, high)
    if colours and (table := slicer.mrmlScene.GetNodeByID(f"vtkMRMLColorTableNodeFile{colours}.txt")):
        display.SetAndObserveColorNodeID(table.GetID())


def registerLayout() -> None:
    """Also called at start-up, so that a scene saved in this layout opens in it."""
    manager = slicer.app.layoutManager()
    if manager and not (node := manager.layoutLogic().GetLayoutNode()).IsLayoutDescription(ANALYSIS_LAYOUT):
        node.AddLayoutDescription(ANALYSIS_LAYOUT, _analysisLayout())


class SharedWindow(slicer.util.VTKObservationMixin):
    """Keeps the window and level of some volumes equal while the user drags any of them."""

    def __init__(self) -> None:
        super().__init__()
        self._displays: list[Node] = []

    def share(self, *volumes: Node | None) -> None:
        displays = [volume.GetDisplayNode() for volume in volumes if volume and volume.GetDisplayNode()]
        if displays != self._displays:
            self.removeObservers()
            self._displays = displays
            for display in dict.fromkeys(displays):
                self.addObserver(display, "ModifiedEvent", self._copy)

    def _copy(self, source: Node, _event: str) -> None:
        if source.GetAutoWindowLevel():
            return
        window = source.GetWindow(), source.GetLevel()
        for display in self._displays:
            if (display.GetWindow(), display.GetLevel()) != window:
                with slicer.util.NodeModify(display):
                    display.SetAutoWindowLevel(False)
                    display.SetWindowLevel(*window)


def _showVolumes(layout: int, volumeByView: Mapping[str, Node | None]) -> None:
    manager = slicer.app.layoutManager()
    if not manager:
        return
    manager.setLayout(layout)
    slicer.app.processEvents()  # New views get their size from the event loop, and fitting needs it.
    leaders: dict[str, Node] = {}
    for name, volume in volumeByView.items():
        view = manager.sliceWidget(name)
        layers, plane = view.mrmlSliceCompositeNode(), view.mrmlSliceNode()
        layers.SetBackgroundVolumeID(volume and volume.GetID())
        layers.SetForegroundVolumeID(None)
        layers.SetLinkedControl(True)
        layers.SetHotLinkedControl(True)
        plane.SetViewGroup(0)  # Links reach only the views of one group.
        plane.SetOrientationToDefault()
        leader = leaders.setdefault(plane.GetOrientation(), plane)
        if leader is plane:
            view.sliceLogic().FitSliceToAll()
        else:
            # Fitting each on its own would show a completed sCT, which is larger, at another place and scale.
            plane.GetSliceToRAS().DeepCopy(leader.GetSliceToRAS())
            plane.SetXYZOrigin(*leader.GetXYZOrigin())
            width, _, depth = leader.GetFieldOfView()
            plane.SetFieldOfView(width, width * plane.GetDimensions()[1] / plane.GetDimensions()[0], depth)
            plane.UpdateMatrices()


def _analysisLayout() -> str:
    def view(share: int, className: str, name: str, **properties: str) -> str:
        lines = "".join(
            f'<property name="{key}" action="default">{text}</property>' for key, text in properties.items()
        )
        return f'<item splitSize="{share}"><view class="{className}" singletontag="{name}">{lines}</view></item>'

    def row(*views: str) -> str:
        return f'<item splitSize="500"><layout type="horizontal" split="true">{"".join(views)}</layout></item>'

    axial = (("Red", "R", "#F34A33"), ("Red+", "R+", "#f9a99f"), (DIFFERENCE_VIEW, "D", "#8C8C8C"))
    slices = (view(333, "vtkMRMLSliceNode", n, orientation="Axial", viewlabel=t, viewcolor=c) for n, t, c in axial)
    table = view(667, "vtkMRMLTableViewNode", "TableView1", viewlabel="T")
    plot = view(333, "vtkMRMLPlotViewNode", "PlotView1", viewlabel="P")
    return f'<layout type="vertical" split="true">{row(*slices)}{row(table, plot)}</layout>'
