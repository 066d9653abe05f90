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
    showVolumes(slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView, rows)


def showAlone(volume: Node) -> None:
    """Three views of one volume."""
    setWindow(volume, *WINDOW_HU)
    showVolumes(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView, dict.fromkeys(("Red", "Green", "Yellow"), volume))


def showAnalysis(cbct: Node, sct: Node | None, difference: Node | None) -> None:
    """Linked axial views of the three, over a table and a plot. A window that the user chose is kept."""
    cbct.CreateDefaultDisplayNodes()
    display = cbct.GetDisplayNode()
    window = WINDOW_HU if display.GetAutoWindowLevel() else (display.GetWindowLevelMin(), display.GetWindowLevelMax())
    for volume in filter(None, (cbct, sct)):
        setWindow(volume, *window)
    registerLayout()
    showVolumes(ANALYSIS_LAYOUT, {"Red": cbct, "Red+": sct, DIFFERENCE_VIEW: difference})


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
    table, plot = layoutView("Table", "TableView1", 667, viewlabel="T"), layoutView("Plot", "PlotView1", viewlabel="P")
    addLayout(ANALYSIS_LAYOUT, (500, axialViews(DIFFERENCE_VIEW, "D")), (500, [table, plot]))


def addLayout(number: int, *rows: tuple[int, list[str]]) -> None:
    """Register a layout, once. A row is its thousandths of the height, and its `layoutView`s."""
    manager = slicer.app.layoutManager()
    if manager and not (node := manager.layoutLogic().GetLayoutNode()).IsLayoutDescription(number):
        items = "".join(
            f'<item splitSize="{share}"><layout type="horizontal" split="true">{"".join(row)}</layout></item>'
            for share, row in rows
        )
        node.AddLayoutDescription(number, f'<layout type="vertical" split="true">{items}</layout>')


def layoutView(kind: str, name: str, share: int = 333, **properties: str) -> str:
    """A "Slice", "Table" or "Plot" view that takes `share` thousandths of its row."""
    className = "vtkMRMLSliceNode" if kind == "Slice" else f"vtkMRML{kind}ViewNode"
    lines = "".join(f'<property name="{key}" action="default">{text}</property>' for key, text in properties.items())
    return f'<item splitSize="{share}"><view class="{className}" singletontag="{name}">{lines}</view></item>'


def axialViews(thirdName: str, thirdLabel: str) -> list[str]:
    """Red, Red+ and one more."""
    axial = (("Red", "R", "#F34A33"), ("Red+", "R+", "#f9a99f"), (thirdName, thirdLabel, "#8C8C8C"))
    return [layoutView("Slice", name, orientation="Axial", viewlabel=text, viewcolor=rgb) for name, text, rgb in axial]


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


def showVolumes(layout: int, volumeByView: Mapping[str, Node | None]) -> None:
    """Switch to a layout, and fit these volumes into its linked slice views."""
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
