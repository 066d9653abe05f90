"""A DICOM series as an evenly spaced volume, right in patient space."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.volumes.dicom_basics import DERIVATION_KEY, FRAME_OF_REFERENCE_KEY, MODALITY_KEY, is_our_derivation
from epcdiff.volumes.dicom_series import Slice, find_series, lenient_pydicom
from epcdiff.volumes.itk_files import check_size, itk_call, name_to_read

# Some scanners round positions to 0.1 mm, so a slice may be this far from its place on an even grid.
ROUNDING_MM = 0.11
WIDE_GAP = 1.5


@lenient_pydicom()
def read_series(path: Path) -> sitk.Image:
    """The series in a folder, or that a file belongs to: int16 if that holds its values, and float32 otherwise."""
    slices = find_series(path)
    first = slices[0]
    check_size((first.header.Columns, first.header.Rows, len(slices)), path)
    _check_alike(slices)
    offsets_mm = np.array([one.position_mm - first.position_mm for one in slices])
    heights_mm = offsets_mm @ first.normal
    _check_gaps(slices, np.diff(heights_mm))
    is_tilted = np.linalg.norm(offsets_mm - np.outer(heights_mm, first.normal), axis=1).max() > 2 * ROUNDING_MM
    is_uneven = np.abs(heights_mm - np.linspace(0, heights_mm[-1], len(slices))).max() > ROUNDING_MM
    if is_tilted or is_uneven:
        image = _resampled(slices, offsets_mm, path)
        cause = " and ".join(["tilted"] * int(is_tilted) + ["unevenly spaced"] * int(is_uneven))
        message = f"The slices of {path} are {cause}; they were resampled every {image.GetSpacing()[2]:.3g} mm."
        warnings.warn(message, EpcdiffWarning, stacklevel=2)
    else:
        steps_mm = [*_pixel_steps_mm(first), first.normal * heights_mm[-1] / (len(slices) - 1)]
        image = _placed(_voxels(slices), first.position_mm, np.array(steps_mm))
    for key, keyword in ((MODALITY_KEY, "Modality"), (FRAME_OF_REFERENCE_KEY, "FrameOfReferenceUID")):
        if value := first.header.get(keyword):
            image.SetMetaData(key, str(value))
    if is_our_derivation(derivation := str(first.header.get("DerivationDescription"))):
        image.SetMetaData(DERIVATION_KEY, derivation)
    return image


def usual_gaps(gaps_mm: np.ndarray) -> np.ndarray:
    """The slice gap around each gap: a running median, which follows a change of protocol but not a hole."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(gaps_mm, 2, constant_values=np.nan), 5)
    return np.nanquantile(windows, 0.5, axis=1, method="lower")


def _check_alike(slices: list[Slice]) -> None:
    first = slices[0]
    if first.header.get("SamplesPerPixel", 1) != 1:
        raise InputError(f"{first.path} is a colour picture, not a CT slice.")
    for one in slices:
        same_size = (one.header.Rows, one.header.Columns) == (first.header.Rows, first.header.Columns)
        if not same_size or not np.abs(_pixel_steps_mm(one) - _pixel_steps_mm(first)).max() < 1e-3:
            raise InputError(f"{one.path} and {first.path.name} differ in size, pixel spacing or orientation.")


def _check_gaps(slices: list[Slice], gaps_mm: np.ndarray) -> None:
    """Refuse repeated and missing slices. A wide gap is the protocol's if its neighbours or thick slices explain it."""
    if gaps_mm.min() < 0.01:
        below, above = slices[gaps_mm.argmin() :][:2]
        raise InputError(
            f"{below.path} and {above.path.name} are different images of the same slice; "
            "export one phase or acquisition on its own."
        )
    thickness_mm = np.array([one.thickness_mm for one in slices])
    explained_mm = np.maximum(usual_gaps(gaps_mm), np.maximum(thickness_mm[1:], thickness_mm[:-1]))
    number_steps = np.abs(np.diff([int(one.header.get("InstanceNumber") or 0) for one in slices]))
    skips_a_number = number_steps > max(number_steps.min(), 1)
    narrower_neighbour_mm = np.minimum(np.r_[np.inf, gaps_mm[:-1]], np.r_[gaps_mm[1:], np.inf])
    holes = np.flatnonzero(gaps_mm > WIDE_GAP * np.where(skips_a_number, narrower_neighbour_mm, explained_mm))
    if holes.size:
        below, above = slices[holes[0] :][:2]
        others = f", and in {holes.size - 1} more places" if holes.size > 1 else ""
        raise InputError(
            f"Slices are missing between {below.path} and {above.path.name}, "
            f"which are {gaps_mm[holes[0]]:.3g} mm apart{others}; export the series again."
        )


