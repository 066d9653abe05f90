"""The part of the panel that says what to train: the start, the length and the engine's settings."""

from functools import partial
from typing import Any

import ctk
import qt

from EPC3DDiffLib.settings import WIDGETS
from EPC3DDiffTrainingLib.logic import EPC3DDiffTrainingLogic
from EPC3DDiffTrainingLib.options import STARTER, Options
from epcdiff.commands.train import ADJUSTABLE
from epcdiff.errors import InputError
from epcdiff.training.settings import CHOICES, PRESETS, Settings

FROM_STARTER, FROM_FILE, FROM_SCRATCH = "Starter model", "Model file", "Scratch"
# By the last word of a setting's name: decimals, step and unit.
SCALES = {"rate": (7, 1e-4, ""), "mm": (0, 10.0, "mm"), "degrees": (0, 5.0, "degrees")}
LARGEST = 2**31 - 1


class OptionsPanel:
    """The settings follow the preset, except for those that the user has changed."""

    def __init__(self, ui: Any, logic: EPC3DDiffTrainingLogic) -> None:
        self.ui, self.settings, self._filling = ui, logic.settings, False
        self._defaults = Settings()
        ui.startModel.filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Readable
        ui.start.addItems([FROM_STARTER, FROM_FILE, FROM_SCRATCH])
        ui.preset.addItems(list(PRESETS))
        ui.resetButton.connect("clicked()", lambda: setattr(self.settings, "changes", {}))
        self.editors = {name: _editor(name) for name in ADJUSTABLE}
        for name, editor in self.editors.items():
            label = _label(name)
            editor.toolTip = f"{label}: {ADJUSTABLE[name]}."
            editor.connect(WIDGETS[editor.className()][0], partial(self._change, name))
            ui.settingsForm.layout().addRow(f"{label}:", editor)

    def arguments(self) -> dict[str, Any]:
        """For `startTraining` and `startExport`."""
        settings = self.settings
        return {**self._origin(), settings.lengthUnit: settings.length, "gpus": settings.gpus, **settings.changes}

    def refresh(self, idle: bool) -> None:
        ui, settings = self.ui, self.settings
        ui.optionsForm.enabled = ui.settingsForm.enabled = idle
        ui.startModel.visible = ui.startModelLabel.visible = settings.start == FROM_FILE
        ui.preset.visible = ui.presetLabel.visible = settings.start == FROM_SCRATCH
        ui.resetButton.enabled = idle and bool(settings.changes)
        ui.settingsSection.text = "Settings" + (f" ({len(settings.changes)} changed)" if settings.changes else "")
        try:
            self._defaults = Options(**self._origin()).defaults()
        except InputError:  # Train says what is wrong with the model file.
            self._defaults = Options().defaults()
        self._filling = True
        try:
            for name, editor in self.editors.items():
                value = settings.changes.get(name, getattr(self._defaults, name))
                holder = WIDGETS[editor.className()][1]
                if getattr(editor, holder) != value:
                    setattr(editor, holder, value)
        finally:
            self._filling = False

    def _origin(self) -> dict[str, Any]:
        if self.settings.start == FROM_SCRATCH:
            return {"start": None, "preset": self.settings.preset}
        return {"start": self.settings.startModel if self.settings.start == FROM_FILE else STARTER}

    def _change(self, name: str, value: Any) -> None:
        if not self._filling:
            changes = self.settings.changes | {name: value}
            if value == getattr(self._defaults, name):
                del changes[name]
            self.settings.changes = changes


def _scale(name: str) -> tuple[int, float, str]:
    return SCALES.get(name.rpartition("_")[2], (3, 0.01, ""))


def _label(name: str) -> str:
    return name.removesuffix(f"_{_scale(name)[2]}").replace("_", " ").capitalize()


def _editor(name: str) -> Any:
    if name in CHOICES:
        editor = qt.QComboBox()
        editor.addItems(list(CHOICES[name]))
        return editor
    if isinstance(getattr(Settings, name), int):
        editor = qt.QSpinBox()
    else:
        editor = qt.QDoubleSpinBox()
        editor.decimals, editor.singleStep, unit = _scale(name)
        editor.suffix = unit and f" {unit}"
    editor.maximum = LARGEST if name == "seed" else 10_000
    return editor
