"""From a CBCT node, through the worker, to a synthetic CT node that knows how it was made."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import slicer
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene, views
from EPC3DDiffLib.worker import Job, OnFinished, engineCommand
from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.progress import Reporter
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.writing import write_image

PROVENANCE = scene.PREFIX + "Provenance"
UNCERTAINTY_WINDOW_HU = (0.0, 100.0)


def startSynthesis(
    cbct: Node,
    planningCt: Node | None,
    uncertainty: bool,
    options: dict[str, Any],
    reporter: Reporter | None,
    onFinished: OnFinished,
) -> Job:
    def prepare(job: Job) -> list[str]:
        write_image(scene.imageFromVolume(cbct, "CBCT"), job.folder / "cbct.mha")
        if planningCt is not None:
            write_image(scene.imageInFrame(planningCt, cbct, "planning CT", whole=True), job.folder / "planning.mha")
        return engineCommand(
            "synthesize",
            "cbct.mha",
            output="sct.mha",
            uncertainty="uncertainty.mha" if uncertainty else None,
            planning_ct=planningCt and "planning.mha",
            filled=planningCt and "filled.seg.nrrd",
            **options,
        )

    def collect(job: Job) -> Node:
        if not slicer.mrmlScene.IsNodePresent(cbct):
            raise InputError("The CBCT was removed from the scene, so its synthetic CT has no place there.")
        sct = scene.addVolume(read_image(job.folder / "sct.mha"), f"{cbct.GetName()} sCT", cbct)
        views.setWindow(sct, *views.WINDOW_HU)
        scene.link(sct, "source", cbct)
        derivation = next(event["description"] for event in job.events if event["event"] == "synthesis")
        sct.SetAttribute(PROVENANCE, json.dumps({"derivation": derivation, "warnings": job.messages("warning")}))
        if uncertainty:
            spread = scene.addVolume(read_image(job.folder / "uncertainty.mha"), f"{sct.GetName()} uncertainty", cbct)
            views.setWindow(spread, *UNCERTAINTY_WINDOW_HU, "Viridis")
            scene.link(sct, "uncertainty", spread)
        if planningCt is not None:
            mask, names = read_image(job.folder / "filled.seg.nrrd"), {1: "Filled from the planning CT"}
            scene.link(sct, "filled", scene.addSegmentation(mask, names, f"{sct.GetName()} filled", sct))
        return sct

    return Job(prepare, collect, reporter, onFinished)


def batchCommand(inputs: Iterable[PathLike], folder: Path, dicom: bool, options: dict[str, Any]) -> list[str]:
    scans = [Path(path).absolute() for path in inputs]
    if not scans:
        raise InputError("There are no scans to synthesize.")
    # For a single scan, the command wants the result's own name.
    output = folder if len(scans) > 1 else folder / f"{scans[0].stem}-sct{'' if dicom else '.nrrd'}"
    return engineCommand("synthesize", *scans, output=output, format="dicom" if dicom else None, **options)


def samplingOptions(model: PathLike | None, steps: int | None, seed: int, device: str) -> dict[str, Any]:
    if model and not Path(model).is_file():
        raise InputError(f"The model file {model} does not exist.")
    return {"model": Path(model).absolute() if model else None, "steps": steps or None, "seed": seed, "device": device}


def provenance(sct: Node | None) -> dict[str, Any]:
    """The "derivation", which names the model and settings, and the "warnings" of a volume that was made here."""
    recorded = sct and sct.GetAttribute(PROVENANCE)
    return json.loads(recorded) if recorded else {"derivation": "not recorded", "warnings": []}
