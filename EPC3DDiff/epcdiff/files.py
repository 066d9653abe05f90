"""Outputs appear whole or not at all, and never on top of an input."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from epcdiff.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def staged(destination: PathLike) -> Iterator[Path]:
    """Yield a path to write a file or folder to; it moves to `destination` only if the block succeeds.

    Files written beside it, such as the pixels of a .mhd header, move with it. A folder that exists already
    gains the staged files and keeps its others.
    """
    destination = Path(destination).absolute()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=destination.parent) as staging:
        yield Path(staging, destination.name)
        for file in sorted(path for path in Path(staging).rglob("*") if path.is_file()):
            target = destination.parent / file.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def protect_inputs(inputs: Iterable[PathLike | None], outputs: Iterable[PathLike | None]) -> None:
    """Refuse outputs that are an input under any name, or that are each other."""
    sources = [Path(path) for path in inputs if path is not None and Path(path).exists()]
    targets = [Path(path) for path in outputs if path is not None]
    for target in targets:
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(f"{target} is an input; choose another output.")
    if len({target.resolve() for target in targets}) < len(targets):
        raise InputError("Two outputs have the same path; give each its own.")
