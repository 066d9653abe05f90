"""From the table of pairs to the folder of cases that the engine trains on."""

import json
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from EPC3DDiffTrainingLib.chain import Steps
from EPC3DDiffTrainingLib.pairs import PROJECTION_FILES, Pair, PairTable
from epcdiff.errors import InputError
from epcdiff.progress import Reporter
from epcdiff.training.cohorts import Case, find_cases, split_cases
from epcdiff.volumes.cases import NOTES_FILE, NOTES_VERSION, SPLITS

PAUSE_EVERY_SECONDS = 0.1


def chosenSplits(rows: list[Pair]) -> dict[int, str]:
    """The split of each pair that is not left out, by number; automatic ones are picked by the engine's rule."""
    pairs = [pair for pair in rows if not pair.problem]
    cohorts = _numbered(pair.cohort for pair in pairs)
    scanned = {pair.patientKey for pair in pairs if pair.hasCbct}
    cases = []
    for pair in pairs:
        # A simulated CBCT says nothing about the clinic's scanner, so real ones validate and test.
        split = pair.split or ("train" if scanned and pair.patientKey not in scanned else None)
        cases.append(Case(Path(), cohorts[pair.cohort], pair.patientKey, split, Path(), Path(), None))
    splits = split_cases(cases)
    # A lone patient validates too, on a few slices, but counts as training.
    splitOf = {case.patient: split for split in reversed(SPLITS) for case in splits[split]}
    return {pair.number: splitOf[pair.patientKey] for pair in pairs}


def writeCohort(table: PairTable, folder: Path, place: Callable[[Path, Path], object], reporter: Reporter) -> Steps:
    """Steps that `place` each usable pair's files in `folder`, with numbers for patients and cohorts."""
    sources = [(pair, source) for pair in table.rows() if (source := table.caseFolder(pair))]
    if not sources:
        raise InputError("Every pair is left out; select one in the table to see why.")
    pairs = [pair for pair, _ in sources]
    splits = chosenSplits(pairs)
    cohorts, patients = _numbered(pair.cohort for pair in pairs), _numbered(pair.patientKey for pair in pairs)
    paused = time.monotonic()
    for done, (pair, source) in enumerate(sources):
        reporter.progress("Gathering cases", done, len(sources))
        target = folder / f"cohort{cohorts[pair.cohort]}" / f"pair{pair.number:03}"
        target.mkdir(parents=True)
        case = readCase(source)
        for file in filter(None, (case.cbct, case.ct, case.mask, *source.glob(PROJECTION_FILES))):
            place(file, target / file.name)
        patient = f"patient{patients[pair.patientKey]}"
        notes = {"version": NOTES_VERSION, "patient": patient, "split": splits[pair.number]}
        (target / NOTES_FILE).write_text(json.dumps(notes), encoding="utf-8")
        if time.monotonic() - paused > PAUSE_EVERY_SECONDS:
            yield None
            paused = time.monotonic()


def readCase(folder: Path) -> Case:
    return find_cases([folder])[0]


def linkOrCopy(source: Path, target: Path) -> None:
    """A hard link takes no time or space, but cannot reach another drive."""
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names), start=1)}
