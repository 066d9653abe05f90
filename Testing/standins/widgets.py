"""Doubles of the Slicer and CTK widgets, with the defaults that their sources give them."""

from PySide6 import QtCore, QtUiTools, QtWidgets
from PySide6.QtCore import Property, Signal

from standins.binding import wrap


def stored(qt_type, default, changed=None):
    """A Qt property that keeps its value, and calls `changed(self)` when that changes."""
    key = object()

    def read(self):
        return vars(self).get("_stored", {}).get(key, default)

    def write(self, value):
        if value != read(self):
            vars(self).setdefault("_stored", {})[key] = value
            if changed:
                changed(self)

    return Property(qt_type, read, write)


def _fill(widget, *children):
    layout = QtWidgets.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class qMRMLWidget(QtWidgets.QWidget):
    mrmlSceneChanged = Signal(object)

    def setMRMLScene(self, scene):
        self.mrmlSceneChanged.emit(scene)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeChanged = Signal(object)
    nodeTypes = stored("QStringList", [], lambda self: self._refresh())
    showChildNodeTypes = stored(bool, True, lambda self: self._refresh())
    noneEnabled = stored(bool, False, lambda self: self._refresh())
    noneDisplay = stored(str, "None", lambda self: self._refresh())
    addEnabled = stored(bool, True)
    removeEnabled = stored(bool, True)
    renameEnabled = stored(bool, False)
    selectNodeUponCreation = stored(bool, True)
    baseName = stored(str, "")

    def __init__(self, parent=None):
        super().__init__(parent)
        self._scene, self._current, self._choices, self._observers = None, None, [], []
        self._box = QtWidgets.QComboBox()
        _fill(self, self._box)
        self.setEnabled(False)

    def setMRMLScene(self, scene):
        for observer in self._observers:
            self._scene.RemoveObserver(observer)
        events = (scene.NodeAddedEvent, scene.NodeRemovedEvent) if scene else ()
        self._scene = scene
        self._observers = [scene.AddObserver(event, lambda *_: self._refresh(), 10.0) for event in events]
        self.setEnabled(scene is not None)
        self._refresh()

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        if node not in self._choices:
            node = None
        self._box.setCurrentIndex(self._choices.index(node) if node in self._choices else -1)
        if node is not self._current:
            self._current = node
            self.currentNodeChanged.emit(node)

    def nodeCount(self):
        return sum(node is not None for node in self._choices)

    def nodeFromIndex(self, index):
        return self._choices[index + self.noneEnabled]

    def _shows(self, node):
        matches = node.IsA if self.showChildNodeTypes else node.GetClassName().__eq__
        return any(map(matches, self.nodeTypes)) and not node.GetHideFromEditors()

    def _refresh(self):
        """As a combo box does, it falls to a neighbour when the current row goes, and to the first row that comes."""
        had_rows, row = bool(self._choices), max(self._box.currentIndex(), 0)
        nodes = [node for node in self._scene.GetNodes() if self._shows(node)] if self._scene else []
        self._choices = [None] * self.noneEnabled + nodes
        self._box.clear()
        self._box.addItems([(node.GetName() or "") if node else self.noneDisplay for node in self._choices])
        stays = self._current in self._choices or (self._current is None and had_rows)
        self.setCurrentNode(self._current if stays else (self._choices[: row + 1] or [None])[-1])


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    contentsCollapsed = Signal(bool)
    collapsed = stored(bool, False, lambda self: self._fold())
    HEADER_PIXELS = 24

    def __init__(self, parent=None):
        super().__init__(parent)
        self.setContentsMargins(0, self.HEADER_PIXELS, 0, 0)

    def _fold(self):
        self.setMaximumHeight(self.HEADER_PIXELS if self.collapsed else 100_000)
        self.setMinimumHeight(self.HEADER_PIXELS if self.collapsed else 0)
        self.contentsCollapsed.emit(self.collapsed)

    def paintEvent(self, _event):
        option = QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect = QtCore.QRect(0, 0, self.width(), self.HEADER_PIXELS)
        painter = QtWidgets.QStylePainter(self)
        painter.drawControl(QtWidgets.QStyle.CE_PushButtonBevel, option)
        title = f"  {'▸' if self.collapsed else '▾'}  {self.text()}"
        painter.drawText(option.rect, QtCore.Qt.AlignVCenter | QtCore.Qt.TextShowMnemonic, title)


class ctkPathLineEdit(QtWidgets.QWidget):
    Dirs, Files, Readable, Writable, Executable = 0x1, 0x2, 0x10, 0x20, 0x40
    currentPathChanged = Signal(str)
    currentPath = stored(str, "", lambda self: self._show_path())
    filters = stored(int, Dirs | Files | Readable | Executable)
    showHistoryButton = stored(bool, True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._edit, browse = QtWidgets.QLineEdit(), QtWidgets.QToolButton(text="...")
        _fill(self, self._edit, browse)

    def _show_path(self):
        self._edit.setText(self.currentPath)
        self.currentPathChanged.emit(self.currentPath)


class ctkMessageBox(QtWidgets.QMessageBox):
    """Records its text, and presses the next of `app.answers`, or else OK."""

    def exec(self):
        app = QtWidgets.QApplication.instance()
        app.messages.append(self.text())
        return app.answers.pop(0) if app.answers else self.StandardButton.Ok


class QDialog(QtWidgets.QDialog):
    """The next of `app.answers` plays the user: a function that gets the dialog and says whether to accept it."""

    def exec(self):
        return int(QtWidgets.QApplication.instance().answers.pop(0)(wrap(self)))


class QFileDialog(QtWidgets.QFileDialog):
    """Its questions return the next of `app.answers`, which is a string as in PythonQt."""

    @staticmethod
    def getSaveFileName(*_):
        return str(QtWidgets.QApplication.instance().answers.pop(0))

    getOpenFileName = getExistingDirectory = getSaveFileName


class QDesktopServices:
    @staticmethod
    def openUrl(url):
        QtWidgets.QApplication.instance().opened.append(url.toLocalFile())
        return True


class QUiLoader(QtUiTools.QUiLoader):
    def createWidget(self, className, parent=None, name=""):
        if className not in DOUBLES:
            return super().createWidget(className, parent, name)
        widget = DOUBLES[className](parent)
        widget.setObjectName(name)
        return widget


DOUBLES = {
    double.__name__: double
    for double in (qMRMLWidget, qMRMLNodeComboBox, ctkCollapsibleButton, ctkPathLineEdit, ctkMessageBox, QDialog)
}
