"""A case: a folder with a CBCT, its CT and a mask on one grid, as in SynthRAD."""

import json
from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk

from epcdiff.errors import InputError
from epcdiff.files import PathLike, staged
from epcdiff.volumes.writing import check_writable, write_image

CASE_FILES = ("cbct.mha", "ct.mha", "mask.mha")
NOTES_FILE = "case.json"
NOTES_VERSION = 1
SPLITS = ("train", "validation", "test")


def case_outputs(folder: Path) -> list[Path]:
    """What `write_case` would write to. A path that cannot become a case is refused."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a case is a folder; choose another output.")
    check_writable(folder)
    return [folder, *(folder / name for name in CASE_FILES)]


def write_case(
    folder: PathLike, cbct_ct_mask: Sequence[sitk.Image], patient: str | None = None, split: str | None = None
) -> None:
    """Cases with the same `patient` stay in one split. Without a `split`, training picks one."""
    with staged(folder) as partial:
        for name, image in zip(CASE_FILES, cbct_ct_mask, strict=True):
            write_image(image, partial / name)
        if patient or split:
            notes = {"version": NOTES_VERSION, "patient": patient, "split": split}
            (partial / NOTES_FILE).write_text(json.dumps(notes), encoding="utf-8")
