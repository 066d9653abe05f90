"""The layout manager and its slice views: real MRML nodes and logics, with nothing on screen."""

import slicer
import vtk
from PySide6 import QtCore, QtWidgets
from PySide6.QtCore import Property


class qMRMLSliceWidget(QtWidgets.QWidget):
    """A real slice logic without a view."""

    def __init__(self, node):
        super().__init__()
        self._logic = slicer.vtkMRMLSliceLogic()
        self._logic.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        self._logic.SetMRMLScene(slicer.mrmlScene)
        self._logic.SetSliceNode(node)

    def sliceLogic(self):
        return self._logic

    def mrmlSliceNode(self):
        return self._logic.GetSliceNode()

    def mrmlSliceCompositeNode(self):
        return self._logic.GetSliceCompositeNode()


class qSlicerLayoutManager(QtCore.QObject):
    """Gives a slice logic to each slice node that the real layout logic makes."""

    def __init__(self):
        super().__init__()
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(slicer.mrmlScene)
        self._widgets, self._slice_logics = {}, vtk.vtkCollection()
        slicer.app.applicationLogic().SetSliceLogics(self._slice_logics)
        self.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)

    @Property(int)
    def layout(self):
        return self._logic.GetLayoutNode().GetViewArrangement()

    def layoutLogic(self):
        return self._logic

    def setLayout(self, layout):
        self._logic.GetLayoutNode().SetViewArrangement(layout)
        for node in self._logic.GetViewNodes():
            if node.IsA("vtkMRMLSliceNode"):
                if node.GetLayoutName() not in self._widgets:
                    self._widgets[node.GetLayoutName()] = widget = qMRMLSliceWidget(node)
                    self._slice_logics.AddItem(widget.sliceLogic())
                self._widgets[node.GetLayoutName()].sliceLogic().ResizeSliceNode(400, 400)

    def mrmlSliceLogics(self):
        return self._slice_logics

    def sliceWidget(self, name):
        return self._widgets.get(name)
