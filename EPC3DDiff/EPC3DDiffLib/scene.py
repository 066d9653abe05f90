"""Volume and segmentation nodes as the engine's images and segments, and back.

The engine works in LPS, in the coordinates of one volume, its frame: those that the volume has before its parent
transforms. Other nodes are brought into that frame, and results go back under the same transforms.
"""

import itertools
from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from slicer import vtkMRMLNode as Node
from vtk.util import numpy_support

from epcdiff.errors import InputError
from epcdiff.volumes.masks import bounding_box
from epcdiff.volumes.placement import extended_grid, index_to_lps, indices_zyx, points_lps_mm
from epcdiff.volumes.segments import Segment

SWAP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
PADDING_HU = -3024  # As a scanner marks what it did not measure.
PREFIX = "EPC3DDiff."


def checkVolume(volume: Node, role: str) -> None:
    """Refuse a node that is not a scan. `role` names it in the error."""
    if not isinstance(volume, Node) or volume.GetClassName() != "vtkMRMLScalarVolumeNode":
        raise InputError(f"The {role} must be a scalar volume node; label maps and vector volumes are not scans.")
    if volume.GetImageData() is None or volume.GetImageData().GetNumberOfPoints() == 0:
        raise InputError(f"The {role} has no voxels.")


def imageFromVolume(volume: Node, role: str = "volume") -> sitk.Image:
    """A copy of a scalar volume in its own frame. `role` names it in an error."""
    checkVolume(volume, role)
    ijkToRas = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(ijkToRas)
    return _placedImage(slicer.util.arrayFromVolume(volume), SWAP_RAS_LPS @ slicer.util.arrayFromVTKMatrix(ijkToRas))


def imageInFrame(
    volume: Node, frame: Node | None, role: str = "volume", whole: bool = False, outside: float = PADDING_HU
) -> sitk.Image:
    """`volume` where the user sees it against the volume `frame`, or in the world if that is None.

    Only a warp resamples it: onto the voxels of `frame`, with as many more as it takes to keep the `whole` of it.
    Voxels that it does not reach are then set to `outside`.
    """
    image, toFrame = imageFromVolume(volume, role), _lpsTransform(volume, frame)
    linear = vtk.vtkTransform()
    if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(toFrame, linear):
        return _place(image, slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ _ijkToLps(image))
    grid = image if frame is None else imageFromVolume(frame)
    if whole:
        grid = extended_grid(grid, _reach(image, toFrame))
    box = tuple(slice(0, count) for count in grid.GetSize()[::-1])
    warped = _resliced(sitk.Cast(image, sitk.sitkFloat32), toFrame, grid, box, vtk.VTK_RESLICE_LINEAR, outside)
    return _placedImage(warped, _ijkToLps(grid))


def sliceCorners(volume: Node, frame: Node | None) -> np.ndarray:
    """The first voxel of each slice, as LPS millimetres in the frame of a volume, or in the world."""
    ijkToRas = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(ijkToRas)
    place = _chain(SWAP_RAS_LPS @ slicer.util.arrayFromVTKMatrix(ijkToRas), _lpsTransform(volume, frame))
    return np.array([place.TransformPoint(0, 0, k) for k in range(volume.GetImageData().GetDimensions()[2])])


def pointInFrame(worldRas: tuple[float, ...], frame: Node) -> np.ndarray:
    """A point in the views as LPS millimetres in the frame of a volume."""
    return np.array(_lpsTransform(None, frame).TransformPoint(worldRas * SWAP_RAS_LPS.diagonal()[:3]))


