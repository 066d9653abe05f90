"""Finding cases on disk, and splitting them by patient. Importing this needs no torch."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.volumes.cases import NOTES_FILE, NOTES_VERSION, SPLITS
from epcdiff.volumes.writing import EXTENSIONS

HELD_OUT_SHARE = 0.15
SIMULATIONS_PER_CT = 4


@dataclass(frozen=True)
class Case:
    """A case without a CBCT gets a simulated one, number `simulation`. Only `slices` of its length count."""

    folder: Path
    cohort: int
    patient: str
    split: str | None
    ct: Path
    cbct: Path | None
    mask: Path | None
    simulation: int = 0
    slices: tuple[float, float] = (0.0, 1.0)


def find_cases(cohorts: Sequence[PathLike]) -> list[Case]:
    """Every folder with a `ct` volume, at any depth. Cases with one parent folder are one cohort, as in SynthRAD."""
    parents: dict[Path, int] = {}
    cases: dict[Path, Case] = {}
    for root in (Path(cohort).resolve() for cohort in cohorts):
        if not root.is_dir():
            raise InputError(f"{root} is not a folder; a cohort is a folder of cases.")
        folders = sorted({file.parent for file in root.rglob("*") if _role(file) in ("ct", "cbct")})
        folders = [folder for folder in folders if not any(part[0] == "." for part in folder.relative_to(root).parts)]
        if not folders:
            raise InputError(
                f"{root} holds no cases: folders with cbct, ct and mask volumes, as `epcdiff align` writes."
            )
        for folder in folders:
            cases[folder] = _read_case(folder, parents.setdefault(folder.parent, len(parents)))
    return list(cases.values())


def split_cases(cases: Sequence[Case], seed: int = 0) -> dict[str, list[Case]]:
    """Cases by split. A patient is in one split only, except a lone patient, whose top slices validate."""
    split_of: dict[str, str] = {}
    for case in cases:
        if case.split and split_of.setdefault(case.patient, case.split) != case.split:
            raise InputError(f"{case.folder} is in another split than an earlier scan of its patient; use one split.")
    for cohort in sorted({case.cohort for case in cases}):
        patients = {case.patient for case in cases if case.cohort == cohort}
        free = sorted(patients - split_of.keys(), key=lambda patient: _digest([seed, patient]))
        for split, fewest_patients in (("validation", 2), ("test", 4)):
            if len(patients) >= fewest_patients and split not in map(split_of.get, patients):
                for _ in range(min(max(1, round(HELD_OUT_SHARE * len(patients))), len(free) - 1)):
                    split_of[free.pop()] = split
        split_of.update(dict.fromkeys(free, "train"))

    scans = [replace(case, simulation=n) for case in cases for n in range(1 if case.cbct else SIMULATIONS_PER_CT)]
    splits = {split: [case for case in scans if split_of[case.patient] == split] for split in SPLITS}
    if not splits["train"]:
        raise InputError("No case is in the training split.")
    if not splits["validation"]:
        splits["validation"] = [replace(case, slices=(0.8, 1.0)) for case in splits["train"]]
        splits["train"] = [replace(case, slices=(0.0, 0.8)) for case in splits["train"]]
    return splits


def fingerprint(splits: dict[str, list[Case]]) -> str:
    """Changes with the cases or their splits, but not when the cohorts move, and reveals no name."""
    return _digest([[split, case.cohort, case.folder.name] for split, cases in splits.items() for case in cases])


def _digest(values: Iterable[object]) -> str:
    return hashlib.sha256(json.dumps(list(values)).encode()).hexdigest()


def _role(file: Path) -> str | None:
    stem, dot, extension = file.name.lower().partition(".")
    return stem if dot + extension in EXTENSIONS else None


def _read_case(folder: Path, cohort: int) -> Case:
    volumes: dict[str | None, Path] = {}
    for file in sorted(folder.iterdir()):
        if (role := _role(file)) in ("cbct", "ct", "mask") and volumes.setdefault(role, file) != file:
            raise InputError(f"{folder} has both {volumes[role].name} and {file.name}; keep one.")
    if "ct" not in volumes:
        raise InputError(f"{folder} has a CBCT but no ct volume, which training needs.")
    patient, split = _read_notes(folder / NOTES_FILE)
    return Case(folder, cohort, patient or folder.name, split, volumes["ct"], volumes.get("cbct"), volumes.get("mask"))


def _read_notes(path: Path) -> tuple[str | None, str | None]:
    if not path.exists():
        return None, None
    try:
        notes = json.loads(path.read_bytes())
        patient, split, is_newer = notes.get("patient"), notes.get("split"), notes.get("version", 1) > NOTES_VERSION
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object with a patient and a split: {error}") from error
    if is_newer:
        raise InputError(f"{path} has format version {notes['version']}; update EPC3DDiff to open it.")
    if split and split not in SPLITS:
        raise InputError(f"The split in {path} is {split!r}; use one of {', '.join(SPLITS)}.")
    return None if patient is None else str(patient), split
