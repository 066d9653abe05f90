import csv
from dataclasses import astuple

import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, orientations, scan, shaded, torso, voxels
from hypothesis import given, settings

from epcdiff.analysis.comparison import Comparison
from epcdiff.analysis.curves import histograms, line_profile
from epcdiff.analysis.segments import Tolerances, analyse_segments, tissue_classes
from epcdiff.analysis.tables import curves_table, segment_table
from epcdiff.errors import InputError
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.segments import Segment, read_segments

CT = scan(torso)
CBCT = scan(in_field(shaded(torso), 70))
SCT = CT + 30


def segment(name, region, grid=CT):
    return Segment.from_mask(
        name, voxels(sitk.Resample(scan(region, size=(68, 56, 80)), grid, interpolator=sitk.sitkNearestNeighbor))
    )


def expected_figures(values, reference):
    error = values - reference
    spread = [values.mean(), values.std(), *np.percentile(values, [5, 25, 50, 75, 95])]
    return [*spread, error.mean(), abs(error).mean(), np.sqrt((error**2).mean())]


@pytest.fixture(scope="module")
def comparison():
    return Comparison({"CBCT": CBCT, "sCT": SCT}, CT, uncertainty=scan(lambda x, y, z: 100 + x))


def test_overlapping_segments_are_each_measured_whole(comparison):
    segments = [segment("a", lambda x, y, z: np.hypot(x - 9, y) < 30), segment("b", lambda x, y, z: np.hypot(x, y) < 9)]
    results = analyse_segments(comparison, segments)
    for one, result in zip(segments, results, strict=True):
        cbct, ct = (voxels(image)[one.box][one.mask].astype(float) for image in (CBCT, CT))
        assert astuple(result.images["CBCT"])[:-1] == pytest.approx(expected_figures(cbct, ct), abs=1e-3)
        assert (result.volume_ml, result.left_out) == pytest.approx((one.mask.sum() * 0.027, 0))
    assert [result.uncertainty_hu for result in results] == pytest.approx([109, 100])


def test_pancreas_structures_equal_plain_numpy(dicom):
    folder = dicom("pancreas")
    cbct, ct = read_image(folder / "cbct"), read_image(folder / "ct")
    segments = read_segments(folder / "rtstruct-cbct.dcm", cbct)
    results = analyse_segments(Comparison({"CBCT": cbct}, ct), segments)
    moved = voxels(sitk.Resample(ct, cbct, defaultPixelValue=np.nan, outputPixelType=sitk.sitkFloat32))
    hu = voxels(cbct)
    whole = [(one, result) for one, result in zip(segments, results, strict=True) if "CBCT" in one.name]
    assert len(whole) == 2
    for one, result in whole:
        values, reference = (array[one.box][one.mask].astype(float) for array in (hu, moved))
        kept = np.isfinite(reference)
        assert result.left_out == pytest.approx(1 - kept.mean())
        assert astuple(result.images["CBCT"])[:-1] == pytest.approx(expected_figures(values[kept], reference[kept]))
    assert all(result.left_out > 0.5 for result in results if "LUNG" in result.name)


def test_what_is_outside_the_field_or_the_reference_is_left_out():
    comparison = Comparison({"CBCT": CBCT, "sCT": SCT}, CT[:, :, :10])
    segments = [segment("wide", lambda x, y, z: np.hypot(x, y) < 80), segment("out", lambda x, y, z: x > 90)]
    wide, out = analyse_segments(comparison, segments)
    assert wide.left_out == pytest.approx(1 - (70 / 80) ** 2 / 4, abs=0.005)
    assert wide.images["sCT"].mae == pytest.approx(30)
    assert (out.left_out, out.images) == (1, {})
    assert segment_table([wide, out]).rows[-1][-1] == "not measured"


def test_a_segment_that_reaches_beyond_the_cbct_keeps_its_volume():
    comparison = Comparison({"sCT": SCT[:, :, 5:15]}, CT)
    grid = comparison.segment_grid()
    rod = segment("rod", lambda x, y, z: (abs(x) < 6) & (abs(y) < 6), grid)
    (result,) = analyse_segments(comparison, [rod], grid=grid)
    assert (result.volume_ml, result.left_out) == pytest.approx((12 * 12 * 120 / 1000, 0.75))
    assert result.images["Reference"].mean == pytest.approx(voxels(CT)[5:15, 26:30, 32:36].mean())


