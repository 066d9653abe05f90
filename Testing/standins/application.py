"""`slicer.app` around a real scene with the real module logics."""

import importlib
import tempfile
from pathlib import Path
from types import SimpleNamespace

import slicer
from PySide6 import QtCore, QtWidgets
from PySide6.QtCore import Signal

from standins.binding import wrap
from standins.layout import qSlicerLayoutManager
from standins.widgets import stored

LOGICS = {
    "Colors": slicer.vtkSlicerColorLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Markups": slicer.vtkSlicerMarkupsLogic,
}


class qSlicerScriptedLoadableModule(QtCore.QObject):
    title = stored(str, "")
    helpText = stored(str, "")
    acknowledgementText = stored(str, "")
    path = stored(str, "")
    categories = stored("QStringList", [])
    dependencies = stored("QStringList", [])
    contributors = stored("QStringList", [])


class qSlicerScriptedLoadableModuleWidget(QtWidgets.QWidget):
    isEntered = stored(bool, False)


class qSlicerExtensionsManagerModel(QtCore.QObject):
    """`server` maps the extensions that can be installed to the folder of their modules."""

    interactive = stored(bool, True)

    def __init__(self):
        super().__init__()
        self.server, self.installed = {}, {}

    def isExtensionInstalled(self, name):
        return name in self.installed

    def installExtensionFromServer(self, name, restart=True):
        if self.interactive:
            QtWidgets.QApplication.instance().messages.append(f"Do you want to install '{name}' now?")
        assert not restart, "Slicer would restart"
        if name in self.server:
            self.installed[name] = self.server[name]
        return name in self.installed

    def extensionModulePaths(self, name):
        return [str(self.installed[name])]


class ctkDICOMDatabase(QtCore.QObject):
    """`files` maps SOP instance UIDs to paths."""

    isOpen = stored(bool, True)

    def __init__(self):
        super().__init__()
        self.files = {}

    def fileForInstance(self, uid):
        return str(self.files.get(uid, ""))


class qSlicerApplication(QtWidgets.QApplication):
    """Tests read `messages` (of dialogs) and `opened` (files), and put the user's replies in `answers`."""

    startupCompleted = Signal()
    temporaryPath = stored(str, "")

    def __init__(self):
        super().__init__(["Slicer"])
        self._home = tempfile.TemporaryDirectory()
        self._main_window = QtWidgets.QMainWindow(objectName="qSlicerMainWindow")
        slicer.app, slicer.modules, slicer.mrmlScene = wrap(self), SimpleNamespace(), slicer.vtkMRMLScene()
        self._logic = _application_logic(slicer.mrmlScene, Path(self._home.name))
        self._layout_manager = qSlicerLayoutManager()
        self.reset(self._home.name)

    def reset(self, temporary_path):
        """An empty scene, and no memory of the last test."""
        slicer.mrmlScene.Clear()
        self.temporaryPath = str(temporary_path)
        self.messages, self.answers, self.opened = [], [], []
        self.extensions, self.database = qSlicerExtensionsManagerModel(), ctkDICOMDatabase()
        slicer.dicomDatabase = wrap(self.database)

    def applicationLogic(self):
        return self._logic

    def layoutManager(self):
        return self._layout_manager

    def extensionsManagerModel(self):
        return self.extensions

    def testingEnabled(self):
        return False

    def load_module(self, name):
        """Instantiate a scripted module's class, as Slicer does when it starts."""
        source = importlib.import_module(name)
        module = qSlicerScriptedLoadableModule()
        module.path = source.__file__
        setattr(slicer.modules, name.lower(), wrap(module))
        setattr(slicer.modules, f"{name}Instance", getattr(source, name)(wrap(module)))

    def open_module(self, name):
        """Build and enter a module's panel; returns its Python widget."""
        parent = qSlicerScriptedLoadableModuleWidget()
        QtWidgets.QVBoxLayout(parent)
        widget = getattr(importlib.import_module(name), f"{name}Widget")(wrap(parent))
        widget.setup()
        parent.isEntered = True
        if hasattr(widget, "enter"):
            widget.enter()
        parent.show()
        return widget

    def close_module(self, widget):
        widget.cleanup()
        for selector in slicer.util.findChildren(widget.parent, className="qMRMLNodeComboBox"):
            selector.blockSignals(True)
            selector.setMRMLScene(None)
        widget.parent.hide()


def _application_logic(scene, home):
    colours = home / "share" / "ColorFiles"
    colours.mkdir(parents=True)
    lines = (f"{i} label{i} {i * 97 % 256} {i * 57 % 256} {i * 151 % 256} {255 * bool(i)}\n" for i in range(256))
    (colours / "GenericColors.txt").write_text("".join(lines))
    (colours / "GenericAnatomyColors.txt").write_text((colours / "GenericColors.txt").read_text())
    cache, input_output = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(home / "cache"))
    input_output.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(input_output)
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    application.SetTemporaryPath(str(home))
    application.SetHomeDirectory(str(home))
    application.SetShareDirectory("share")
    for name, logic_class in LOGICS.items():
        logic = logic_class()
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
    return application
