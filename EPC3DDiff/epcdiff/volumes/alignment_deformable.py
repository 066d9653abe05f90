"""Deformable refinement of a rigid alignment, by optical flow (Horn and Schunck) on local contrast.

Faint detail has little say in it, whereas demons drift by millimetres where a CBCT shows only noise.
"""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from epcdiff.volumes.alignment_features import FINEST_MM, CoarseScan, paired_contrast, robust_weights
from epcdiff.volumes.hu import image_like
from epcdiff.volumes.placement import IDENTITY, on_grid

NODE_VOXELS = 4
FADE_NODES = 6
SHRINK_FACTORS = (4, 4, 2, 2, 2, 1, 1)  # One for each Gauss-Newton step.
STIFFNESS = 2.5e-3


def deformed(cbct: CoarseScan, ct: CoarseScan, rigid: sitk.Transform) -> sitk.Transform:
    """`rigid` after a smooth displacement that makes the anatomy match, and fades out beyond the CBCT."""
    nodes = sitk.ConstantPad(cbct.shrunk(NODE_VOXELS).image, [FADE_NODES] * 3, [FADE_NODES] * 3)
    flow_mm = np.zeros((3, *nodes.GetSize()[::-1]), np.float32)
    transform = rigid
    for factor in SHRINK_FACTORS:
        # Resampled before it is shrunk, so that both scans are blurred alike.
        moved = CoarseScan(image_like(on_grid(ct.image, cbct.image, np.nan, transform), cbct.image))
        flow_mm = _smoothest_flow(*_evidence(cbct.shrunk(factor), moved.shrunk(factor)), flow_mm)
        field = sitk.GetImageFromArray(np.stack(list(flow_mm[::-1]), axis=-1).astype(float), isVector=True)
        field.CopyInformation(nodes)
        transform = sitk.CompositeTransform([rigid, sitk.DisplacementFieldTransform(field)])
    return transform


def _evidence(cbct: CoarseScan, moved: CoarseScan) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations of the step in mm that would remove the residual around each node: [3, 3, ...], [3, ...]."""
    fixed, moving, shared = paired_contrast(cbct, moved, IDENTITY)
    step_mm = cbct.image.GetSpacing()[0]
    gradient = np.gradient((fixed + moving) / 2, step_mm)
    weights = ndimage.minimum_filter(shared, 3, mode="constant") * robust_weights(fixed - moving)
    bins = [round(NODE_VOXELS * FINEST_MM / step_mm)] * 3

    def at_nodes(values: np.ndarray) -> np.ndarray:
        means = sitk.GetArrayFromImage(sitk.BinShrink(sitk.GetImageFromArray(weights * values), bins))
        return ndimage.gaussian_filter(np.pad(means, FADE_NODES), 0.7)

    normal = [[at_nodes(first * second) for second in gradient] for first in gradient]
    return np.array(normal), np.array([at_nodes(slope * (fixed - moving)) for slope in gradient])


def _smoothest_flow(normal: np.ndarray, wanted: np.ndarray, flow_mm: np.ndarray) -> np.ndarray:
    """The [3, z, y, x] flow that best takes the wanted step, as a membrane that is pinned at the outermost nodes."""

    def stiffness(flat: np.ndarray) -> np.ndarray:
        flow = flat.reshape(flow_mm.shape)
        tension = np.array([ndimage.laplace(component, mode="constant") for component in flow])
        return ((normal * flow).sum(axis=1) - STIFFNESS * tension).ravel()

    operator = LinearOperator((flow_mm.size, flow_mm.size), stiffness, dtype=np.float32)
    target = wanted + (normal * flow_mm).sum(axis=1)
    return cg(operator, target.ravel(), flow_mm.ravel(), rtol=1e-3, maxiter=50)[0].reshape(flow_mm.shape)
