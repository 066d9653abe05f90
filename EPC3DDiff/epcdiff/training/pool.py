"""Which cases a training step draws."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from epcdiff.training.store import StoredCase

ALIKE_FROM = 8


class CasePool:
    """Draws from `cases`, which may grow meanwhile. Within a cohort, each is as likely as any other."""

    def __init__(self, cases: Sequence[StoredCase]) -> None:
        self._cases, self._known = cases, 0
        self._cohorts: dict[int, list[StoredCase]] = defaultdict(list)
        self._alike: dict[tuple[int, tuple[int, ...]], list[StoredCase]] = defaultdict(list)

    def draw(self, count: int, first_slot: int, rng: np.random.Generator) -> list[StoredCase]:
        """Cohorts take turns, whatever their sizes. `first_slot` counts the draws before this one, in all processes."""
        for one in self._cases[self._known :]:
            self._cohorts[one.case.cohort].append(one)
            self._alike[one.case.cohort, one.batch_shape_zyx].append(one)
            self._known += 1
        cohorts, drawn = sorted(self._cohorts), []
        turns = Counter(cohorts[slot % len(cohorts)] for slot in range(first_slot, first_slot + count))
        for cohort, wanted in turns.items():
            members = self._cohorts[cohort]
            if wanted >= ALIKE_FROM:  # Many small passes would leave a GPU idle, so they are all of one shape.
                members = self._alike[cohort, members[rng.integers(len(members))].batch_shape_zyx]
            drawn += [members[index] for index in rng.integers(len(members), size=wanted)]
        return drawn


def alike_groups(cases: Iterable[StoredCase]) -> list[list[StoredCase]]:
    """The cases of a group can pass through the shading networks together."""
    groups = defaultdict(list)
    for case in cases:
        groups[case.batch_shape_zyx].append(case)
    return list(groups.values())
