import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import epcdiff
from epcdiff import synthesis
from epcdiff.cli import main
from epcdiff.physics.phantoms import sample_scan
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.segments import read_segments

voxels = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def scan():
    return sample_scan()[0][40:216, 20:236, 20:60]


@pytest.fixture
def here(scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(scan, "cbct.mha")
    return tmp_path


def test_the_shell_gives_what_python_gives_and_reports_as_json_lines(scan, here, capsys):
    assert main(["synthesize", "cbct.mha", "-o", "new/sct.nrrd", "--uncertainty", "sd.mha", "--progress", "json"]) == 0
    assert np.array_equal(voxels(read_image("new/sct.nrrd")), voxels(epcdiff.synthesize(scan)))
    assert read_image("sd.mha").GetSize() == scan.GetSize()
    printed = capsys.readouterr()
    progress = [event for event in map(json.loads, printed.err.splitlines()) if event["event"] == "progress"]
    assert progress[-1]["done"] == pytest.approx(progress[-1]["total"])
    assert not printed.out


@pytest.mark.parametrize("output", ["sct.mha", "sct.nrrd", "series"])
def test_the_report_names_the_model_that_made_the_sct(here, output):
    dicom = ["--format=dicom", "--patient-name=Phantom", "--patient-id=1", "--patient-position=HFS"]
    assert main(["synthesize", "cbct.mha", "-o", output, *(dicom if output == "series" else [])]) == 0
    assert main(["evaluate", output, "--report", "report.html"]) == 0
    assert synthesis.Synthesizer().describe() in (here / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.mha -o sct.mha", "does not exist"),
        ("cbct.mha -o ./cbct.mha", "is an input"),
        ("cbct.mha -o sct.mha --uncertainty sct.mha", "same path"),
        ("cbct.mha -o sct.png", "extension"),
        ("cbct.mha -o sct.mha --uncertainty sd.txt", "extension"),
        ("cbct.mha -o sct.mha --format nrrd", "does not end in .nrrd"),
        ("cbct.mha -o sct.mha --model cbct.mha", "not an epcdiff-model"),
        ("cbct.mha -o sct.mha --steps 0", "1 to 1000"),
        ("cbct.mha -o sct.mha --filled filled.nrrd", "--planning-ct"),
        ("cbct.mha -o series --format dicom", "patient name, patient ID, patient position"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(here, arguments, cause, capsys):
    before = (here / "cbct.mha").read_bytes()
    assert main(["synthesize", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [file.name for file in here.iterdir()] == ["cbct.mha"]
    assert (here / "cbct.mha").read_bytes() == before


def test_a_batch_loads_the_model_once_and_outlives_a_bad_scan(scan, here, capsys, monkeypatch):
    for case in "abc":
        (here / case).mkdir()
        sitk.WriteImage(scan * (case != "b"), here / case / "cbct.nrrd")
    loads, load = [], synthesis.load_model
    monkeypatch.setattr(synthesis, "load_model", lambda path: loads.append(path) or load(path))
    assert (
        main(["synthesize", "a/cbct.nrrd", "b/cbct.nrrd", "c/cbct.nrrd", "-o", "out", "--uncertainty", "sd.mha"]) == 1
    )
    assert sorted(file.name for file in (here / "out").iterdir()) == [
        "a-cbct-sct.nrrd", "a-cbct-sd.mha", "c-cbct-sct.nrrd", "c-cbct-sd.mha"
    ]  # fmt: skip
    assert len(loads) == 1
    assert "Scan 2: The image is empty" in capsys.readouterr().err


@pytest.mark.parametrize(("archive", "series", "truncated"), [("catphan-head", "", False), ("pancreas", "cbct", True)])
def test_real_dicom_cbcts_need_no_options(dicom, archive, series, truncated, tmp_path, capsys):
    source = dicom(archive) / series
    assert main(["synthesize", str(source), "-o", str(tmp_path / "sct.mha")]) == 0
    cbct, sct = read_image(source), read_image(tmp_path / "sct.mha")
    assert sct.IsSameImageGeometryAs(cbct)
    assert abs(np.median(voxels(sct)[voxels(cbct) > -500])) < 100
    assert ("touches the edge" in capsys.readouterr().err) == truncated


def test_a_planning_ct_completes_a_real_scan_that_is_exported_in_its_own_frame(dicom, tmp_path):
    cbct, ct = dicom("pancreas") / "cbct", dicom("pancreas") / "ct"
    assert (
        main(["synthesize", str(cbct), "--planning-ct", str(ct), "--format", "dicom", "-o", str(tmp_path / "sct")]) == 0
    )
    sct = read_image(tmp_path / "sct")
    (filled,) = read_segments(tmp_path / "sct-filled.seg.nrrd", sct)
    assert (voxels(sct)[filled.box][filled.mask] > -500).sum() > (voxels(read_image(cbct)) > -500).sum()
    source, exported = (pydicom.dcmread(next(folder.iterdir())) for folder in (cbct, tmp_path / "sct"))
    assert exported.FrameOfReferenceUID == source.FrameOfReferenceUID
    assert "planning CT" in exported.DerivationDescription
