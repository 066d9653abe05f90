"""Draws the documentation's pictures: `make screenshots`.

The module runs for real, with the starter model, on the demo phantom. Slices come from Slicer's slice logic, and
the table from the table node. The panel is the module's own form, drawn by the stand-ins and not by Slicer.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import slicer
import standins
import vtk
from PySide6 import QtCore, QtGui, QtWidgets
from slicer_modules.helpers import rows, wait_until, write_launcher
from standins.binding import failures, unwrap
from vtk.util import numpy_support

from epcdiff.physics.phantoms import TISSUES
from epcdiff.volumes.reading import read_image

MODULE = Path(__file__).parents[2] / "EPC3DDiff"
PANEL_PIXELS, VIEW_PIXELS = 420, 350


def open_module(name):
    app = standins.install()
    app.setStyle("Fusion")
    app.setFont(QtGui.QFont("DejaVu Sans", 9))
    app.load_module(name)
    return app.open_module(name)


def main(output):
    widget = open_module("EPC3DDiff")
    from EPC3DDiffLib import scene

    add_colour_table()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PATH"] = write_launcher(folder)
        subprocess.run([sys.executable, "-m", "epcdiff", "demo", "-o", folder], check=True)
        cbct, ct, labels = (read_image(Path(folder, f"{name}.mha")) for name in ("cbct", "ct", "labels"))
        scene.addVolume(cbct, "Phantom CBCT")
        reference = scene.addVolume(ct, "Phantom CT")
        widget.ui.uncertainty.checked = True
        widget.ui.synthesizeButton.click()
        wait_until(lambda: not widget.synthesisPanel.status.busy)
    colours = ("Red", "Green", "Yellow")
    save(widget, [[slice_view(colour + row) for colour in colours] for row in ("", "+")], output / "synthesis.png")
    thumbnail = slice_image("Yellow").scaledToHeight(160, QtCore.Qt.SmoothTransformation)
    thumbnail.save(str(MODULE / "Resources" / "Icons" / "EPC3DDiffPhantom.png"))

    widget.ui.reference.setCurrentNode(reference)
    widget.ui.segmentation.setCurrentNode(scene.addSegmentation(labels, TISSUES, "Phantom tissues", reference))
    widget.ui.analyseButton.click()
    slices = [slice_view(name) for name in ("Red", "Red+", "EPC3DDiffDifference")]
    table = table_view(widget.analysisPanel.analysis.tableNodes["segments"])
    save(widget, [slices, [table]], output / "analysis.png")
    QtGui.QImage(str(MODULE / "Resources" / "Icons" / "EPC3DDiff.svg")).save(str(output.parent / "EPC3DDiff.png"))
    assert not failures, failures


def add_colour_table():
    """The wheel lacks Slicer's colour files; this one runs between the same two colours."""
    table = slicer.vtkMRMLColorTableNode()
    table.SetSingletonTag("FileDivergingBlueRed.txt")
    table.SetTypeToUser()
    table.SetNumberOfColors(256)
    ramp = vtk.vtkColorTransferFunction()
    ramp.SetColorSpaceToDiverging()
    ramp.AddRGBPoint(0, 0.23, 0.30, 0.75)
    ramp.AddRGBPoint(255, 0.71, 0.02, 0.15)
    for index in range(256):
        table.SetColor(index, *ramp.GetColor(index), 1.0)
    slicer.mrmlScene.AddNode(table)


def slice_image(name):
    producer = slicer.app.layoutManager().sliceWidget(name).sliceLogic().GetImageDataConnection().GetProducer()
    producer.Update()
    width, height, _ = producer.GetOutput().GetDimensions()
    rgba = numpy_support.vtk_to_numpy(producer.GetOutput().GetPointData().GetScalars()).reshape(height, width, 4)
    over_black = rgba[::-1, :, :3] * (rgba[::-1, :, 3:] > 0)
    return QtGui.QImage(over_black.tobytes(), width, height, 3 * width, QtGui.QImage.Format_RGB888).copy()


def slice_view(name):
    volume = slicer.app.layoutManager().sliceWidget(name).sliceLogic().GetBackgroundLayer().GetVolumeNode()
    display = volume.GetDisplayNode()
    view = QtWidgets.QLabel()
    view.setPixmap(QtGui.QPixmap(slice_image(name).scaledToWidth(VIEW_PIXELS, QtCore.Qt.SmoothTransformation)))
    caption = f" {volume.GetName()}, {display.GetWindowLevelMin():.0f} to {display.GetWindowLevelMax():.0f} HU "
    QtWidgets.QLabel(caption, view, styleSheet="color: white; background: black")
    view.setFixedSize(VIEW_PIXELS, VIEW_PIXELS)
    return view


def table_view(node):
    cells = rows(node)
    view = QtWidgets.QTableWidget(len(cells), len(cells[0]))
    view.setHorizontalHeaderLabels(list(cells[0]))
    view.verticalHeader().hide()
    for row, values in enumerate(cells):
        for column, text in enumerate(values.values()):
            view.setItem(row, column, QtWidgets.QTableWidgetItem(text))
    view.resizeColumnsToContents()
    view.resizeRowsToContents()
    return view


def save(widget, view_rows, path):
    window = QtWidgets.QWidget()
    panel, grid = unwrap(widget.parent), QtWidgets.QGridLayout(window)
    panel.setFixedWidth(PANEL_PIXELS)
    grid.setSpacing(3)
    grid.addWidget(panel, 0, 0, len(view_rows), 1)
    for row, views in enumerate(view_rows):
        for column, view in enumerate(views, 1):
            grid.addWidget(view, row, column, 1, 3 // len(views))
    window.show()
    slicer.app.processEvents()
    window.grab().save(str(path))
    panel.setParent(None)
    panel.show()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
