"""The section of the panel with the table of pairs and their alignment."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import ctk
import qt

from EPC3DDiffLib.status import StatusPanel
from EPC3DDiffTrainingLib.logic import EPC3DDiffTrainingLogic
from EPC3DDiffTrainingLib.pairs import Pair
from epcdiff.errors import InputError
from epcdiff.volumes.cases import SPLITS

COLUMNS = ("Patient", "Cohort", "Split", "Alignment")
EDITABLE = ("patient", "cohort")
AUTOMATIC = "automatic"


class PairsPanel:
    def __init__(self, ui: Any, logic: EPC3DDiffTrainingLogic, onChanged: Callable[[], None]) -> None:
        self.ui, self.logic, self.settings, self._onChanged = ui, logic, logic.settings, onChanged
        self.status = StatusPanel(ui.pairsStatus, onChanged)
        self.pairs: list[Pair] = []
        self._filling = False
        ui.workFolder.filters = ctk.ctkPathLineEdit.Dirs
        ui.pairsTable.columnCount = len(COLUMNS)
        ui.pairsTable.setHorizontalHeaderLabels(list(COLUMNS))
        header = ui.pairsTable.horizontalHeader()
        header.setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        header.setSectionResizeMode(0, qt.QHeaderView.Stretch)
        ui.split.addItems([AUTOMATIC, *SPLITS])
        ui.pairsTable.connect("cellChanged(int,int)", self.onCellChanged)
        ui.pairsTable.connect("itemSelectionChanged()", self.onSelectionChanged)
        ui.split.connect("currentTextChanged(QString)", self.onSplitChosen)
        ui.addPairButton.connect("clicked()", self.onAddPair)
        ui.addFolderButton.connect("clicked()", self.onAddFolder)
        ui.removeButton.connect("clicked()", self.onRemove)
        ui.alignButton.connect("clicked()", self.onAlign)
        ui.checkerboardButton.connect("clicked()", self.onCheckerboard)

    def refresh(self, idle: bool) -> None:
        ui = self.ui
        if self._filling:
            return
        self._filling = True
        try:
            self._fillTable()
            selected = self.selected()
            splits = {pair.split or AUTOMATIC for pair in selected}
            ui.split.currentIndex = ui.split.findText(splits.pop()) if len(splits) == 1 else -1
        finally:
            self._filling = False
        one = selected[0] if len(selected) == 1 else None
        ui.pairDetails.text, ui.pairDetails.visible = _details(one) if one else "", one is not None
        ui.workFolder.enabled = ui.deformable.enabled = ui.addFolderButton.enabled = idle
        ui.addPairButton.enabled = idle and self.settings.ct is not None
        ui.removeButton.enabled = ui.split.enabled = idle and bool(selected)
        ui.alignButton.enabled = idle and bool(self.pairs)
        ui.checkerboardButton.enabled = bool(one and one.hasCbct and self.logic.isReady(one)) and not self.status.busy

    def selected(self) -> list[Pair]:
        return [self.pairs[row] for row in sorted({item.row() for item in self.ui.pairsTable.selectedItems()})]

    def onAddPair(self) -> None:
        with self.status.working():
            self.logic.addPair(self.settings.cbct, self.settings.ct)
            self.ui.pairsTable.clearSelection()

    def onAddFolder(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.ui.addFolderButton, "Add the cases below"):
            with self.status.working():
                self.status.say(f"New cases: {len(self.logic.addFolder(folder))}.")
                self.ui.pairsTable.clearSelection()

    def onRemove(self) -> None:
        numbers = self._selectedNumbers()
        with self.status.working():
            self.ui.pairsTable.clearSelection()
            self.logic.removePairs(numbers)

    def onSelectionChanged(self) -> None:
        if not self._filling:
            self._onChanged()

    def onCellChanged(self, row: int, column: int) -> None:
        if not self._filling:
            text = self.ui.pairsTable.item(row, column).text()
            self._edit(partial(self.logic.editPair, self.pairs[row].number, **{EDITABLE[column]: text}))

    def onSplitChosen(self, split: str) -> None:
        if not self._filling:
            self._edit(partial(self.logic.setSplit, self._selectedNumbers(), "" if split == AUTOMATIC else split))

    def onAlign(self) -> None:
        if hasWorkFolder(self.ui):
            self.status.run(partial(self.logic.startAlignment, self._selectedNumbers()), lambda pairs: None)

    def onCheckerboard(self) -> None:
        with self.status.working():
            self.logic.showCheckerboard(self.selected()[0].number)

    def _selectedNumbers(self) -> list[int]:
        return [pair.number for pair in self.selected()]

    def _edit(self, change: Callable[[], None]) -> None:
        if self.status.busy:  # Its labels and log belong to the alignment; the cell goes back to what it was.
            self._onChanged()
            return
        with self.status.working():
            change()

    def _fillTable(self) -> None:
        self.pairs, splits = [], {}
        try:
            self.pairs = self.logic.pairs()
            splits = self.logic.splits() if self.pairs else {}
            self.ui.pairsSummary.text = _summary(self.pairs, splits)
        except InputError as error:
            self.ui.pairsSummary.text = str(error)
        table = self.ui.pairsTable
        table.rowCount = len(self.pairs)
        table.setVerticalHeaderLabels([str(pair.number) for pair in self.pairs])
        for row, pair in enumerate(self.pairs):
            split = pair.split or (f"{splits[pair.number]} (auto)" if pair.number in splits else "")
            for column, text in enumerate((pair.patient, pair.cohort, split, self._state(pair))):
                if table.item(row, column) is None:
                    table.setItem(row, column, _cell(editable=column < len(EDITABLE)))
                if table.item(row, column).text() != text:  # Items stay, since one may be reporting an edit.
                    table.item(row, column).setText(text)

    def _state(self, pair: Pair) -> str:
        if pair.problem:
            return "left out"
        if not pair.hasCbct:
            return "CT only"
        if not self.logic.isReady(pair):
            return "waiting"
        return "as given" if pair.score is None else f"{pair.score:.2f}"


def hasWorkFolder(ui: Any) -> bool:
    """Asks for one if need be. There is no default, since patients' scans go there."""
    if not ui.workFolder.currentPath:
        title = "Choose a work folder for the aligned scans and the runs"
        ui.workFolder.currentPath = qt.QFileDialog.getExistingDirectory(ui.workFolder, title)
    return bool(ui.workFolder.currentPath)


def _cell(editable: bool) -> Any:
    item = qt.QTableWidgetItem()
    if not editable:
        item.setFlags(qt.Qt.ItemIsEnabled | qt.Qt.ItemIsSelectable)
    return item


def _summary(pairs: list[Pair], splits: dict[int, str]) -> str:
    if not pairs:
        return "Add pairs from the scene or from a folder."
    counts = Counter(splits.get(pair.number, "left out") for pair in pairs)
    text = "Pairs: " + ", ".join(f"{counts[name]} {name}" for name in (*SPLITS, "left out") if counts[name]) + "."
    return text if counts["test"] else f"{text} A test split takes four patients, or one chosen for it."


def _details(pair: Pair) -> str:
    scans = pair.folder or ", ".join(f"{role.upper()}: {name}" for role, name in pair.names.items())
    return "\n".join(filter(None, (scans, pair.problem or pair.alignment)))
