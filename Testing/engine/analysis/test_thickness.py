import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, inside, orientations, scan, torso, voxels
from hypothesis import given, settings
from hypothesis import strategies as st

from epcdiff.analysis.comparison import Comparison
from epcdiff.analysis.density import DensityTable, read_density_table
from epcdiff.analysis.thickness import segment_centre, water_equivalent_thickness
from epcdiff.errors import InputError
from epcdiff.volumes.segments import Segment

LINEAR = DensityTable("linear", (-1000, 1000), (0, 2))
RODS = [((0, 0), 70, 1.0), ((35, -10), 15, 0.8), ((-20, 30), 18, -0.75)]  # Centre, radius and added density.
CLEAN = "HU,Density\n-1000,0.001\n-100,0.95\n0,1\n1250,1.75\n"


def rods_on_a_couch(x, y, z):
    density = sum(added * inside(radius - np.hypot(x - cx, y - cy), 1.0) for (cx, cy), radius, added in RODS)
    return 1000 * (density + (abs(y - 80) < 2) * (abs(x) < 50)) - 999.9


def exact_mm(point, degrees):
    toward = np.stack([np.sin(np.radians(degrees)), -np.cos(np.radians(degrees))], axis=1)
    total = 0
    for centre, radius, added in RODS:
        offset = np.subtract(centre, point[:2])
        middle = toward @ offset
        half = np.sqrt(np.maximum(radius**2 - offset @ offset + middle**2, 0))
        total += added * (np.maximum(middle + half, 0) - np.maximum(middle - half, 0))
    return total


PHANTOM = scan(rods_on_a_couch, size=(200, 200, 4), spacing_mm=(1.0, 1.0, 2.0))


@settings(max_examples=10)
@given(orientations, st.floats(-40, 40), st.floats(-40, 40))
def test_thickness_is_within_half_a_millimetre_of_the_exact_chords(orientation, x, y):
    comparison = Comparison({"CT": sitk.DICOMOrient(PHANTOM, orientation)})
    thickness = water_equivalent_thickness(comparison, (x, y, 0.7), LINEAR)
    angles = thickness.angles_degrees
    toward = np.stack([np.sin(np.radians(angles)), -np.cos(np.radians(angles))], axis=1)
    # Where a beam grazes a rod, voxels cannot say how long the chord is.
    misses = [abs(toward[:, 0] * (cy - y) - toward[:, 1] * (cx - x)) - radius for (cx, cy), radius, _ in RODS]
    clear = np.all(np.abs(misses) > 1, axis=0)
    assert clear.sum() > 36
    assert abs(thickness.mm["CT"] - exact_mm((x, y), angles))[clear].max() < 0.5


def test_differences_are_image_minus_reference():
    lighter = (PHANTOM + 1000) * 0.9 - 1000
    thickness = water_equivalent_thickness(Comparison({"sCT": lighter}, PHANTOM), (0, 0, 0), LINEAR, [0, 270])
    assert thickness.errors_mm()["sCT"] == pytest.approx((-7, 7, 7), abs=0.05)


def test_beams_through_a_cut_off_body_are_left_out():
    comparison = Comparison({"CBCT": scan(in_field(torso, 72))}, scan(torso))
    thickness = water_equivalent_thickness(comparison, (0, 0, 0), angles_degrees=[0, 90, 180, 270])
    assert np.isnan(thickness.mm["Reference"]).tolist() == [False, True, False, True]
    with pytest.raises(InputError, match="outside the field"):
        water_equivalent_thickness(comparison, (78, 0, 0))


def test_a_segments_centre_is_in_patient_space():
    grid = sitk.DICOMOrient(scan(torso), "PIL")
    ball = sitk.DICOMOrient(scan(lambda x, y, z: (x - 21) ** 2 + (y + 9) ** 2 + (z - 30) ** 2 < 150), "PIL")
    assert segment_centre(Comparison({"CT": grid}), Segment.from_mask("", voxels(ball))) == pytest.approx((21, -9, 30))


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return read_density_table(tmp_path / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffScanner 2, 120 kV;\r\n\r\nHU;Dichte\r\n-1000;0,001\r\n;\r\n-100;0,95\r\n0;1\r\n1250;1,75\r\n\r\n",
        "\ufeff-1000,0.001\n-100,0.95\n0,1\n1250,1.75",
        'HU,Density\n-1000,"0,001"\n-100,"0,95"\n0,1\n1250,"1,75"\n',
        "HU;Density\n-1.000;0,001\n-100;0,95\n0;1\n1.250;1,75\n",
        'HU,Density\n"-1,000",0.001\n-100,0.95\n0,1\n"1,250",1.75\n',
        "Density\tCT number\n1.75\t1250\n1\t0\n.95\t\N{MINUS SIGN}100\n1E-3\t-1000\n",
        "0.001  -1000\n0.95   -100\n1      0\n1.75   1250\n",
        "No,Insert,HU,Mass density,Electron density\n1,Air,-1000,0,0.001\n2,Fat,-100,0.9,0.95\n"
        "3,Water,0,1,1\n4,Bone 50%,1250,1.9,1.75\nChecked in March\n",
    ],
)
def test_a_density_table_is_read_as_people_save_it(tmp_path, text):
    read = table(tmp_path, text)
    assert (read.hu, read.density) == ((-1000, -100, 0, 1250), (0.001, 0.95, 1, 1.75))


def test_a_table_from_a_western_windows_spreadsheet_is_read(tmp_path):
    assert table(tmp_path, CLEAN.replace("Density", "Densité (g/cm³)"), "cp1252").density[-1] == 1.75


def test_a_table_runs_down_to_air_and_is_constant_above(tmp_path):
    assert table(tmp_path, "-500,0.5\n0,1\n1000,1.5")(np.array([-1024, -750, 3000])).tolist() == [0, 0.25, 1.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "two or more rows"),
        (CLEAN.replace("0.95", "n/a"), "line 3 has 'n/a'"),
        (CLEAN.replace("0.95", ""), "line 3 has ''"),
        (CLEAN + "0,1.1\n", "line 4 gives 1 at 0 HU and line 6"),
        (CLEAN.replace("1250", "1.250"), "line 5"),
        ("HU,Density\n-1000,0,001\n0,1,0\n1250,1,75\n", "semicolons"),
        ("1,-1000,0\n2,0,1\n3,1000,1.5\n", "3 columns"),
        ("0,0\n1000,1\n2000,1.5\n", "near 1 at 0 HU"),
        ("-1000,1\n0,1000\n1000,1500\n", "near 1 at 0 HU"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, text)
