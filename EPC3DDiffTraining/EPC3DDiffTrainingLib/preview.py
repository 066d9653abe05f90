"""The sCT that a run's best model so far makes of a validation scan, between that CBCT and its CT."""

import shutil
from pathlib import Path

import SimpleITK as sitk
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene, views
from EPC3DDiffLib.worker import Cancelled, Job, engineCommand
from EPC3DDiffTrainingLib import layout
from EPC3DDiffTrainingLib.runs import Run
from epcdiff.progress import SILENT, Reporter
from epcdiff.training.cohorts import find_cases
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like
from epcdiff.volumes.reading import read_image

ROLES = ("preview CBCT", "preview sCT", "preview CT")
RUN_ATTRIBUTE = scene.PREFIX + "Run"
MOST_STEPS_WHILE_TRAINING = 10


class Preview:
    """Creating it loads the two scans. A run of CTs alone has no CBCT to show, and gets no preview."""

    def __init__(self, owner: Node, run: Run, reporter: Reporter) -> None:
        self._owner, self._run, self._reporter = owner, run, reporter
        cases = [case for case in find_cases([run.cohort]) if case.cbct and case.split != "test"]
        case = min(cases, key=lambda case: case.split != "validation", default=None)
        self.cbct: Path | None = case.cbct if case else None
        if case and case.cbct:
            cbct, ct = read_image(case.cbct), read_image(case.ct)
            self._update("preview CBCT", image_like(hounsfield_array(cbct), cbct))
            self._update("preview sCT", sitk.Cast(cbct, sitk.sitkFloat32) * 0 + AIR_HU)
            self._update("preview CT", ct)

    def start(self, device: str | None) -> Job:
        """Without a device it is a quick one on the CPU, which leaves the GPU's memory to the training."""
        from epcdiff.model.card import read_architecture

        def prepare(job: Job) -> list[str]:
            # Windows could not replace the run's model while this worker had it open.
            model = shutil.copyfile(self._run.files.model, job.folder / "model.safetensors")
            steps = None if device else min(read_architecture(model).sampling_steps, MOST_STEPS_WHILE_TRAINING)
            options = {"model": model, "steps": steps, "device": device or "cpu"}
            return engineCommand("synthesize", self.cbct, output="sct.mha", **options)

        def collect(job: Job) -> None:
            self._update("preview sCT", read_image(job.folder / "sct.mha"))

        return Job(prepare, collect, SILENT, self._explainFailure)

    def _explainFailure(self, job: Job) -> None:
        if job.error and not isinstance(job.error, Cancelled):
            self._reporter.warning(f"The preview failed, which does not affect the training. {job.error}")

    def _update(self, role: str, image: sitk.Image) -> None:
        volume = scene.resultNode(self._owner, role, "vtkMRMLScalarVolumeNode")
        if volume.GetImageData() is None:
            views.setWindow(volume, *views.WINDOW_HU)
        volume.SetName(f"{self._run.path.name} {role}")
        volume.SetAttribute(RUN_ATTRIBUTE, str(self._run.path))
        scene.updateVolume(volume, image)


def showPreview(owner: Node, run: Run) -> None:
    """The views stay empty if the scene's preview is another run's."""
    volumes = (scene.linked(owner, role) for role in ROLES)
    layout.showScans(*(one if one and one.GetAttribute(RUN_ATTRIBUTE) == str(run.path) else None for one in volumes))
