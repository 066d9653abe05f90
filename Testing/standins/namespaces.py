"""Puts the stand-ins where Slicer's code imports them from."""

import inspect
import sys
from types import ModuleType, SimpleNamespace

import slicer
import slicer.util
from PySide6 import QtCore, QtGui, QtWidgets

from standins import scripted, widgets
from standins.application import qSlicerApplication
from standins.binding import API, Enums, proxy_class


class SampleDataLogic:
    @staticmethod
    def registerCustomSampleDataSource(*, category, sampleName, uris, nodeNames, customDownloader, thumbnailFileName):
        assert isinstance(uris, str), "Slicer takes the length of `uris`, even with a downloader"
        source = SimpleNamespace(
            sampleName=sampleName, customDownloader=customDownloader, thumbnailFileName=thumbnailFileName
        )
        vars(slicer.modules).setdefault("sampleDataSources", {}).setdefault(category, []).append(source)


def install():
    _remove_what_slicer_lacks()
    qt, ctk = _module("qt", Qt=Enums(QtCore.Qt)), _module("ctk")
    for name in API["classes"]:
        source = next((source for source in (widgets, QtWidgets, QtGui, QtCore) if hasattr(source, name)), None)
        if source:
            namespace = qt if name.startswith("Q") else ctk if name.startswith("ctk") else slicer
            setattr(namespace, name, proxy_class(getattr(source, name)))
    sys.modules["slicer.ScriptedLoadableModule"] = slicer.ScriptedLoadableModule = scripted
    _module("SampleData", SampleDataLogic=SampleDataLogic)
    return qSlicerApplication()


def _module(name, **contents):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(contents)
    return module


def _remove_what_slicer_lacks():
    """The wheel copies `slicer.util` into `slicer`, and has functions that Slicer 5.10 does not."""
    for name, value in list(vars(slicer.util).items()):
        if getattr(value, "__module__", None) != slicer.util.__name__ or name.startswith("_"):
            continue
        vars(slicer).pop(name, None)
        if inspect.isfunction(value) and name not in API["slicer.util"]:
            delattr(slicer.util, name)