def _pixel_steps_mm(one: Slice) -> np.ndarray:
    return one.axes_xy * (one.spacing_xy_mm / np.linalg.norm(one.axes_xy, axis=1))[:, None]


def _placed(voxels: np.ndarray, origin_mm: np.ndarray, steps_xyz_mm: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels)
    spacing_mm = np.linalg.norm(steps_xyz_mm, axis=1)
    image.SetOrigin(origin_mm.tolist())
    image.SetSpacing(spacing_mm.tolist())
    image.SetDirection((steps_xyz_mm.T / spacing_mm).ravel().tolist())
    return image


def _voxels(slices: list[Slice]) -> np.ndarray:
    voxels: np.ndarray = np.empty((len(slices), slices[0].header.Rows, slices[0].header.Columns), np.int16)
    for index, values in _decode(slices):
        if voxels.dtype == np.int16 and not np.array_equal(values.astype(np.int16), values):
            voxels = voxels.astype(np.float32)
        voxels[index] = values
    return voxels


def _decode(slices: list[Slice]) -> Iterator[tuple[int, np.ndarray]]:
    """Each slice's index and rescaled values. ITK decodes JPEG, JPEG-LS, JPEG 2000 and RLE with no plug-in."""
    by_file: dict[Path, list[int]] = {}
    for index, one in enumerate(slices):
        by_file.setdefault(one.path, []).append(index)
    for path, indices in by_file.items():
        with name_to_read(path) as name, itk_call(f"The pixels of {path} are damaged, or in an unknown encoding."):
            frames = sitk.ReadImage(name, sitk.sitkFloat32, imageIO="GDCMImageIO")
        first = min((slices[index] for index in indices), key=lambda one: one.frame)
        for index in indices:
            one = slices[index]
            # ITK gave every frame of the file the first one's rescaling.
            gain = one.slope / first.slope if first.slope else 1.0
            yield index, sitk.GetArrayViewFromImage(frames)[one.frame] * gain + (one.intercept - gain * first.intercept)


def _resampled(slices: list[Slice], offsets_mm: np.ndarray, path: Path) -> sitk.Image:
    """Even slices square to the couch's travel.

    Each pixel keeps its line along the couch, so values are interpolated along that line only and lose no sharpness
    across it.
    """
    travel = offsets_mm[-1] / np.linalg.norm(offsets_mm[-1])
    stops_mm = offsets_mm @ travel
    if np.linalg.norm(offsets_mm - np.outer(stops_mm, travel), axis=1).max() > 2 * ROUNDING_MM:
        raise InputError(f"The slices of {path} do not lie along one line; export one acquisition on its own.")
    rows, columns = slices[0].header.Rows, slices[0].header.Columns
    pixel_steps_mm = _pixel_steps_mm(slices[0])
    rise_x_mm, rise_y_mm = pixel_steps_mm @ travel
    rise_mm = np.arange(rows)[:, None] * rise_y_mm + np.arange(columns) * rise_x_mm
    gaps_mm = np.diff(stops_mm)
    step_mm = float(np.quantile(gaps_mm, 0.25, method="higher"))
    levels_mm = step_mm * np.arange(round(rise_mm.min() / step_mm), round((stops_mm[-1] + rise_mm.max()) / step_mm) + 1)
    check_size((columns, rows, len(levels_mm)), path)

    voxels = _voxels(slices)
    resampled = np.full((len(levels_mm), rows, columns), voxels.min())
    for level_mm, output in zip(levels_mm, resampled, strict=True):
        along_mm = level_mm - rise_mm
        position = np.interp(along_mm, stops_mm, np.arange(len(slices)))
        index = np.minimum(position.astype(int), len(slices) - 2)
        below, above = (np.take_along_axis(voxels, index[None] + side, axis=0)[0] for side in (0, 1))
        values = below * (index + 1 - position) + above * (position - index)
        scanned = (along_mm >= -gaps_mm[0] / 2) & (along_mm <= stops_mm[-1] + gaps_mm[-1] / 2)
        output[scanned] = (np.rint(values) if voxels.dtype == np.int16 else values)[scanned]
    steps_mm = np.vstack([pixel_steps_mm - np.outer([rise_x_mm, rise_y_mm], travel), travel * step_mm])
    return _placed(resampled, slices[0].position_mm + levels_mm[0] * travel, steps_mm)
