"""The table of pairs, which is saved with the scene."""

import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import slicer
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene
from EPC3DDiffLib.settings import Setting, Settings
from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.training.cohorts import Case, find_cases
from epcdiff.volumes.cases import SPLITS

FORMAT_VERSION = 1
DEFAULT_COHORT = "Clinic"
ROLES = ("cbct", "ct")
PROJECTION_FILES = "projections.*"


@dataclass(frozen=True)
class Pair:
    """One row. Only its `number` is written to logs and folder names.

    Attributes:
        split: "train", "validation", "test", or empty to have one picked.
        names: of its "ct" and, unless it is a CT alone, its "cbct".
        folder: the case that it was added from; empty for volumes of the scene.
        usableAsIs: whether that folder needs no alignment.
        score, alignment: how well it was aligned, as a number and as a sentence.
        problem: why it is left out, if it is.
    """

    number: int
    patient: str
    cohort: str
    split: str
    names: dict[str, str]
    folder: str = ""
    usableAsIs: bool = False
    score: float | None = None
    alignment: str = ""
    deformable: bool = False
    problem: str = ""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)  # Scenes may share a work folder.

    @property
    def hasCbct(self) -> bool:
        return "cbct" in self.names

    @property
    def patientKey(self) -> str:
        return self.patient.casefold()


class TableSettings(Settings):
    __slots__ = ()
    pairs = Setting({"version": FORMAT_VERSION, "rows": []})


class PairTable:
    """Keeps all rows of a patient in one split, and all rows that share a volume with one patient."""

    def __init__(self, settings: Any) -> None:
        self._settings, self._stored = settings, TableSettings(settings.node)

    def rows(self) -> list[Pair]:
        stored = self._stored.pairs
        if stored["version"] > FORMAT_VERSION:
            raise InputError(f"This scene's pairs have format version {stored['version']}; update EPC3DDiff.")
        return [Pair(**row) for row in stored["rows"]]

    def numbered(self, numbers: Iterable[int]) -> list[Pair]:
        byNumber = {pair.number: pair for pair in self.rows()}
        try:
            return [byNumber[number] for number in numbers]
        except KeyError as number:
            raise InputError(f"There is no pair {number}.") from None

    def volume(self, pair: Pair, role: str) -> Node | None:
        return scene.linked(self._settings.node(), _reference(pair, role))

    def workFolder(self) -> Path:
        if not self._settings.workFolder:
            raise InputError("Choose a work folder, for the aligned scans and the runs.")
        return Path(self._settings.workFolder).absolute()

    def alignedFolder(self, pair: Pair) -> Path:
        # The key comes from a scene file, and this folder gets deleted: it must not be able to name another.
        return self.workFolder() / "aligned" / uuid.UUID(pair.key).hex

    def caseFolder(self, pair: Pair) -> Path | None:
        """What training would read. None if the pair is left out, or has yet to be aligned."""
        if pair.problem:
            return None
        if pair.usableAsIs:
            return Path(pair.folder)
        return self.alignedFolder(pair) if self._settings.workFolder and self.alignedFolder(pair).is_dir() else None

    def addVolumes(self, cbct: Node | None, ct: Node, patient: str, cohort: str, split: str) -> Pair:
        volumes = {"ct": ct} if cbct is None else {"cbct": cbct, "ct": ct}
        for role, volume in volumes.items():
            scene.checkVolume(volume, role.upper())
        if cbct is ct:
            raise InputError("The CBCT and the CT are the same volume; choose two.")
        rows, patient = self.rows(), patient.strip()
        related = self._sharing(volumes.values(), rows)
        for other in related:
            if [self.volume(other, role) for role in ROLES] == [cbct, ct] and other.names.keys() == volumes.keys():
                raise InputError(f"These volumes are pair {other.number} already.")
            patient = patient or other.patient
            if other.patientKey != patient.casefold():
                raise InputError(f"One of these volumes is in pair {other.number}, which is another patient's.")
        patient = patient or _dicomPatient(ct) or _unusedPatient(rows)
        names = {role: volume.GetName() for role, volume in volumes.items()}
        pair = _appended(rows, patient, cohort, split, names=names)
        with slicer.util.NodeModify(self._settings.node()):
            for role, volume in volumes.items():
                scene.link(self._settings.node(), _reference(pair, role), volume)
            self._store(rows)
        return pair

    def addFolder(self, folder: PathLike, cohort: str) -> list[Pair]:
        rows = self.rows()
        known = {pair.folder for pair in rows}
        added = [
            _appended(rows, case.patient, cohort or case.folder.parent.name, case.split or "", **_described(case))
            for case in find_cases([folder])
            if str(case.folder) not in known
        ]
        self._store(rows)
        return added

    def edit(self, number: int, patient: str | None, cohort: str | None) -> None:
        rows, (pair,) = self.rows(), self.numbered([number])
        if cohort is not None:
            rows = _changed(rows, [pair], cohort=_named(cohort, "cohort"))
        if patient is not None:
            renamed = replace(pair, patient=_named(patient, "patient"))
            split = next((other.split for other in _scansOf([renamed], rows) if other.split), pair.split)
            rows = _changed(rows, self._connected(pair, rows), patient=renamed.patient)
            rows = _changed(rows, _scansOf([renamed], rows), split=split)
        self._store(rows)

    def setSplit(self, numbers: Iterable[int], split: str) -> None:
        rows = self.rows()
        self._store(_changed(rows, _scansOf(self.numbered(numbers), rows), split=_checkedSplit(split)))

    def record(self, pair: Pair, **outcome: Any) -> None:
        """How aligning it went."""
        self._store(_changed(self.rows(), [pair], **outcome))

    def remove(self, numbers: Iterable[int]) -> None:
        removed = self.numbered(numbers)
        with slicer.util.NodeModify(self._settings.node()):
            self._store([pair for pair in self.rows() if pair not in removed])
            for pair in removed:
                for role in ROLES:
                    self._settings.node().RemoveNodeReferenceIDs(scene.PREFIX + _reference(pair, role))
                if self._settings.workFolder and self.alignedFolder(pair).is_dir():
                    shutil.rmtree(self.alignedFolder(pair))

    def _sharing(self, volumes: Iterable[Node | None], rows: list[Pair]) -> list[Pair]:
        present = [volume for volume in volumes if volume is not None]
        return [pair for pair in rows if any(self.volume(pair, role) in present for role in ROLES)]

    def _connected(self, pair: Pair, rows: list[Pair]) -> list[Pair]:
        """It, and the rows that share a volume with it or with one of those."""
        found = [pair]
        for member in found:
            sharing = self._sharing((self.volume(member, role) for role in ROLES), rows)
            found += [other for other in sharing if other.key not in {one.key for one in found}]
        return found

    def _store(self, rows: list[Pair]) -> None:
        self._stored.pairs = {"version": FORMAT_VERSION, "rows": [vars(pair) for pair in rows]}