def test_tissue_classes_divide_the_body_and_have_their_own_tolerances(comparison):
    assert sum(one.mask.sum() for one in tissue_classes(comparison)) == comparison.body.sum()
    passed = {result.name: result.images["sCT"].passed for result in analyse_segments(comparison)}
    assert passed == {"Air": True, "Fat": False, "Soft tissue": False, "Bone": True}
    edited = Tolerances(bone_hu=29, by_segment_hu={"Fat": 31})
    passed = {result.name: result.images["sCT"].passed for result in analyse_segments(comparison, None, edited)}
    assert passed == {"Air": True, "Fat": True, "Soft tissue": False, "Bone": False}


def test_without_a_reference_there_are_no_errors():
    comparison = Comparison({"sCT": SCT})
    assert segment_table(analyse_segments(comparison)).columns[-1] == "P95"
    with pytest.raises(InputError, match="reference"):
        comparison.metrics("sCT")


@settings(max_examples=5)
@given(orientations, orientations)
def test_any_orientation_gives_the_same_figures(comparison, first, second):
    turned = Comparison({"CBCT": sitk.DICOMOrient(CBCT, first)}, sitk.DICOMOrient(CT, second))
    assert astuple(turned.metrics("CBCT")) == pytest.approx(astuple(comparison.metrics("CBCT")), rel=1e-4)
    difference = sitk.DICOMOrient(turned.difference("CBCT"), "LPS")
    np.testing.assert_allclose(voxels(difference), voxels(CBCT - CT) * comparison.valid, atol=0.01)


@pytest.mark.filterwarnings("ignore:The image has air near 0")
def test_air_at_zero_and_padding_change_nothing():
    clean = sitk.Clamp(CBCT, lowerBound=-1000)
    padded = sitk.Mask(clean, scan(lambda x, y, z: np.hypot(x, y) <= 70), -3024)
    maes = [Comparison({"CBCT": image}, CT).metrics("CBCT").mae for image in (clean, clean + 1000, padded)]
    assert maes[1:] == pytest.approx([maes[0]] * 2, rel=1e-5)


def test_values_just_below_air_are_not_clipped():
    reference = sitk.Mask(CT, CT > -900, -1024)
    comparison = Comparison({"sCT": sitk.Clamp(reference, lowerBound=-1000)}, reference, mask=CT <= -900)
    assert comparison.metrics("sCT").me == 24


def test_images_that_do_not_meet_and_senseless_tolerances_are_refused():
    with pytest.raises(InputError, match="align"):
        Comparison({"sCT": SCT}, scan(torso, centre_mm=(0, 0, 500)))
    with pytest.raises(InputError, match="tolerance"):
        Tolerances(bone_hu=float("nan"))


def test_histograms_count_every_voxel_once(comparison):
    curves = histograms(comparison)
    assert {counts.sum() for counts in curves.y.values()} == {comparison.body.sum()}
    assert [curves.x[curves.y[name].argmax()] for name in ("sCT", "Reference")] == [70, 40]
    assert curves_table(curves).columns == ["HU", "CBCT", "sCT", "Reference"]


@given(orientations)
def test_a_profile_follows_the_patient_and_stops_at_the_edge(orientation):
    image = scan(lambda x, y, z: -400 + 5 * x + 3 * y + 2 * z, size=(60, 20, 20))
    profile = line_profile(Comparison({"ramp": sitk.DICOMOrient(image, orientation)}), (0, -6, -8), (0, 54, 72))
    inside = profile.x < 40
    np.testing.assert_allclose(profile.y["ramp"][inside], -434 + 3.4 * profile.x[inside], atol=0.01)
    assert np.isnan(profile.y["ramp"][profile.x > 50]).all()


def test_names_stay_text_in_a_spreadsheet(comparison, tmp_path):
    names = ["=1+1", "+5 mm", " @risk", 'Côte; "左", 2']
    segments = [segment(name, lambda x, y, z: np.hypot(x, y) < 9) for name in names]
    results = analyse_segments(comparison, segments)
    segment_table(results).write_csv(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Image"] == "CBCT"]
    assert [row["Segment"] for row in rows] == ["'=1+1", "'+5 mm", "' @risk", names[3]]
    assert float(rows[0]["ME"]) == pytest.approx(results[0].images["CBCT"].me, abs=1e-4)
