"""A module's settings, kept in its parameter node so that they are saved with the scene, and bound to its form."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import slicer
import vtk
from slicer import vtkMRMLNode as Node

# For each kind of widget: the signal that says it changed, and the property that holds its value.
WIDGETS = {
    "QCheckBox": ("toggled(bool)", "checked"),
    "QComboBox": ("currentTextChanged(QString)", "currentText"),
    "QDoubleSpinBox": ("valueChanged(double)", "value"),
    "QSpinBox": ("valueChanged(int)", "value"),
    "ctkPathLineEdit": ("currentPathChanged(QString)", "currentPath"),
}


class Setting:
    """An attribute of `Settings` whose value is anything that JSON can hold."""

    def __init__(self, default: Any = None) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, settings: "Settings", owner: type) -> Any:
        text = settings.node().GetParameter(self.name)
        return json.loads(text) if text else self.default

    def __set__(self, settings: "Settings", value: Any) -> None:
        settings.node().SetParameter(self.name, json.dumps(value))


class NodeSetting(Setting):
    """An attribute of `Settings` whose value is a node of the scene, or None."""

    def __get__(self, settings: "Settings", owner: type) -> Node | None:
        return settings.node().GetNodeReference(self.name)

    def __set__(self, settings: "Settings", value: Node | None) -> None:
        settings.node().SetNodeReferenceID(self.name, value and value.GetID())


class Settings:
    """Subclass it with a `Setting` for each attribute, and `__slots__ = ()` so that a misspelt name is an error."""

    __slots__ = ("node",)

    def __init__(self, parameterNode: Callable[[], Node]) -> None:
        self.node = parameterNode


class SettingsBinding(slicer.util.VTKObservationMixin):
    """Keeps each setting equal to the widget of the same name, and calls `onChanged` after any change."""

    def __init__(self, settings: Settings, ui: Any, onChanged: Callable[[], None]) -> None:
        super().__init__()
        self._settings, self._onChanged, self._showing = settings, onChanged, False
        self._widgets = {name: getattr(ui, name) for name in vars(type(settings)) if name in vars(ui)}
        self._selectors = {name: w for name, w in self._widgets.items() if w.className() == "qMRMLNodeComboBox"}
        for name, widget in self._widgets.items():
            if name in self._selectors:
                widget.setMRMLScene(slicer.mrmlScene)
            signature = (
                "currentNodeChanged(vtkMRMLNode*)" if name in self._selectors else WIDGETS[widget.className()][0]
            )
            widget.connect(signature, partial(self._store, name))
        for event in (slicer.mrmlScene.EndCloseEvent, slicer.mrmlScene.EndImportEvent):
            self.addObserver(slicer.mrmlScene, event, self._attach)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.NodeAboutToBeRemovedEvent, self._forget)
        self._attach()

    def cleanup(self) -> None:
        self.removeObservers()
        self._widgets = {}

    def _attach(self, *_: object) -> None:
        self.removeObservers(self._show)
        for name, selector in self._selectors.items():
            if not selector.noneEnabled and getattr(self._settings, name) is None and selector.nodeCount():
                setattr(self._settings, name, selector.nodeFromIndex(0))
        self.addObserver(self._settings.node(), "ModifiedEvent", self._show)
        self._show()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _forget(self, _scene: object, _event: str, node: Node) -> None:
        """Left alone, a selector would move on to the next volume, and make that the reference."""
        for selector in self._selectors.values():
            if selector.noneEnabled and selector.currentNode() is node:
                selector.setCurrentNode(None)

    def _store(self, name: str, value: Any) -> None:
        if name in self._widgets and not self._showing and not _sceneIsChanging():
            setattr(self._settings, name, value)

    def _show(self, *_: object) -> None:
        if self._showing or _sceneIsChanging():
            return
        self._showing = True
        try:
            for name, widget in self._widgets.items():
                value = getattr(self._settings, name)
                if name in self._selectors:
                    widget.setCurrentNode(value)
                elif getattr(widget, holder := WIDGETS[widget.className()][1]) != value:  # Or typing is disturbed.
                    setattr(widget, holder, value)
        finally:
            self._showing = False
        self._onChanged()


def _sceneIsChanging() -> bool:
    """Selectors jump from node to node while a scene closes or loads, and that is not the user's choice."""
    return slicer.mrmlScene.IsClosing() or slicer.mrmlScene.IsImporting()
