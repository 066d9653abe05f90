"""Which DICOM files make up a scan, from their headers alone."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom

from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.volumes.dicom_basics import is_dicom

_END_OF_COMPRESSED_PIXELS = b"\xfe\xff\xdd\xe0\0\0\0\0"


@dataclass(frozen=True, eq=False)
class Slice:
    """One image plane: a file, or one frame of a multi-frame file. Positions are in the patient's LPS axes."""

    path: Path
    header: pydicom.Dataset
    frame: int
    position_mm: np.ndarray
    axes_xy: np.ndarray
    spacing_xy_mm: np.ndarray
    thickness_mm: float
    slope: float
    intercept: float

    def __post_init__(self) -> None:
        is_placed = np.isfinite(self.position_mm).all() and (self.spacing_xy_mm > 0).all()
        if not is_placed or not np.allclose(self.axes_xy @ self.axes_xy.T, np.eye(2), atol=0.05):
            raise InputError(f"{self.path} has an impossible position, pixel spacing or orientation.")

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.axes_xy)
        return normal / np.linalg.norm(normal)


@contextmanager
def lenient_pydicom() -> Iterator[None]:
    """Scanners break small rules all the time, and pydicom's warnings about it quote the patient's details."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


@lenient_pydicom()
def find_series(source: PathLike | Sequence[PathLike]) -> list[Slice]:
    """The slices of the one series in a folder or a list of files, or of the series that a file belongs to."""
    if isinstance(source, Sequence) and not isinstance(source, str):
        return _only_series(_read_headers(map(Path, source)), "The list of files")
    path = Path(source)
    if path.is_dir():
        return _only_series(_read_headers(path.iterdir()) or _read_headers(_visible_files(path)), str(path))
    if not (chosen := _read_headers([path])):
        raise InputError(f"{path} is not a DICOM image slice; choose a slice of the scan, or its folder.")
    siblings = _read_headers(path.parent.iterdir(), only_series=chosen[0].header.get("SeriesInstanceUID"))
    return _only_series(chosen + siblings, str(path.parent))


def _visible_files(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts))


def _only_series(slices: list[Slice], where: str) -> list[Slice]:
    by_series: dict[Any, dict[Any, Slice]] = {}
    for one in slices:
        same_in_a_copy = (one.header.get("SOPInstanceUID"), *one.position_mm)
        by_series.setdefault(one.header.get("SeriesInstanceUID"), {}).setdefault(same_in_a_copy, one)
    stacks = [list(series.values()) for series in by_series.values() if len(series) > 1]
    if not slices:
        raise InputError(f"{where} holds no DICOM image slices; for a volume file, choose the file itself.")
    if not stacks:
        raise InputError(f"{slices[0].path} is a single slice; a 3D scan is needed.")
    if len(stacks) > 1:
        names = "; ".join(map(_describe, stacks))
        raise InputError(f"{where} holds {len(stacks)} series; choose a file of the one you want: {names}")
    normal = stacks[0][0].normal
    return sorted(stacks[0], key=lambda one: one.position_mm @ normal)


def _describe(series: list[Slice]) -> str:
    header = series[0].header
    words = [header.get("Modality"), "series", header.get("SeriesNumber"), header.get("SeriesDescription")]
    name = " ".join(str(word) for word in words if word not in (None, ""))
    return f"{name} ({len(series)} slices, {series[0].path})"


def _read_headers(paths: Iterable[Path], only_series: str | None = None) -> list[Slice]:
    slices = []
    for path in sorted(filter(is_dicom, paths)):
        damaged = InputError(f"{path} is cut off or damaged; export or copy it again.")
        with path.open("rb") as file:
            try:
                header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
                if not header:
                    raise damaged
                # Rows is stored after the series' UID, so with it that UID is whole.
                if only_series and "Rows" in header and header.get("SeriesInstanceUID") != only_series:
                    continue
                if _holds_slices(header):
                    if not _has_all_pixels(file, header):
                        raise damaged
                    slices += _slices(path, header)
            except InputError:
                raise
            except Exception as error:  # pydicom raises many kinds, by where in the file the fault lies.
                raise damaged from error
    return slices


def _holds_slices(header: pydicom.Dataset) -> bool:
    """False for structure sets, plans, doses, reports, screenshots, scouts and directories."""
    kind = pydicom.uid.UID(header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID)
    is_tomographic = any(f" {name} Image Storage" in f" {kind.name}" for name in ("CT", "MR", "PET", "Tomography"))
    is_placed = "ImagePositionPatient" in header or "PerFrameFunctionalGroupsSequence" in header
    is_scan = is_tomographic or (is_placed and header.get("Modality") not in ("RTDOSE", "RTIMAGE", "SEG"))
    return is_scan and "LOCALIZER" not in (header.get("ImageType") or ())


def _has_all_pixels(file: BinaryIO, header: pydicom.Dataset) -> bool:
    """`file` stands at the pixel data. The decoder would fill in what is missing, or abort the process."""
    syntax = header.file_meta.get("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    if syntax.is_deflated:  # pydicom has inflated the whole file.
        return True
    if syntax.is_compressed:
        return _END_OF_COMPRESSED_PIXELS in file.read()
    start = file.tell() + (8 if syntax.is_implicit_VR else 12)
    count = header.Rows * header.Columns * int(header.get("NumberOfFrames") or 1)
    return file.seek(0, 2) - start >= count * header.BitsAllocated // 8


def _slices(path: Path, header: pydicom.Dataset) -> list[Slice]:
    """Enhanced files keep a frame's attributes in its own functional groups, or in those that all frames share."""
    frames = header.get("PerFrameFunctionalGroupsSequence") or [pydicom.Dataset()]
    shared = header.get("SharedFunctionalGroupsSequence") or []
    if len(frames) != int(header.get("NumberOfFrames") or 1):
        raise InputError(f"{path} has several frames but does not say where each one lies.")

    def numbers(frame: pydicom.Dataset, group: str, keyword: str, default: float | None = None) -> np.ndarray:
        holders = [*(groups.get(group)[0] for groups in (frame, *shared) if groups.get(group)), header]
        value = next((holder.get(keyword) for holder in holders if holder.get(keyword) is not None), default)
        if value is None:
            raise InputError(f"{path} has no {keyword}, so its place in the patient is unknown.")
        return np.array(value, float)

    return [
        Slice(
            path,
            header,
            index,
            position_mm=numbers(frame, "PlanePositionSequence", "ImagePositionPatient").reshape(3),
            axes_xy=numbers(frame, "PlaneOrientationSequence", "ImageOrientationPatient").reshape(2, 3),
            spacing_xy_mm=numbers(frame, "PixelMeasuresSequence", "PixelSpacing").reshape(2)[::-1],
            thickness_mm=float(numbers(frame, "PixelMeasuresSequence", "SliceThickness", 0)),
            slope=float(numbers(frame, "PixelValueTransformationSequence", "RescaleSlope", 1)),
            intercept=float(numbers(frame, "PixelValueTransformationSequence", "RescaleIntercept", 0)),
        )
        for index, frame in enumerate(frames)
    ]