def segmentsInFrame(segmentation: Node, frame: Node, grid: sitk.Image) -> tuple[list[Segment], sitk.Image]:
    """Every segment on `grid`, the image of `frame`, extended to hold them all; and that extended grid."""
    if not isinstance(segmentation, slicer.vtkMRMLSegmentationNode):
        raise InputError("The segments must be a segmentation node. Import a label map in the Segmentations module.")
    contents, toFrame = segmentation.GetSegmentation(), _lpsTransform(segmentation, frame)
    if not contents.GetNumberOfSegments():
        raise InputError("The segmentation has no segments. Choose none to use automatic tissue classes.")
    if not segmentation.CreateBinaryLabelmapRepresentation():
        raise InputError("Slicer could not convert the segmentation to a label map.")
    masks = {segmentId: _segmentImage(segmentation, segmentId) for segmentId in contents.GetSegmentIDs()}
    reaches = {segmentId: _reach(mask, toFrame) for segmentId, mask in masks.items() if mask is not None}
    extended = extended_grid(grid, np.vstack([grid.GetOrigin(), *reaches.values()]))
    segments = []
    for segmentId, mask in masks.items():
        name = contents.GetSegment(segmentId).GetName()
        if mask is None:
            segments.append(Segment.from_mask(name, np.zeros((1, 1, 1), bool)))
            continue
        reached = np.rint(indices_zyx(extended, reaches[segmentId])).astype(int)
        box = tuple(slice(int(axis.min()), int(axis.max()) + 1) for axis in reached.T)
        segments.append(Segment(name, box, _resliced(mask, toFrame, extended, box, vtk.VTK_RESLICE_NEAREST, 0) > 0))
    return segments, extended


def addVolume(image: sitk.Image, name: str, beside: Node | None = None) -> Node:
    """A new scalar volume, under the transform of `beside` and next to it in the Data module."""
    volume = addNode("vtkMRMLScalarVolumeNode", name, beside)
    updateVolume(volume, image)
    return volume


def updateVolume(volume: Node, image: sitk.Image) -> None:
    volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(SWAP_RAS_LPS @ _ijkToLps(image)))
    slicer.util.updateVolumeFromArray(volume, sitk.GetArrayViewFromImage(image))
    volume.CreateDefaultDisplayNodes()


def addSegmentation(labels: sitk.Image, names: Mapping[int, str], name: str, beside: Node) -> Node:
    """A new segmentation with a segment for each of `names` that occurs in `labels`, shown as outlines."""
    segmentation = addNode("vtkMRMLSegmentationNode", name, beside)
    segmentation.CreateDefaultDisplayNodes()
    segmentation.GetDisplayNode().SetVisibility2DFill(False)
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(beside)
    for value, segmentName in names.items():
        mask = labels == value
        if value and sitk.GetArrayViewFromImage(mask).any():
            labelmap = slicer.vtkOrientedImageData()
            labelmap.DeepCopy(_vtkImage(mask))
            labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(SWAP_RAS_LPS @ _ijkToLps(labels)))
            segmentId = segmentation.GetSegmentation().AddEmptySegment("", segmentName)
            slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(labelmap, segmentation, segmentId)
    return segmentation


def addNode(className: str, name: str, beside: Node | None = None) -> Node:
    """A new node with a unique name, under the transform of `beside` and next to it in the Data module."""
    node = slicer.mrmlScene.AddNewNodeByClass(className, slicer.mrmlScene.GenerateUniqueName(name))
    if beside is not None:
        if node.IsA("vtkMRMLDisplayableNode") and beside.IsA("vtkMRMLTransformableNode"):
            node.SetAndObserveTransformNodeID(beside.GetTransformNodeID())
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        item, sibling = hierarchy.GetItemByDataNode(node), hierarchy.GetItemByDataNode(beside)
        if item and sibling:
            hierarchy.SetItemParent(item, hierarchy.GetItemParent(sibling))
    return node


def link(owner: Node, role: str, node: Node) -> None:
    """Remember, in the scene, that `node` belongs to `owner`."""
    owner.SetNodeReferenceID(PREFIX + role, node.GetID())


def linked(owner: Node | None, role: str) -> Node | None:
    return None if owner is None else owner.GetNodeReference(PREFIX + role)


def resultNode(owner: Node, role: str, className: str) -> Node:
    """The node for one result of `owner`, made on first use, so that repeating the work adds nothing to the scene."""
    if linked(owner, role) is None:
        link(owner, role, addNode(className, f"{owner.GetName()} {role}", owner))
    return linked(owner, role)


