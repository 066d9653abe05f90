"""Deformable refinement of a rigid alignment, by demons on local contrast."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from epcdiff.volumes.alignment_features import CoarseScan, paired_contrast
from epcdiff.volumes.hu import image_like

LEVELS = ((4, 30), (2, 30), (2, 20))  # Shrink factor and iterations.
SMOOTHING_VOXELS = 1.5
FADE_MM = 48.0


def deformed(cbct: CoarseScan, ct: CoarseScan, rigid: sitk.Transform) -> sitk.Transform:
    """`rigid` after a smooth displacement that makes the anatomy match, and fades out beyond the shared field."""
    transform = sitk.CompositeTransform([rigid])
    for factor, iterations in LEVELS:
        coarse = cbct.shrunk(factor)
        fixed, moving, shared = paired_contrast(coarse, ct.shrunk(factor), transform)
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iterations)
        demons.SetStandardDeviations(SMOOTHING_VOXELS)
        demons.SetMaximumRMSError(0.0)
        field = demons.Execute(image_like(fixed, coarse.image), image_like(moving, coarse.image))
        transform.AddTransform(sitk.DisplacementFieldTransform(_faded(field, shared)))
    return transform


def _faded(field: sitk.Image, shared: np.ndarray) -> sitk.Image:
    """The displacements inside `shared`, carried outward and faded to nothing, so that the CT is never torn."""
    step_mm = field.GetSpacing()[0]
    margin = int(FADE_MM / step_mm) + 1
    outside = ~np.pad(shared, margin)
    distance, nearest = ndimage.distance_transform_edt(outside, return_indices=True)
    carried = np.pad(sitk.GetArrayViewFromImage(field), [(margin, margin)] * 3 + [(0, 0)])[tuple(nearest)]
    carried[outside] = ndimage.gaussian_filter(carried, (1.5, 1.5, 1.5, 0))[outside]
    carried *= (0.5 + 0.5 * np.cos(np.pi * np.minimum(distance * step_mm / FADE_MM, 1)))[..., None]
    faded = sitk.GetImageFromArray(carried, isVector=True)
    faded.SetOrigin(field.TransformIndexToPhysicalPoint([-margin] * 3))
    faded.SetSpacing(field.GetSpacing())
    return faded
