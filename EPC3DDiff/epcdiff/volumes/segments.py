"""Named regions, read from a label map, a Slicer segmentation or an RT Structure Set."""

from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.volumes.dicom_basics import is_dicom
from epcdiff.volumes.masks import bounding_box
from epcdiff.volumes.reading import read_image

MAX_LABELS = 255


@dataclass(frozen=True, eq=False)
class Segment:
    """A region of a [z, y, x] array, kept cropped: its voxels are `array[segment.box][segment.mask]`."""

    name: str
    box: tuple[slice, ...]
    mask: np.ndarray

    @classmethod
    def from_mask(cls, name: str, mask_zyx: np.ndarray) -> "Segment":
        """The non-zero voxels of a mask that covers the whole grid. With none, the box is empty."""
        box = bounding_box(mask_zyx) if mask_zyx.any() else (slice(0, 0),) * 3
        return cls(name, box, mask_zyx[box].astype(bool))


def read_segments(path: PathLike, grid: sitk.Image) -> list[Segment]:
    """The regions in a file, placed on `grid` by their position in the patient. Those outside it are empty."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; choose the RTSTRUCT, .seg.nrrd or label map file itself.")
    if is_dicom(path):
        from epcdiff.volumes.rtstruct import structure_masks  # pydicom is slow to import.

        return [Segment.from_mask(name, mask) for name, mask in structure_masks(path, grid)]
    labels = read_image(path)
    if labels.HasMetaDataKey("Segment0_ID"):
        return _slicer_segments(labels, grid)
    return _label_map_segments(labels, grid, path)


def _slicer_segments(labels: sitk.Image, grid: sitk.Image) -> list[Segment]:
    """A .seg.nrrd keeps overlapping segments in separate layers, and gives each one's layer and value in its header."""
    header = {key: labels.GetMetaData(key) for key in labels.GetMetaDataKeys()}
    layers = _on_grid(labels, grid)
    segments = []
    for index in takewhile(lambda index: f"Segment{index}_ID" in header, count()):
        # Before Slicer 4.11 each segment had a layer to itself, and neither field was written.
        layer = layers[..., int(header.get(f"Segment{index}_Layer", index))]
        value = header.get(f"Segment{index}_LabelValue")
        name = header.get(f"Segment{index}_Name") or header[f"Segment{index}_ID"]
        segments.append(Segment.from_mask(name, layer if value is None else layer == int(value)))
    return segments


def _label_map_segments(labels: sitk.Image, grid: sitk.Image, path: Path) -> list[Segment]:
    if labels.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(f"{path} has several values per voxel, so it is not a label map.")
    values = np.unique(sitk.GetArrayViewFromImage(labels))
    if len(values) > MAX_LABELS + 1 or values[0] < 0 or np.any(values != np.round(values)):
        raise InputError(
            f"{path} is not a label map: it has {len(values)} values from {values[0]:g} to {values[-1]:g}, "
            f"and a label map has 0 and up to {MAX_LABELS} positive whole numbers."
        )
    layer = _on_grid(labels, grid)[..., 0]
    return [Segment.from_mask(f"Label {int(value)}", layer == value) for value in values if value]


def _on_grid(labels: sitk.Image, grid: sitk.Image) -> np.ndarray:
    """The nearest label to each voxel of `grid`, as [z, y, x, layer]."""
    resampled = sitk.Resample(labels, grid, interpolator=sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(resampled).reshape(*grid.GetSize()[::-1], -1)
