"""Simulates scans on every spare core while training goes on, since a GPU would otherwise wait for them."""

import multiprocessing
import os
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff.errors import EpcdiffError
from epcdiff.model.resampling import Box, part_of
from epcdiff.tensors import sent, to_tensor
from epcdiff.training.starter.anatomy import SourceCT
from epcdiff.training.starter.scans import Block, simulate_block
from epcdiff.training.store import Part, StoredCase
from epcdiff.volumes.reading import read_image

HELD_OUT_ONE_IN = 14
VALIDATION_BLOCKS = [Block("validation", True, 0), *(Block("validation", False, number) for number in range(6))]
MOST_BLOCKS = {True: 240, False: 1500}  # detailed or not; 55 GB in all
TRAINING_BYTES = 30e9  # of GPU memory that scans must leave free

_patients: dict[str, list[SourceCT]] = {}  # by split; the workers inherit them


class _ResidentCase(StoredCase):
    """Stays on the GPU once it has been read, while there is room."""

    def levels(self, name: Part, box: Box) -> torch.Tensor:
        if name not in self._kept:
            if not _gpu_has_room():
                return super().levels(name, box)
            self._kept[name] = sent(to_tensor(np.load(self.folder / f"{name}.npy")), torch.device("cuda"))
        return part_of(self._kept[name], box)

    @cached_property
    def _kept(self) -> dict[Part, torch.Tensor]:
        return {}


def _gpu_has_room() -> bool:
    if not torch.cuda.is_available():
        return False
    return torch.cuda.memory_allocated() < torch.cuda.get_device_properties(0).total_memory - TRAINING_BYTES


class ScanSupply:
    """`scans` holds all the cases of each split so far, and `detailed` those with the model's voxels. Both grow.

    It forks, so make it before CUDA is first used.
    """

    def __init__(self, cts: Sequence[Path], root: Path, workers: int, detailed_share: float) -> None:
        # Thread pools do not survive a fork.
        torch.set_num_threads(1)
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
        sources = [SourceCT(read_image(path)) for path in cts]
        held_out = [source for source in sources if source.coarse][::HELD_OUT_ONE_IN]
        _patients.update(validation=held_out, train=[source for source in sources if source not in held_out])

        self.scans: dict[str, list[StoredCase]] = defaultdict(list)
        self.detailed: dict[str, list[StoredCase]] = defaultdict(list)
        self.detailed_share = detailed_share  # of the blocks ordered so far, to aim for
        self._root, self._first, self._ordered = root, list(VALIDATION_BLOCKS), Counter[bool]()
        self._awaited = set(VALIDATION_BLOCKS)
        self._failure: BaseException | None = None
        self._pool = multiprocessing.get_context("fork").Pool(workers, os.nice, (19,))
        for _ in range(workers):
            self._order()

    def wait_for(self, cases: list[StoredCase], count: int) -> None:
        """Until every validation block is in, and one of its lists is that long."""
        while not self._failure and any(len(cases) < count or block.split != "train" for block in list(self._awaited)):
            time.sleep(0.2)
        if self._failure:
            raise self._failure
        if len(cases) < count:
            raise EpcdiffError(f"Only {len(cases)} scans could be simulated from these CTs; {count} are needed.")

    def close(self) -> None:
        self._pool.terminate()

    def _order(self) -> None:
        if self._first:
            block = self._first.pop(0)
        else:
            wanted = self._ordered[True] < self.detailed_share * self._ordered.total()
            kinds = [kind for kind in (wanted, not wanted) if self._ordered[kind] < MOST_BLOCKS[kind]]
            if not kinds:
                return
            block = Block("train", kinds[0], self._ordered[kinds[0]])
            self._ordered[block.detailed] += 1
            self._awaited.add(block)
        self._pool.apply_async(_simulate, (block, self._root), {}, self._receive, self._fail)

    def _receive(self, delivery: tuple[Block, list[StoredCase]]) -> None:
        block, cases = delivery
        self.scans[block.split] += cases
        if block.detailed:
            self.detailed[block.split] += cases
        with suppress(ValueError):  # The pool was closed meanwhile.
            self._order()
        self._awaited.remove(block)

    def _fail(self, error: BaseException) -> None:
        traceback.print_exception(error)  # Training may go on for hours before it next waits.
        self._failure = error


def _simulate(block: Block, root: Path) -> tuple[Block, list[StoredCase]]:
    cases = simulate_block(block, _patients[block.split], root)
    return block, [_ResidentCase(one.case, one.folder) for one in cases]