def _appended(rows: list[Pair], patient: str, cohort: str, split: str, **source: Any) -> Pair:
    """Add a row to `rows`, in the split of its patient's other scans."""
    number = max((pair.number for pair in rows), default=0) + 1
    pair = Pair(number, patient, cohort.strip() or DEFAULT_COHORT, _checkedSplit(split), **source)
    scans = _scansOf([pair], rows)
    if scans and scans[0].split:
        if split and split != scans[0].split:
            raise InputError(f"This patient's pair {scans[0].number} is in the {scans[0].split} split; use that one.")
        pair = replace(pair, split=scans[0].split)
    rows[:] = [*_changed(rows, scans, split=pair.split), pair]
    return pair


def _scansOf(pairs: Iterable[Pair], rows: list[Pair]) -> list[Pair]:
    """All rows of the patients of `pairs`."""
    patients = {pair.patientKey for pair in pairs}
    return [pair for pair in rows if pair.patientKey in patients]


def _changed(rows: list[Pair], chosen: Iterable[Pair], **changes: Any) -> list[Pair]:
    keys = {pair.key for pair in chosen}
    return [replace(pair, **changes) if pair.key in keys else pair for pair in rows]


def _described(case: Case) -> dict[str, Any]:
    """A mask or projections belong to one grid, so a case that has them has been aligned."""
    names = {role: file.name for role in ROLES if (file := getattr(case, role))}
    usable = not case.cbct or bool(case.mask) or any(case.folder.glob(PROJECTION_FILES))
    return {"names": names, "folder": str(case.folder), "usableAsIs": usable}


def _reference(pair: Pair, role: str) -> str:
    return f"pair{pair.number}.{role}"


def _named(text: str, what: str) -> str:
    if not text.strip():
        raise InputError(f"The {what} needs a name.")
    return text.strip()


def _checkedSplit(split: str) -> str:
    if split and split not in SPLITS:
        raise InputError(f"The split is {split!r}; use one of {', '.join(SPLITS)}, or an empty one for automatic.")
    return split


def _dicomPatient(volume: Node) -> str:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(volume)
    patient = item and hierarchy.GetItemAncestorAtLevel(item, "Patient")
    return hierarchy.GetItemName(patient) if patient else ""


def _unusedPatient(rows: list[Pair]) -> str:
    used = {pair.patientKey for pair in rows}
    return next(f"Patient {number}" for number in count(1) if f"patient {number}" not in used)
