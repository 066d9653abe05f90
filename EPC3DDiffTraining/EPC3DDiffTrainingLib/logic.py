"""Everything that the EPC3DDiffTraining module does, for its panel and for scripts."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from slicer import vtkMRMLNode as Node
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from EPC3DDiffLib import dependencies, scene
from EPC3DDiffLib.logic import EPC3DDiffLogic
from EPC3DDiffLib.settings import NodeSetting, Setting, Settings
from EPC3DDiffLib.worker import ConsoleReporter, OnFinished
from EPC3DDiffTrainingLib import alignment, cohort, runs, training
from EPC3DDiffTrainingLib.chain import Chain, Steps
from EPC3DDiffTrainingLib.options import STARTER, Options, checkHardware, lengthFlags
from EPC3DDiffTrainingLib.pairs import Pair, PairTable
from EPC3DDiffTrainingLib.plots import MAIN_STAGE
from EPC3DDiffTrainingLib.runs import Run
from epcdiff.errors import InputError
from epcdiff.files import PathLike, staged
from epcdiff.progress import Reporter
from epcdiff.training.settings import STAGES
from epcdiff.volumes.writing import check_writable


class TrainingSettings(Settings):
    """What the panel shows. Of these, the logic's methods read only `workFolder` and `deformable`."""

    __slots__ = ()
    workFolder, deformable = Setting(""), Setting(False)
    cbct, ct = NodeSetting(), NodeSetting()
    start, startModel, preset = Setting("Starter model"), Setting(""), Setting("fast")
    length, lengthUnit = Setting(20), Setting("minutes")
    device, gpus, preview = Setting("auto"), Setting(1), Setting(True)
    changes = Setting({})


