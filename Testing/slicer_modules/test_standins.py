"""The stand-ins behave as PythonQt was recorded to, and the .ui files use nothing that Slicer lacks."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import qt
import slicer
from standins import binding

import EPC3DDiff
import EPC3DDiffTraining

CASES = json.loads(Path(binding.__file__).with_name("conformance.json").read_text(encoding="utf-8"))
FORMS = sorted(form for one in (EPC3DDiff, EPC3DDiffTraining) for form in Path(one.__file__).parent.rglob("*.ui"))


def test_every_case_recorded_on_pythonqt_has_the_same_outcome():
    namespace, outcomes = {"qt": qt, "app": slicer.app, "log": []}, []
    for case in CASES:
        try:
            exec("\n".join(case["setup"]), namespace)
            outcome = {"repr": repr(eval(case["expr"], namespace))}
        except Exception as error:
            outcome = {"raises": type(error).__name__}
        outcomes.append({"setup": case["setup"], "expr": case["expr"], **outcome})
    assert [outcome for outcome in outcomes if outcome not in CASES] == []
    assert len(outcomes) == 69
    assert len(binding.failures) == 3, "two unknown signals and one exception in a slot are noticed"
    binding.failures.clear()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: slicer.qMRMLNodeComboBox().setNodeTypes(["vtkMRMLNode"]),
        lambda: slicer.qMRMLNodeComboBox().nodeAddedByUserAction,
        lambda: slicer.util.executePythonModule,
        lambda: slicer.arrayFromVolume,
        lambda: qt.QLabel().setTabletTrackingEnabled,
    ],
)
def test_names_that_a_supported_slicer_lacks_do_not_exist(misuse):
    with pytest.raises(AttributeError):
        misuse()


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
def test_forms_set_only_properties_that_exist_and_in_qt5_spelling(form):
    root = ElementTree.parse(form).getroot()
    declared = {item.text for item in root.iterfind("customwidgets/customwidget/class")}
    for widget in root.iter("widget"):
        kind = widget.get("class")
        assert kind.startswith("Q") or kind in declared
        assert {item.get("name") for item in widget.findall("property")} <= set(binding.members(kind, "writable"))
    assert all(flag.count("::") == 1 for tag in ("enum", "set") for x in root.iter(tag) for flag in x.text.split("|"))
