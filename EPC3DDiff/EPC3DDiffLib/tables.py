"""The engine's tables and curves as table and plot nodes."""

from itertools import cycle

import numpy as np
import slicer
import vtk
from slicer import vtkMRMLNode as Node
from vtk.util import numpy_support

from EPC3DDiffLib.scene import resultNode
from epcdiff.analysis.curves import Curves
from epcdiff.analysis.tables import Table

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ((0.9, 0.62, 0), (0, 0.45, 0.7), (0.35, 0.35, 0.35), (0, 0.62, 0.45), (0.8, 0.47, 0.65), (0.84, 0.37, 0))


def updateTable(owner: Node, role: str, table: Table) -> Node:
    """The table node for one result of `owner`. A column with empty cells is text, since Slicer would show "nan"."""
    node = resultNode(owner, role, "vtkMRMLTableNode")
    formatted = table.formatted_rows()
    with slicer.util.NodeModify(node):
        node.RemoveAllColumns()
        for index, (name, decimals) in enumerate(zip(table.columns, table.decimals, strict=True)):
            cells = [row[index] for row in formatted]
            if decimals is not None and all(cells):
                column = numpy_support.numpy_to_vtk(np.array(cells, float), deep=True)
            else:
                column = vtk.vtkStringArray()
                for cell in cells:
                    column.InsertNextValue(cell)
            column.SetName(name)
            node.AddColumn(column)
        node.SetUseColumnTitleAsColumnHeader(True)
        node.SetLocked(True)
    return node


def updateChart(owner: Node, role: str, title: str, curves: Curves) -> Node:
    """The chart node for one result of `owner`, with a line for each curve and its values in a table node."""
    chart = resultNode(owner, role, "vtkMRMLPlotChartNode")
    values = resultNode(chart, "values", "vtkMRMLTableNode")
    with slicer.util.NodeModify(chart):
        previous = [chart.GetNthPlotSeriesNode(index) for index in range(chart.GetNumberOfPlotSeriesNodes())]
        lines = {line.GetYColumnName(): line for line in previous if line}
        for name in lines.keys() - curves.y.keys():
            slicer.mrmlScene.RemoveNode(lines[name])
        with slicer.util.NodeModify(values):
            columns = [np.asarray(column, float) for column in (curves.x, *curves.y.values())]
            slicer.util.updateTableFromArray(values, columns, [curves.x_label, *curves.y])
        for name, colour in zip(curves.y, cycle(COLOURS)):
            line = lines.get(name) or _addLine(chart, values, curves.x_label, name)
            line.SetColor(*colour)
        chart.SetTitle(title)
        chart.SetXAxisTitle(curves.x_label)
        chart.SetYAxisTitle(curves.y_label)
    return chart


def _addLine(chart: Node, values: Node, xColumn: str, yColumn: str) -> Node:
    line = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", yColumn)  # The name is its legend.
    line.SetPlotType(line.PlotTypeScatter)
    line.SetMarkerStyle(line.MarkerStyleNone)
    line.SetXColumnName(xColumn)
    line.SetYColumnName(yColumn)
    line.SetAndObserveTableNodeID(values.GetID())
    chart.AddAndObservePlotSeriesNodeID(line.GetID())
    return line
