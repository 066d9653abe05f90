"""Segment figures from the scene, against plain NumPy."""

import numpy as np
import pytest
import slicer
import vtk
from scipy import ndimage
from slicer_modules.helpers import add_segmentation, add_shift, add_volume, body_hu, load_dicom, rows

from epcdiff.errors import InputError
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.segments import read_segments


def ijk_to_ras(volume):
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def test_the_pancreas_structures_equal_plain_numpy(app, logic, dicom):
    folder, shift_ras = dicom("pancreas"), (2, 1, 15)
    cbct, ct = load_dicom(app, folder / "cbct"), load_dicom(app, folder / "ct")
    ct.SetAndObserveTransformNodeID(add_shift(*shift_ras).GetID())
    hu, ct_hu = slicer.util.arrayFromVolume(cbct), slicer.util.arrayFromVolume(ct)
    masks = {}
    for structure in read_segments(folder / "rtstruct-cbct.dcm", read_image(folder / "cbct")):
        masks[structure.name] = np.zeros(hu.shape, bool)
        masks[structure.name][structure.box] = structure.mask

    analysis = logic.analyse(cbct, None, ct, add_segmentation(cbct, masks))

    table = {row["Segment"]: row for row in rows(analysis.tableNodes["segments"]) if row["Image"] == "CBCT"}
    whole = []
    for result, (name, mask) in zip(analysis.evaluation.segments, masks.items(), strict=True):
        k, j, i = np.nonzero(mask & analysis.comparison.valid)
        ras = ijk_to_ras(cbct) @ [i, j, k, np.ones_like(i)] - np.c_[[*shift_ras, 0]]
        indices = (np.linalg.inv(ijk_to_ras(ct)) @ ras)[2::-1]
        values = hu[k, j, i].astype(float)
        error = values - ndimage.map_coordinates(ct_hu, indices, float, order=1, mode="nearest")
        got = result.images["CBCT"]
        assert result.volume_ml == pytest.approx(mask.sum() * np.prod(cbct.GetSpacing()) / 1000)
        assert result.left_out == pytest.approx(1 - len(values) / mask.sum())
        assert (got.mean, got.sd) == pytest.approx((values.mean(), values.std()), abs=1e-3)
        assert [got.p5, got.p25, got.median, got.p75, got.p95] == pytest.approx(
            np.percentile(values, [5, 25, 50, 75, 95])
        )
        assert (got.me, got.mae, got.rmse) == pytest.approx(
            (error.mean(), abs(error).mean(), (error**2).mean() ** 0.5), abs=1e-3
        )
        assert float(table[name]["MAE"]) == round(abs(error).mean(), 1)
        whole.append(len(values) == mask.sum())
    assert sum(whole) >= 2


def test_overlapping_empty_and_cut_off_segments(logic, cbct):
    taller = add_volume("CT", np.concatenate([body_hu(), body_hu()]))
    rod = slicer.util.arrayFromVolume(taller) == 700
    beyond, lowest = rod.copy(), rod.copy()
    beyond[:16] = lowest[4:] = False
    segmentation = add_segmentation(taller, {"Rod": rod, "Lowest": lowest, "Beyond": beyond, "Empty": rod & False})
    table = rows(logic.analyse(cbct, segmentation=segmentation).tableNodes["segments"])
    assert [(row["Segment"], float(row["Volume (ml)"]), float(row["Left out (%)"]), row["Mean"]) for row in table] == [
        ("Rod", round(rod.sum() * 0.012, 2), 50, "700.0"),
        ("Lowest", round(lowest.sum() * 0.012, 2), 0, "700.0"),
        ("Beyond", round(beyond.sum() * 0.012, 2), 100, ""),
        ("Empty", 0, 100, ""),
    ]


def test_a_segment_that_is_only_a_surface_is_measured(logic, cbct):
    sphere = vtk.vtkSphereSource(center=(39, 39, 24), radius=5, theta_resolution=40, phi_resolution=40)
    sphere.Update()
    segmentation = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(cbct)
    segmentation.GetSegmentation().SetSourceRepresentationName("Closed surface")
    segmentation.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "Ball")
    (ball,) = logic.analyse(cbct, segmentation=segmentation).evaluation.segments
    assert ball.images["CBCT"].mean == 700
    assert ball.volume_ml == pytest.approx(4 / 3 * np.pi * 0.5**3, rel=0.25)


def test_each_sct_keeps_its_own_results(logic, cbct):
    first, second = (logic.analyse(cbct, add_volume("sCT", body_hu() + hu)) for hu in (0, 5))
    assert [slicer.util.arrayFromVolume(one.difference)[8, 20, 20] for one in (first, second)] == [0, 5]
    assert first.tableNodes["segments"] is not second.tableNodes["segments"]


def test_mistakes_in_a_script_are_named(logic, cbct, tmp_path):
    analysis = logic.analyse(cbct)
    with pytest.raises(InputError, match="choose from 'Soft tissue', 'Bone'"):
        logic.histogram(analysis, "Liver")
    with pytest.raises(InputError, match="no 'thickness' table"):
        logic.exportCsv(analysis, tmp_path / "table.csv", "thickness")
    with pytest.raises(InputError, match="no segments"):
        logic.analyse(cbct, segmentation=add_segmentation(cbct, {}))
    with pytest.raises(AttributeError):
        logic.settings.sead = 1
