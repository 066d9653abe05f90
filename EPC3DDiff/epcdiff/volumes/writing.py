"""A SimpleITK image as a volume file."""

import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import InputError
from epcdiff.files import PathLike, staged
from epcdiff.volumes import nifti
from epcdiff.volumes.dicom_basics import DERIVATION_KEY, is_our_derivation
from epcdiff.volumes.itk_files import DETACHED_HEADERS, extension, itk_call, name_to_write

EXTENSIONS = (".nrrd", ".nii.gz", ".nii", ".mha", ".mhd", ".nhdr")


def write_image(image: sitk.Image, path: PathLike) -> None:
    """Write `image` in the format that the extension names, whole or not at all.

    Metadata is left out, since it may name the patient, except for a .seg.nrrd's segments and an sCT's model.
    """
    check_output_path(path, image)
    bare = sitk.Image(image)
    for key in image.GetMetaDataKeys():
        if not key.startswith("Segment") and not (key == DERIVATION_KEY and is_our_derivation(image.GetMetaData(key))):
            bare.EraseMetaData(key)
    is_mask = image.GetSizeOfPixelComponent() == 1  # Masks shrink a hundredfold; scans only halve, and slowly.
    with staged(path) as partial, name_to_write(partial) as name, itk_call(f"{path} could not be written."):
        sitk.WriteImage(bare, name, useCompression=is_mask)


def check_output_path(path: PathLike, grid: sitk.Image | None = None) -> None:
    """Refuse, before the work starts, a path to which `write_image` could not write an image on `grid`."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'sct.nrrd'}.")
    if extension(path) not in EXTENSIONS:
        raise InputError(f"{path} does not end in a volume format's extension: {', '.join(EXTENSIONS)}.")
    if path.suffix in DETACHED_HEADERS and "%" in path.name:
        raise InputError(f"A {path.suffix} file cannot have % in its name; choose another name or format.")
    if grid is not None and extension(path) in nifti.EXTENSIONS and skew_in_voxels(grid) > 0.5:
        raise InputError(f"The scan's grid is skewed, which {path} would lose; write .nrrd or .mha instead.")
    check_writable(path)


def check_writable(path: PathLike) -> None:
    """Refuse a file or folder that could not be created, with any folders that are missing above it."""
    parent = next((folder for folder in Path(path).absolute().parents if folder.exists()), None)
    if parent is None or not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"{path} cannot be written: {parent or Path(path).anchor} is not a folder you can write to.")


def skew_in_voxels(grid: sitk.Image) -> float:
    """How far a voxel could move if the axes of `grid` were made perpendicular."""
    axes = np.reshape(grid.GetDirection(), (grid.GetDimension(), -1))
    left, _, right = np.linalg.svd(axes)
    extent_mm = np.multiply(grid.GetSize(), grid.GetSpacing())
    return float(np.linalg.norm(np.abs(axes - left @ right) @ extent_mm) / min(grid.GetSpacing()))
