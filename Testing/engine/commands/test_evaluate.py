import base64
import io
import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, scan, shaded, torso
from PIL import Image

from epcdiff.cli import main

NAME = '<b>GTV</b> & "rim"'
COMPARE = ["evaluate", "sct.nrrd", "--reference", "ct.mha"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(scan(torso), "ct.mha")
    sitk.WriteImage(scan(torso) + 30, "sct.nrrd")
    sitk.WriteImage(scan(in_field(shaded(torso), 72)), "cbct.mha")
    sitk.WriteImage(scan(lambda x, y, z: 0 * x + 12), "sd.mha")
    labels = scan(lambda x, y, z: (x - 9) ** 2 + y**2 + z**2 < 100)
    for key, value in {"ID": "a", "Name": NAME, "Layer": "0", "LabelValue": "1"}.items():
        labels.SetMetaData(f"Segment0_{key}", value)
    sitk.WriteImage(labels, "s.seg.nrrd")
    return tmp_path


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def evaluated(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_json_has_the_metrics_and_the_tissue_classes(folder, capsys):
    result = evaluated(capsys, *COMPARE, "--tolerance", "soft=35", "--tolerance", "Bone=10")
    assert [result[key] for key in ("mae", "me", "mse", "psnr")] == pytest.approx([30, 30, 900, 42.551], abs=1e-3)
    assert 0.99 < result["ssim"] < 1
    assert 0.99 < result["ms_ssim"] < 1
    assert [segment["images"]["Image"]["passed"] for segment in result["segments"]] == [True, True, True, False]


def test_json_stays_valid_for_equal_images_and_without_a_reference(folder, capsys):
    assert evaluated(capsys, "evaluate", "ct.mha", "--reference", "ct.mha")["psnr"] is None
    assert evaluated(capsys, "evaluate", "ct.mha")["mae"] is None


def test_thickness_goes_to_a_segment_with_the_clinics_table(folder, capsys):
    (folder / "d.csv").write_text("HU;RED\n-1000;0,0\n1000;2,0\n")
    arguments = ("--segments", "s.seg.nrrd", "--target", NAME, "--density-table", "d.csv", "--uncertainty", "sd.mha")
    result = evaluated(capsys, *COMPARE, *arguments)
    thickness = result["thickness"]
    assert thickness["point_lps_mm"] == pytest.approx([9, 0, 0])
    assert thickness["mm"]["Image"][0] - thickness["mm"]["Reference"][0] == pytest.approx(0.03 * 60, abs=0.25)
    assert result["segments"][0]["uncertainty_hu"] == 12


def test_the_report_is_self_contained_and_keeps_names_as_text(folder, capsys):
    extras = ["--cbct", "cbct.mha", "--segments", "s.seg.nrrd", "--uncertainty", "sd.mha", "--csv", "t.csv"]
    assert main([*COMPARE, *extras, "--report", "r.html"]) == 0
    page, printed = Page(folder / "r.html"), capsys.readouterr()
    tags = [tag for tag, _ in page.tags]
    assert NAME in page.text
    assert NAME in printed.out
    assert "cut off at" in page.text
    assert "cut off at" in printed.err
    assert not {"b", "script", "link", "a"} & set(tags)
    assert (tags.count("img"), tags.count("svg"), tags.count("table")) == (18, 4, 3)
    assert all(attributes["src"].startswith("data:") for _, attributes in page.tags if "src" in attributes)
    assert len((folder / "t.csv").read_text(encoding="utf-8-sig").splitlines()) == 4


def test_the_reports_views_have_the_patient_upright_in_any_orientation(folder):
    left_front_top = scan(lambda x, y, z: 900.0 * (abs(x - 15) < 24) * (abs(y + 10) < 19) * (z > -9))
    marked = sitk.Clamp(scan(torso), upperBound=0) + left_front_top
    sitk.WriteImage(sitk.DICOMOrient(marked, "IPR"), "marked.mha")
    assert main(["evaluate", "marked.mha", "--report", "r.html"]) == 0
    sides = []
    for source in (attributes["src"] for tag, attributes in Page(folder / "r.html").tags if tag == "img"):
        grey = np.array(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))).convert("L"))
        sides.append(np.sign(np.argwhere(grey > 250).mean(axis=0) - np.divide(grey.shape, 2)).tolist())
    assert sides == [[-1, 1], [-1, 1], [-1, -1]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "Liver"], "no segment 'Liver'; choose from 'Air'"),
        (["--tolerance", "Liver=5"], "no segment 'Liver'"),
        (["--tolerance", "bone=-5"], "zero or more"),
        (["--point", "0", "0", "900"], "outside the field"),
        (["--csv", "ct.mha"], "is an input"),
        (["--mask", "absent.mha"], "does not exist"),
    ],
)
def test_bad_input_gets_one_line_and_no_report(folder, capsys, arguments, cause):
    assert main([*COMPARE, "--report", "r.html", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (folder / "r.html").exists()


def test_analysis_needs_neither_torch_nor_matplotlib():
    imports = "import sys, epcdiff.analysis.report, epcdiff.volumes.alignment"
    code = f"{imports}; print({{'torch', 'matplotlib'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
