"""The contours of a DICOM RT Structure Set as masks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.dataelem import RawDataElement

from epcdiff.errors import InputError
from epcdiff.volumes.dicom_basics import FRAME_OF_REFERENCE_KEY
from epcdiff.volumes.dicom_reading import ROUNDING_MM, WIDE_GAP, usual_gaps
from epcdiff.volumes.dicom_series import lenient_pydicom

MAX_SLICE_GAP_MM = 10.5


@dataclass(frozen=True)
class _Structure:
    """Outlines are [point, xyz] in the patient's LPS axes."""

    name: str
    frame_of_reference: str
    outlines_mm: list[np.ndarray]
    points_mm: list[np.ndarray]


def structure_masks(path: Path, grid: sitk.Image) -> Iterator[tuple[str, np.ndarray]]:
    """Each structure's name and [z, y, x] mask on `grid`.

    A voxel is inside if its centre is inside an odd number of outlines on the nearest contoured plane, which makes
    holes. Only coordinates are used, so it does not matter which slices the file refers to. A point marks one voxel.
    """
    structures = _read_structures(path)
    frames = {one.frame_of_reference for one in structures} - {""}
    if frames and grid.HasMetaDataKey(FRAME_OF_REFERENCE_KEY):
        frame = grid.GetMetaData(FRAME_OF_REFERENCE_KEY).strip("\0 ")
        structures = [one for one in structures if one.frame_of_reference in (frame, "")]
        if not structures:
            raise InputError(f"{path} was drawn in another frame of reference than the image's, so it would not fit.")
    outlines_mm = [outline for one in structures for outline in one.outlines_mm]
    slabs = _Slabs(outlines_mm, grid, path) if outlines_mm else None
    for structure in structures:
        mask = np.zeros(grid.GetSize()[::-1], bool)
        if slabs:
            slabs.fill(mask, structure.outlines_mm)
        for point_mm in structure.points_mm:
            index = grid.TransformPhysicalPointToIndex(point_mm.tolist())[::-1]
            if all(0 <= place < count for place, count in zip(index, mask.shape, strict=True)):
                mask[index] = True
        yield structure.name, mask


@lenient_pydicom()
def _read_structures(path: Path) -> list[_Structure]:
    try:
        header = pydicom.dcmread(path, force=True)
        modality = header.Modality
        structures = _structures(header) if modality == "RTSTRUCT" else None
    except Exception as error:  # pydicom raises many kinds, by where in the file the fault lies.
        raise InputError(f"{path} is cut off or damaged; export or copy it again.") from error
    if structures is None:
        raise InputError(f"{path} is DICOM {modality}; segments come from an RTSTRUCT, a .seg.nrrd or a label map.")
    return structures


def _structures(header: pydicom.Dataset) -> list[_Structure]:
    stored = header.get_item("ROIContourSequence")
    if isinstance(stored, RawDataElement) and len(stored.value or b"") < stored.length:
        raise EOFError("pydicom would return the contours that are there, as if they were all.")
    contours = {int(one.ReferencedROINumber): one.get("ContourSequence") or [] for one in header.ROIContourSequence}
    structures = []
    for region in header.StructureSetROISequence:
        name = region.get("ROIName") or f"ROI {region.ROINumber}"
        structure = _Structure(name, region.get("ReferencedFrameOfReferenceUID") or "", [], [])
        for contour in contours.get(int(region.ROINumber), []):
            points_mm = _coordinates(contour)
            if contour.ContourGeometricType == "POINT":
                structure.points_mm.extend(points_mm)
            elif contour.ContourGeometricType.startswith("CLOSED") and len(points_mm) > 2:
                structure.outlines_mm.append(points_mm)
        structures.append(structure)
    return structures


def _coordinates(contour: pydicom.Dataset) -> np.ndarray:
    """Parsed from the stored text, since pydicom would make an object of every number."""
    text = contour.get_item("ContourData").value if "ContourData" in contour else None
    return np.array(text.rstrip(b"\0 ").split(b"\\") if text else [], float).reshape(-1, 3)


