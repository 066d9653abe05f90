"""What ITK's NIfTI reader passes over in silence: a cut-off file, NaNs, a skewed grid and the modality."""

import gzip
import json
import math
import os
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import InputError
from epcdiff.volumes.dicom_basics import MODALITY_KEY
from epcdiff.volumes.itk_files import extension

EXTENSIONS = (".nii", ".nii.gz")
_FLOAT_TYPES = {"16": "f4", "64": "f8"}
_HEADER_BYTES = 348
_CHUNK_BYTES = 2**24

# Without this ITK refuses a skewed grid. With it ITK straightens the grid, and `restore_skew` puts it back.
os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "1")


def check_voxels(path: Path, header: sitk.ImageFileReader) -> None:
    """ITK would return made-up values for missing voxels, and 0, which is water, for NaN."""
    missing_bytes = math.prod(header.GetSize()) * int(header.GetMetaData("bitpix")) // 8
    float_type = _FLOAT_TYPES.get(header.GetMetaData("datatype"))
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            byte_order = "<" if int.from_bytes(file.read(4), "little") == _HEADER_BYTES else ">"
            file.seek(max(int(float(header.GetMetaData("vox_offset"))), _HEADER_BYTES + 4))
            while chunk := file.read(_CHUNK_BYTES):
                missing_bytes -= len(chunk)
                if float_type:
                    values = np.frombuffer(chunk, byte_order + float_type, len(chunk) // int(float_type[1]))
                    if not np.isfinite(values).all():
                        raise InputError(f"{path} holds NaN or infinite values; replace them, with -1000 for air.")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or damaged.") from error
    if missing_bytes > 0:
        raise InputError(f"{path} is cut off: {missing_bytes:,} bytes are missing.")


def restore_modality(image: sitk.Image, path: Path) -> None:
    """NIfTI has no field for the modality, so dcm2niix and BIDS keep it in a JSON file of the same name."""
    try:
        modality = json.loads(path.with_name(path.name.removesuffix(extension(path)) + ".json").read_bytes())[
            "Modality"
        ]
    except (OSError, ValueError, LookupError, TypeError):
        return  # The file is optional, and may be another program's.
    if isinstance(modality, str) and modality.isascii():
        image.SetMetaData(MODALITY_KEY, modality)


def restore_skew(image: sitk.Image) -> None:
    """Give `image` the grid of its file's sform matrix, if that is skewed."""
    if image.GetMetaData("sform_code") == "0":
        return
    ras = np.array([image.GetMetaData(f"srow_{axis}").split() for axis in "xyz"], float)
    steps, origin = np.hsplit(ras * [[-1], [-1], [1]], [3])
    lengths = np.linalg.norm(steps, axis=0)
    if lengths.all() and not np.allclose((steps / lengths).T @ (steps / lengths), np.eye(3), atol=1e-5):
        image.SetDirection((steps / lengths).ravel().tolist())
        image.SetSpacing(lengths.tolist())
        image.SetOrigin(origin.ravel().tolist())