class EPC3DDiffTrainingLogic(ScriptedLoadableModuleLogic):
    """Set `settings.workFolder`, add pairs, and train. Failures raise an `EpcdiffError` written for the user.

    The `start...` methods return at once with a job: `wait()` blocks and gives its result, and `cancel()` ends it.
    Their `reporter` gets progress, log lines and warnings as they come, and `onFinished` gets the job.
    """

    def __init__(self) -> None:
        super().__init__()
        self.settings = TrainingSettings(self.getParameterNode)
        self._table = PairTable(self.settings)
        self._job: Chain | None = None
        self._training: training.Training | None = None

    def pairs(self) -> list[Pair]:
        """The rows of the table. The other methods take a row's `number`."""
        return self._table.rows()

    def addPair(self, cbct: Node | None, ct: Node, patient: str = "", cohort: str = "", split: str = "") -> Pair:
        """Add two volumes of the scene, in any frames of reference. A CT without a CBCT gets simulated ones.

        The patient defaults to that of a row with one of these volumes, then to the CT's in the Data module.
        """
        return self._table.addVolumes(cbct, ct, patient, cohort, split)

    def addFolder(self, folder: PathLike, cohort: str = "") -> list[Pair]:
        """Add the cases below a folder, such as SynthRAD's, that are not in the table. They stay on disk."""
        return self._table.addFolder(folder, cohort)

    def editPair(self, number: int, patient: str | None = None, cohort: str | None = None) -> None:
        """A new patient goes to all rows that share a volume with this one, and they join that patient's split."""
        self._table.edit(number, patient, cohort)

    def setSplit(self, numbers: Iterable[int], split: str) -> None:
        """Put all scans of these rows' patients in "train", "validation" or "test", or "" for automatic."""
        self._table.setSplit(numbers, split)

    def removePairs(self, numbers: Iterable[int]) -> None:
        """Remove rows and their aligned copies. Their volumes, their folders and runs that use them are kept."""
        self._table.remove(numbers)

    def splits(self) -> dict[int, str]:
        """The split that training would give each pair that is not left out, by number."""
        return cohort.chosenSplits(self.pairs())

    def isReady(self, pair: Pair) -> bool:
        """Whether training can read it as it is."""
        return self._table.caseFolder(pair) is not None

    def startAlignment(
        self, again: Iterable[int] = (), *, reporter: Reporter | None = None, onFinished: OnFinished = None
    ) -> Chain:
        """Align the pairs that need it, and those numbered in `again`. The result is the table's rows.

        A pair that fails is left out of training, with the reason as its `problem`, and the others go on.
        """
        chosen = self._table.numbered(again)

        def steps() -> Steps:
            yield from self._align(reporter or ConsoleReporter(), chosen)
            return self.pairs()

        return self._start(steps(), onFinished)

    def showCheckerboard(self, number: int) -> Node:
        """Show a volume with cubes of an aligned pair's CBCT and CT in turn."""
        (pair,) = self._table.numbered([number])
        return alignment.showCheckerboard(self._table, pair, self.getParameterNode())

    def startTraining(
        self,
        start: PathLike | None = STARTER,
        *,
        preset: str | None = None,
        minutes: float | None = None,
        epochs: int | None = None,
        device: str = "auto",
        gpus: int = 1,
        preview: bool = True,
        reporter: Reporter | None = None,
        onFinished: OnFinished = None,
        **changes: Any,
    ) -> Chain:
        """Align what needs it, and train in a new folder. The result is the `Run`, which is `finished` or stopped.

        `start` is "starter" or a model file to fine-tune, or None to train the `preset` from scratch. `changes` are
        the settings of `epcdiff train`, as in `learning_rate=1e-4`. More than one of `gpus` runs under torchrun.
        """
        flags, report = Options(start, preset, minutes, epochs, changes).flags(), reporter or ConsoleReporter()
        checkHardware(device, gpus)
        self._checkPairs()
        check_writable(runs.nextRun(self._table.workFolder()).path)
        dependencies.ensureInstalled(reporter=reporter)

        def steps() -> Steps:
            yield from self._align(report)
            run = runs.nextRun(self._table.workFolder())
            with staged(run.path) as partial:
                yield from cohort.writeCohort(self._table, Run(partial).cohort, cohort.linkOrCopy, report)
                Run(partial).saveFlags(flags)
            return (yield from self._train(run, device, gpus, preview, report))

        return self._start(steps(), onFinished)

    def stop(self) -> None:
        """Have the training save its checkpoint and end. Work that is not training yet is cancelled."""
        if self._training:
            self._training.stop()
        elif self._job:
            self._job.cancel()

    def runs(self) -> list[Run]:
        """Those in the work folder, oldest first."""
        return runs.listRuns(self._table.workFolder()) if self.settings.workFolder else []

    def startResume(
        self,
        run: Run,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        device: str = "auto",
        gpus: int = 1,
        preview: bool = True,
        reporter: Reporter | None = None,
        onFinished: OnFinished = None,
    ) -> Chain:
        """Go on with a run's own cases and settings, whatever the scene holds. A new length is the whole run's."""
        flags, length = run.flags(), lengthFlags(minutes, epochs)
        checkHardware(device, gpus)
        dependencies.ensureInstalled(reporter=reporter)
        if run.finished:
            raise InputError(f"{run.path.name} is finished. To go further, fine-tune its model in a new run.")

        def steps() -> Steps:
            if length:
                run.saveFlags(flags | {"minutes": None, "epochs": None} | length)
            return (yield from self._train(run, device, gpus, preview, reporter or ConsoleReporter()))

        return self._start(steps(), onFinished)

    def showRun(self, run: Run, stage: str = MAIN_STAGE) -> dict[str, Node]:
        """Show one stage's "losses" and "validation" charts and the "results" table, and return those nodes."""
        if stage not in STAGES:
            raise InputError(f"There is no stage {stage!r}; choose from {', '.join(STAGES)}.")
        return training.showRun(self.getParameterNode(), run, stage)

    def previewVolume(self) -> Node | None:
        """The sCT that the latest run's model made of a validation scan."""
        return scene.linked(self.getParameterNode(), "preview sCT")

    def useModel(self, run: Run) -> Path:
        """Choose a run's best model in the EPC3DDiff module, and return its file."""
        if not run.files.model.exists():
            raise InputError(f"{run.path.name} has no model yet; resume it.")
        EPC3DDiffLogic().settings.model = str(run.files.model)
        return run.files.model

    def startExport(
        self,
        folder: PathLike,
        start: PathLike | None = STARTER,
        *,
        preset: str | None = None,
        minutes: float | None = None,
        epochs: int | None = None,
        gpus: int = 1,
        reporter: Reporter | None = None,
        onFinished: OnFinished = None,
        **changes: Any,
    ) -> Chain:
        """Copy the aligned cases and a train.sh into a new or empty folder. The result is the script's command.

        The other arguments are those of `startTraining`. This needs no torch.
        """
        flags, report = Options(start, preset, minutes, epochs, changes).flags(), reporter or ConsoleReporter()
        checkHardware("auto", gpus)
        self._checkPairs()
        target = Path(folder).absolute()
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise InputError(f"{target} is not empty; export to a new folder.")
        check_writable(target)

        def steps() -> Steps:
            yield from self._align(report)
            with staged(target) as partial:
                yield from cohort.writeCohort(self._table, partial / "cohort", shutil.copyfile, report)
                return training.writeClusterScript(partial, flags, gpus)

        return self._start(steps(), onFinished)

    def _checkPairs(self) -> None:
        if all(pair.problem for pair in self.pairs()):
            raise InputError("There is no pair to train on; add one, or see why those in the table are left out.")
        self.splits()

    def _align(self, reporter: Reporter, again: Iterable[Pair] = ()) -> Steps:
        deformable = self.settings.deformable
        pairs = {pair.number: pair for pair in (*alignment.waitingPairs(self._table, deformable), *again)}
        yield from alignment.alignPairs(self._table, [pairs[number] for number in sorted(pairs)], deformable, reporter)

    def _train(self, run: Run, device: str, gpus: int, preview: bool, reporter: Reporter) -> Steps:
        self._training = training.Training(self.getParameterNode(), run, reporter)
        try:
            return (yield from self._training.steps(device, gpus, preview))
        finally:
            self._training = None

    def _start(self, steps: Steps, onFinished: OnFinished) -> Chain:
        if self._job and self._job.running:
            raise InputError("Other work is going on; wait for it, or stop it.")
        self._job = Chain(steps, onFinished)
        return self._job
