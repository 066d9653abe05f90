"""One split by patient, fixed before any training, and the cases that each regime takes from it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcdiff.errors import InputError
from epcdiff.training.cohorts import Case, find_cases, split_cases

MIXED = "mixed"
SINGLE = ("single-1", "single-2")
COHORTS_OF_REGIME = {SINGLE[0]: (0,), SINGLE[1]: (1,), MIXED: (0, 1)}


def pinned_cases(cohorts: Sequence[Path]) -> list[Case]:
    """Each case names its split, so that neither a run's seed nor its choice of cohorts can move a patient."""
    cases = [replace(case, cohort=number) for number, folder in enumerate(cohorts) for case in find_cases([folder])]
    if len({case.folder for case in cases}) < len(cases):
        raise InputError("The two cohorts share cases; give two separate folders.")
    splits = split_cases(cases)
    for number, folder in enumerate(cohorts):
        for split, members in splits.items():
            if not any(case.cohort == number and case.slices == (0.0, 1.0) for case in members):
                raise InputError(f"{folder} has no patient for the {split} split; a cohort needs four or more.")
    split_of = {case.patient: split for split, members in splits.items() for case in members}
    return [replace(case, split=split_of[case.patient]) for case in cases]


def learning_cases(cases: Sequence[Case], regime: str) -> list[Case]:
    """All that a training run is given. It never gets a test patient."""
    return [case for case in cases if case.cohort in COHORTS_OF_REGIME[regime] and case.split != "test"]