class _Slabs:
    """The contoured planes of a whole structure set, each standing for the slab half way to its neighbours."""

    def __init__(self, outlines_mm: list[np.ndarray], grid: sitk.Image, path: Path) -> None:
        steps_zyx_mm = (np.reshape(grid.GetDirection(), (3, 3)) * grid.GetSpacing()).T[::-1]
        self._normal = _common_normal(outlines_mm)
        if max(np.ptp(outline @ self._normal) for outline in outlines_mm) > 1.0:
            raise InputError(f"The contours of {path} do not lie in parallel planes.")
        # The grid's axes, with the one that crosses the planes first.
        self._axes = np.roll(np.arange(3), -np.abs(steps_zyx_mm @ self._normal / grid.GetSpacing()[::-1]).argmax())
        self._origin_mm = np.array(grid.GetOrigin())
        self._to_index = np.linalg.inv(steps_zyx_mm[self._axes])
        self._rise_mm = steps_zyx_mm[self._axes] @ self._normal
        heights_mm = np.sort([self._height_mm(outline) for outline in outlines_mm])
        self._planes_mm = heights_mm[np.r_[True, np.diff(heights_mm) > ROUNDING_MM]]
        self._bounds_mm = _slab_bounds(self._planes_mm, min(abs(self._rise_mm[0]), MAX_SLICE_GAP_MM))

    def fill(self, mask_zyx: np.ndarray, outlines_mm: list[np.ndarray]) -> None:
        mask = mask_zyx.transpose(self._axes)
        by_plane: dict[int, list[np.ndarray]] = {}
        for outline in outlines_mm:
            plane = int(np.abs(self._planes_mm - self._height_mm(outline)).argmin())
            by_plane.setdefault(plane, []).append(((outline - self._origin_mm) @ self._to_index)[:, 1:])
        levels_mm = np.arange(len(mask)) * self._rise_mm[0]
        for plane, polygons in by_plane.items():
            rows, columns = np.nonzero(_inside(polygons, mask.shape[1:]))
            if not rows.size:
                continue
            rise_mm = rows * self._rise_mm[1] + columns * self._rise_mm[2]
            low_mm, high_mm = self._bounds_mm[plane]
            for index in np.flatnonzero((levels_mm + rise_mm.max() >= low_mm) & (levels_mm + rise_mm.min() < high_mm)):
                within = (levels_mm[index] + rise_mm >= low_mm) & (levels_mm[index] + rise_mm < high_mm)
                mask[index, rows[within], columns[within]] = True

    def _height_mm(self, outline_mm: np.ndarray) -> float:
        return float((outline_mm.mean(axis=0) - self._origin_mm) @ self._normal)


def _common_normal(outlines_mm: list[np.ndarray]) -> np.ndarray:
    """The direction of least spread within the outlines, pointing to the positive side of its nearest axis."""
    centred_mm = np.concatenate([outline - outline.mean(axis=0) for outline in outlines_mm])
    normal = np.linalg.eigh(centred_mm.T @ centred_mm)[1][:, 0]
    return normal * np.sign(normal[np.abs(normal).argmax()])


def _slab_bounds(planes_mm: np.ndarray, default_gap_mm: float) -> np.ndarray:
    """[plane, low and high]. Across a stretch with no contours, a slab ends where the usual gap would end it."""
    gaps_mm = np.diff(planes_mm)
    if gaps_mm.size:
        usual_mm = usual_gaps(gaps_mm)
        usual_mm[usual_mm > MAX_SLICE_GAP_MM] = default_gap_mm
        gaps_mm = np.where(gaps_mm > WIDE_GAP * usual_mm, usual_mm, gaps_mm)
    reach_mm = np.pad(gaps_mm, 1, mode="edge") / 2 if gaps_mm.size else np.full(2, default_gap_mm / 2)
    # The nudge gives a voxel on the border of two slabs to the same one, however its position was rounded.
    return np.c_[planes_mm - reach_mm[:-1], planes_mm + reach_mm[1:]] - 1e-3


def _inside(polygons: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres have an odd number of edges to their left. Polygons are [point, row and column].

    Pillow's polygons would be half a pixel too large all round, and scikit-image is not part of Slicer.
    """
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, 1, axis=0) for polygon in polygons])
    centres = np.arange(shape[0])[:, None]
    rows, edges = np.nonzero((starts[:, 0] <= centres) != (ends[:, 0] <= centres))
    start, run = starts[edges], (ends - starts)[edges]
    crossings = start[:, 1] + (rows - start[:, 0]) * run[:, 1] / run[:, 0]
    flips = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(flips, (rows, np.ceil(crossings).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(flips, axis=1)[:, :-1]
