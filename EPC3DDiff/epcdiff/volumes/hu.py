"""Stored values as Hounsfield units."""

import numpy as np
import SimpleITK as sitk

AIR_HU = -1000.0


def hounsfield_array(image: sitk.Image) -> np.ndarray:
    """The voxels as a new float32 [z, y, x] array in HU, with padding and anything below air set to air."""
    hu = sitk.GetArrayViewFromImage(image).astype(np.float32)
    floor = float(hu.min())
    if floor > -100:
        hu -= floor - AIR_HU
    return np.maximum(hu, AIR_HU, out=hu)


def image_like(array_zyx: np.ndarray, grid: sitk.Image) -> sitk.Image:
    """`array_zyx` as an image with the origin, spacing and direction of `grid`."""
    image = sitk.GetImageFromArray(array_zyx)
    image.CopyInformation(grid)
    return image