def _ijkToLps(image: sitk.Image) -> np.ndarray:
    return np.block([[index_to_lps(image), np.reshape(image.GetOrigin(), (3, 1))], [0, 0, 0, 1]])


def _placedImage(arrayZyx: np.ndarray, ijkToLps: np.ndarray) -> sitk.Image:
    return _place(sitk.GetImageFromArray(arrayZyx, isVector=False), ijkToLps)


def _place(image: sitk.Image, ijkToLps: np.ndarray) -> sitk.Image:
    spacing = np.linalg.norm(ijkToLps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((ijkToLps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(ijkToLps[:3, 3].tolist())
    return image


def _lpsTransform(source: Node | None, target: Node | None) -> vtk.vtkGeneralTransform:
    """From the frame of `source` to that of `target`. None is the world."""
    between = vtk.vtkGeneralTransform()
    parents = (node and node.GetParentTransformNode() for node in (source, target))
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(*parents, between)
    return _chain(SWAP_RAS_LPS, between, SWAP_RAS_LPS)


def _chain(*steps: np.ndarray | vtk.vtkAbstractTransform) -> vtk.vtkGeneralTransform:
    chain = vtk.vtkGeneralTransform()
    chain.PostMultiply()
    for step in steps:
        chain.Concatenate(slicer.util.vtkMatrixFromArray(step) if isinstance(step, np.ndarray) else step)
    return chain


def _reach(image: sitk.Image, transform: vtk.vtkAbstractTransform) -> np.ndarray:
    """Where a lattice over `image` and a voxel's margin lands. Corners would miss the bulge of a warp."""
    lattice = itertools.product(*(np.linspace(-1, count, 9) for count in image.GetSize()[::-1]))
    return np.array([transform.TransformPoint(point) for point in points_lps_mm(image, np.array(list(lattice)))])


def _resliced(
    image: sitk.Image,
    toGrid: vtk.vtkAbstractTransform,
    grid: sitk.Image,
    boxZyx: tuple[slice, ...],
    interpolation: int,
    outside: float,
) -> np.ndarray:
    """`image` at the voxels in a box of `grid`. VTK does this because only it can invert Slicer's warps."""
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(_vtkImage(image))
    reslice.SetResliceTransform(_chain(_ijkToLps(grid), toGrid.GetInverse(), np.linalg.inv(_ijkToLps(image))))
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent([end for side in boxZyx[::-1] for end in (side.start, side.stop - 1)])
    reslice.SetInterpolationMode(interpolation)
    reslice.SetBackgroundLevel(outside)
    reslice.Update()
    return _array(reslice.GetOutput())


def _segmentImage(segmentation: Node, segmentId: str) -> sitk.Image | None:
    """Cropped to the segment, in the segmentation's frame; None if it is empty."""
    labelmap, ijkToRas = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    segmentation.GetBinaryLabelmapRepresentation(segmentId, labelmap)
    if labelmap.IsEmpty() or not (mask := _array(labelmap) > 0).any():
        return None
    labelmap.GetImageToWorldMatrix(ijkToRas)
    box, shift = bounding_box(mask), np.eye(4)
    shift[:3, 3] = np.add(labelmap.GetExtent()[::2], [side.start for side in box[::-1]])
    return _placedImage(mask[box].astype(np.uint8), SWAP_RAS_LPS @ slicer.util.arrayFromVTKMatrix(ijkToRas) @ shift)


def _vtkImage(image: sitk.Image) -> vtk.vtkImageData:
    data = vtk.vtkImageData()
    data.SetDimensions(image.GetSize())
    data.GetPointData().SetScalars(numpy_support.numpy_to_vtk(sitk.GetArrayViewFromImage(image).ravel(), deep=True))
    return data


def _array(data: vtk.vtkImageData) -> np.ndarray:
    return numpy_support.vtk_to_numpy(data.GetPointData().GetScalars()).reshape(data.GetDimensions()[::-1])
