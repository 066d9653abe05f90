"""A scan on disk as a SimpleITK image."""

from pathlib import Path

import SimpleITK as sitk

from epcdiff.errors import InputError
from epcdiff.files import PathLike


def read_image(path: PathLike) -> sitk.Image:
    """Read a DICOM folder or a volume file, with the values that it stores."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    return sitk.ReadImage(str(path))
