"""Aligns pairs one after another, each in the worker, and shows how well they fit."""

from functools import partial
from pathlib import Path

from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene, views
from EPC3DDiffLib.worker import Job, WorkerError, engineCommand
from EPC3DDiffTrainingLib.chain import Steps
from EPC3DDiffTrainingLib.cohort import readCase
from EPC3DDiffTrainingLib.pairs import ROLES, Pair, PairTable
from epcdiff.errors import InputError
from epcdiff.progress import Reporter
from epcdiff.volumes.alignment import checkerboard
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.writing import check_writable, write_image


def waitingPairs(table: PairTable, deformable: bool) -> list[Pair]:
    """Those that have not been aligned, or not in this way."""
    return [
        pair
        for pair in table.rows()
        if not pair.problem
        and (table.caseFolder(pair) is None or (pair.score is not None and pair.deformable != deformable))
    ]


def alignPairs(table: PairTable, pairs: list[Pair], deformable: bool, reporter: Reporter) -> Steps:
    """Steps that make a case of each pair, or record why it is left out."""
    for done, pair in enumerate(pairs):
        check_writable(table.alignedFolder(pair))
        reporter.progress("Aligning", done, len(pairs))
        try:
            if pair.hasCbct:
                job = Job(partial(_command, table, pair, deformable), reporter=_WarningsOf(pair, reporter))
                yield job
                _recordSuccess(table, pair, deformable, job, reporter)
            elif not pair.folder:
                write_image(scene.imageFromVolume(_volume(table, pair, "ct")), table.alignedFolder(pair) / "ct.mha")
                table.record(pair, problem="", alignment="Its CBCTs will be simulated.")
                yield None
        except _VolumeRemoved as error:
            if table.caseFolder(pair):
                reporter.warning(f"Pair {pair.number} keeps its alignment. {error}")
            else:
                _leaveOut(table, pair, error, reporter)
        except (InputError, WorkerError) as error:
            _leaveOut(table, pair, error, reporter)


def showCheckerboard(table: PairTable, pair: Pair, owner: Node) -> Node:
    folder = table.caseFolder(pair)
    case = readCase(folder) if folder else None
    if case is None or case.cbct is None:
        raise InputError(f"Pair {pair.number} has no aligned CBCT and CT to show.")
    volume = scene.resultNode(owner, "checkerboard", "vtkMRMLScalarVolumeNode")
    volume.SetName(f"Pair {pair.number} checkerboard")
    scene.updateVolume(volume, checkerboard(read_image(case.cbct), read_image(case.ct)))
    views.showAlone(volume)
    return volume


class _VolumeRemoved(InputError):
    pass


class _WarningsOf(Reporter):
    def __init__(self, pair: Pair, reporter: Reporter) -> None:
        self._number, self._reporter = pair.number, reporter

    def warning(self, message: str) -> None:
        self._reporter.warning(f"Pair {self._number}: {message}")


def _command(table: PairTable, pair: Pair, deformable: bool, job: Job) -> list[str]:
    if pair.folder:
        scans = [Path(pair.folder, pair.names[role]) for role in ROLES]
    else:
        cbct, ct = (_volume(table, pair, role) for role in ROLES)
        scans = [job.folder / f"{role}.mha" for role in ROLES]
        write_image(scene.imageFromVolume(cbct, "CBCT"), scans[0])
        write_image(scene.imageInFrame(ct, cbct, "CT", whole=True), scans[1])
    return engineCommand("align", *scans, output=table.alignedFolder(pair), deformable=deformable)


def _volume(table: PairTable, pair: Pair, role: str) -> Node:
    volume = table.volume(pair, role)
    if volume is None:
        raise _VolumeRemoved(f"Its {role.upper()} is no longer in the scene.")
    return volume


def _recordSuccess(table: PairTable, pair: Pair, deformable: bool, job: Job, reporter: Reporter) -> None:
    if job.error:
        raise job.error
    score = next(event["score"] for event in job.events if event["event"] == "alignment")
    summary = job.messages("info")[-1]
    table.record(pair, score=score, alignment=summary, deformable=deformable, problem="", usableAsIs=False)
    reporter.info(f"Pair {pair.number}: {summary}")


def _leaveOut(table: PairTable, pair: Pair, error: Exception, reporter: Reporter) -> None:
    table.record(pair, score=None, alignment="", problem=str(error))
    reporter.warning(f"Pair {pair.number} is left out. {error}")
