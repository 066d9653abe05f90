"""Small scans and scene queries for the tests."""

import os
import shlex
import sys
import time
from pathlib import Path

import numpy as np
import pydicom
import slicer
import vtk

OBLIQUE = np.array([[0, -2.0, 0.3, 60], [2.0, 0, 0, -40], [0, 0, -3.0, 25], [0, 0, 0, 1]])


def write_launcher(folder, *script):
    """A PythonSlicer that, like Slicer's, stays as the parent of the interpreter. Returns a PATH that finds it."""
    command = shlex.join([sys.executable, *["-S"] * sys.flags.no_site, *map(str, script)])
    launcher = Path(folder, "PythonSlicer")
    launcher.write_text(f'#!/bin/sh\n{command} "$@"\nexit $?\n')
    launcher.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def body_hu():
    """A cylinder of soft tissue around a rod of bone, with a slope so that a misplaced voxel shows."""
    z, y, x = np.indices((16, 40, 40))
    radius = np.hypot(y - 19.5, x - 19.5)
    hu = np.select([radius < 4, radius < 15, radius < 19], [700, 20 + x + z, -990], -1000)
    return hu.astype(np.int16)


def add_volume(name="CBCT", hu=None, ijk_to_ras=None, kind="vtkMRMLScalarVolumeNode"):
    matrix = np.diag([2.0, 2.0, 3.0, 1.0]) if ijk_to_ras is None else ijk_to_ras
    return slicer.util.addVolumeFromArray(body_hu() if hu is None else hu, matrix, name, kind)


def add_segmentation(volume, masks):
    segmentation = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    segmentation.CreateDefaultDisplayNodes()
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for name, mask in masks.items():
        segment_id = segmentation.GetSegmentation().AddEmptySegment("", name)
        if mask.any():
            slicer.util.updateSegmentBinaryLabelmapFromArray(mask.astype(np.uint8), segmentation, segment_id, volume)
    return segmentation


def add_shift(*ras_mm, degrees=0):
    transform = vtk.vtkTransform()
    transform.Translate(*ras_mm)
    transform.RotateZ(degrees)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    node.SetMatrixTransformToParent(transform.GetMatrix())
    return node


def add_warp(*ras_mm, bulge_mm=0.0):
    """A thin-plate spline, which Slicer treats as a warp even when it only shifts."""
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    for corner in np.ndindex(2, 2, 2):
        source.InsertNextPoint(np.array(corner) * 300.0 - 100)
        target.InsertNextPoint(np.array(corner) * 300.0 - 100 + ras_mm)
    source.InsertNextPoint(40, 40, 20)
    target.InsertNextPoint(np.add((40 + bulge_mm, 40, 20), ras_mm))
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    spline.SetSourceLandmarks(source)
    spline.SetTargetLandmarks(target)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(spline)
    return node


def add_markups(kind, *points_ras):
    node = slicer.mrmlScene.AddNewNodeByClass(f"vtkMRMLMarkups{kind}Node", kind)
    for point in points_ras:
        node.AddControlPoint(*point)
    return node


def world_position(volume, ijk):
    matrix, position = vtk.vtkMatrix4x4(), [0.0] * 3
    volume.GetIJKToRASMatrix(matrix)
    volume.TransformPointToWorld(matrix.MultiplyPoint((*ijk, 1))[:3], position)
    return np.array(position)


def rows(table):
    """A table node's cells as text, by column name."""
    names = [table.GetColumnName(column) for column in range(table.GetNumberOfColumns())]
    return [{name: table.GetCellText(row, i) for i, name in enumerate(names)} for row in range(table.GetNumberOfRows())]


def curve(chart, name):
    return slicer.util.arrayFromTableColumn(chart.GetNthPlotSeriesNode(0).GetTableNode(), name).copy()


def scans():
    return [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")]


def wait_until(condition, seconds=300):
    """Run the event loop, as Slicer does while the user waits."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        slicer.app.processEvents()
        time.sleep(0.01)


def is_running(pid):
    """An orphan that has ended stays a zombie where nothing reaps it, as in a container."""
    state = os.popen(f"ps -o stat= -p {int(pid)}").read().strip()
    return bool(state) and not state.startswith("Z")


def load_dicom(app, folder):
    """As the DICOM module does: through Slicer's own reader, with the instances in the database."""
    headers = {path: pydicom.dcmread(path, stop_before_pixels=True) for path in sorted(Path(folder).iterdir())}
    files = {header.SOPInstanceUID: path for path, header in headers.items() if header.Modality == "CT"}
    app.database.files.update(files)
    names = vtk.vtkStringArray()
    for path in sorted(files.values(), key=lambda path: _height_mm(headers[path])):
        names.InsertNextValue(str(path))
    volume = slicer.modules.volumes.logic().AddArchetypeScalarVolume(names.GetValue(0), Path(folder).name, 0, names)
    volume.SetAttribute("DICOM.instanceUIDs", " ".join(files))
    return volume


def _height_mm(header):
    return np.cross(*np.reshape(header.ImageOrientationPatient, (2, 3))) @ header.ImagePositionPatient
