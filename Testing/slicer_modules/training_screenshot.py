"""Draws the training module's picture for `make screenshots`.

The module aligns four phantoms from one simulated scanner, and fine-tunes the starter model on them for a minute.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PySide6 import QtCore, QtGui, QtWidgets
from slicer_modules.helpers import curve, wait_until, write_launcher
from slicer_modules.screenshots import VIEW_PIXELS, open_module, save, slice_view, table_view
from standins.binding import failures

from epcdiff.physics.phantoms import head_phantom
from epcdiff.physics.scanners import Protocol, Scanner
from epcdiff.physics.simulation import simulate

PATIENTS = 4
PROTOCOL = Protocol(length_mm=96.0, spacing_zyx_mm=(2.0, 1.5, 1.5), views=180)
CHART = QtCore.QSize(VIEW_PIXELS * 3 // 2, 420)
AXES = QtCore.QRectF(66, 56, CHART.width() - 86, CHART.height() - 90)


def main(output):
    widget = open_module("EPC3DDiffTraining")
    from EPC3DDiffLib import scene

    for seed in range(1, PATIENTS + 1):
        ct, rng = head_phantom(seed=seed)[0], np.random.default_rng(seed)
        cbct = simulate(ct, Scanner(), PROTOCOL, rng)[0]
        ct.SetOrigin((ct.GetOrigin() + rng.uniform(-80, 80, 3)).tolist())
        widget.ui.cbct.setCurrentNode(scene.addVolume(cbct, f"Phantom {seed} CBCT"))
        widget.ui.ct.setCurrentNode(scene.addVolume(ct, f"Phantom {seed} CT"))
        widget.ui.addPairButton.click()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PATH"] = write_launcher(folder)
        output = output.absolute()
        os.chdir(folder)  # So that the panel shows no path of this machine.
        widget.ui.workFolder.currentPath, widget.ui.length.value = "training", 1
        widget.ui.trainButton.click()
        wait_until(lambda: not widget.runPanel.status.busy, seconds=1800)
        nodes = widget.logic.showRun(widget.runPanel.run)
        slices = [slice_view(name) for name in ("Red", "Red+", "EPC3DDiffTrainingCt")]
        charts = QtWidgets.QSplitter(handleWidth=3)
        for role in ("losses", "validation"):
            charts.addWidget(chart_view(nodes[role]))
        table = table_view(nodes["results"])
        table.setMaximumHeight(130)
        save(widget, [slices, [charts], [table]], output / "training.png")
        os.chdir(output)
    assert not failures, failures


def chart_view(chart):
    """Slicer draws its plots with OpenGL, which this does not need."""
    lines = [chart.GetNthPlotSeriesNode(index) for index in range(chart.GetNumberOfPlotSeriesNodes())]
    scaled, unscaled = (np.log10, lambda y: 10**y) if chart.GetYAxisLogScale() else (np.asarray, float)
    x, ys = curve(chart, "Step"), [scaled(curve(chart, line.GetYColumnName())) for line in lines]
    picture = QtGui.QPixmap(CHART)
    picture.fill("white")
    with QtGui.QPainter(picture) as painter:
        painter.setRenderHint(QtGui.QPainter.Antialiasing)
        painter.drawText(8, 18, f"{chart.GetTitle()} ({chart.GetYAxisTitle()} by step)")
        painter.drawRect(AXES)
        for share in np.linspace(0, 1, 4):
            value = unscaled(np.min(ys) + share * np.ptp(ys))
            painter.drawText(4, round(AXES.bottom() - share * AXES.height()) + 4, f"{value:.3g}")
            step = x[0] + share * np.ptp(x)
            painter.drawText(round(AXES.left() + share * AXES.width()) - 10, CHART.height() - 14, f"{step:.0f}")
        left = 8
        for line, y in zip(lines, ys, strict=True):
            painter.setPen(QtGui.QPen(QtGui.QColor.fromRgbF(*line.GetColor()), 2))
            across = np.interp(x, (x[0], x[-1]), (AXES.left(), AXES.right()))
            up = np.interp(y, (np.min(ys), np.max(ys)), (AXES.bottom(), AXES.top()))
            painter.drawPolyline(list(map(QtCore.QPointF, across, up)))
            painter.drawText(left, 42, line.GetName())
            left += painter.fontMetrics().horizontalAdvance(line.GetName()) + 8
    view = QtWidgets.QLabel()
    view.setPixmap(picture)
    return view


if __name__ == "__main__":
    main(Path(sys.argv[1]))
