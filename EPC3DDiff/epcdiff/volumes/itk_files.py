"""Calls into SimpleITK's readers and writers: on any path, within the size limit, and with one-line failures."""

import math
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import SimpleITK as sitk

from epcdiff.errors import InputError

MAX_VOXELS = 2**31
DETACHED_HEADERS = (".mhd", ".nhdr", ".hdr")
_STDERR = 2
_process_settings = threading.RLock()


def check_size(size: Sequence[int], path: Path) -> None:
    if math.prod(size) > MAX_VOXELS:
        shape = " x ".join(map(str, size))
        raise InputError(f"{path} has {shape} voxels, and the limit is {MAX_VOXELS:,}; crop or downsample it.")


def extension(path: Path) -> str:
    """The suffix that names the format, both parts of .nii.gz included."""
    return "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix


@contextmanager
def itk_call(failure: str) -> Iterator[None]:
    """Silence ITK and the C libraries under it, which print to stderr, and raise `failure` if they give up."""
    with _process_settings, ExitStack() as restore:
        restore.callback(sitk.ProcessObject.SetGlobalWarningDisplay, sitk.ProcessObject.GetGlobalWarningDisplay())
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        with suppress(OSError), Path(os.devnull).open("wb") as nowhere:  # A windowed program may have no stderr.
            stderr = os.dup(_STDERR)
            restore.callback(os.close, stderr)
            restore.callback(os.dup2, stderr, _STDERR)
            os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        except RuntimeError as error:
            raise InputError(failure) from error


@contextmanager
def name_to_read(path: Path, copy: bool = False) -> Iterator[str]:
    """A name under which ITK can read `path`: its own, or that of a temporary copy."""
    if not copy and _suits_itk(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield str(shutil.copyfile(path, _plain_name(folder, path)))


@contextmanager
def name_to_write(path: Path) -> Iterator[str]:
    """A name under which ITK can write `path`: its own, or a temporary one that is then moved there."""
    if _suits_itk(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield str(_plain_name(folder, path))
        shutil.move(_plain_name(folder, path), path)


def _suits_itk(path: Path) -> bool:
    """A name that is not valid Unicode aborts the process. On Windows, C's fopen wants a short ASCII one."""
    name = str(path.absolute())
    is_unicode = name == name.encode(errors="replace").decode()
    if path.suffix.lower() in DETACHED_HEADERS:  # It names its pixel file, so it cannot be moved or renamed.
        if not is_unicode:
            raise InputError(f"The path {name!a} is not valid Unicode; rename it.")
        return True
    is_portable = os.name != "nt" or (name.isascii() and len(name) < 260)
    return is_unicode and is_portable and extension(path) not in (".MHA", ".NII", ".NII.GZ")


def _plain_name(folder: str, path: Path) -> Path:
    return Path(folder, "volume" + extension(path).lower().encode("ascii", "ignore").decode())
