import json

import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, rigid, scan, shaded, torso, voxels

from epcdiff.cli import main

SIZE = (50, 50, 24)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    sitk.WriteImage(scan(in_field(shaded(torso), 70), SIZE), tmp_path / "cbct.mha")
    sitk.WriteImage(scan(torso, pose=rigid((100, -50, 30))), tmp_path / "ct.nrrd")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_case_is_written_on_the_cbcts_grid(folder, capsys):
    assert main(["align", "cbct.mha", "ct.nrrd", "-o", "case", "--checkerboard", "b.nrrd", "--progress", "json"]) == 0
    events = {event["event"]: event for event in map(json.loads, capsys.readouterr().err.splitlines())}
    assert events["alignment"]["shift_lps_mm"] == pytest.approx((100, -50, 30), abs=0.3)
    cbct, ct, mask, board = map(sitk.ReadImage, ("case/cbct.mha", "case/ct.mha", "case/mask.mha", "b.nrrd"))
    assert {(image.GetSize(), image.GetOrigin()) for image in (ct, mask, board)} == {(SIZE, cbct.GetOrigin())}
    body = voxels(scan(lambda x, y, z: (x**2 + y**2 <= 70**2) & ((x / 80) ** 2 + (y / 60) ** 2 < 1), SIZE))
    assert (voxels(mask) != body).mean() < 0.01
    assert abs(voxels(ct) - voxels(scan(torso, SIZE)))[body > 0].mean() < 5


def test_evaluation_leaves_out_what_the_aligned_ct_does_not_reach(folder, capsys):
    sitk.WriteImage(scan(torso, (68, 56, 24), centre_mm=(0, 0, 18)), "short.mha")
    sitk.WriteImage(scan(lambda x, y, z: np.hypot(x, y) < 20, SIZE), "rod.mha")
    assert main(["align", "cbct.mha", "short.mha", "-o", "case"]) == 0
    assert main(["evaluate", "cbct.mha", "--reference", "case/ct.mha", "--segments", "rod.mha", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["segments"][0]["left_out"] == pytest.approx(0.25)


def test_a_failure_gives_its_reason_and_writes_nothing(folder, capsys):
    sitk.WriteImage(scan(lambda x, y, z: torso(x, y, z, seed=5)), "other.mha")
    assert main(["align", "cbct.mha", "other.mha", "-o", "case"]) == 1
    assert "same patient" in capsys.readouterr().err
    assert not (folder / "case").exists()


def test_the_case_never_replaces_an_input(folder, capsys):
    assert main(["align", "cbct.mha", "ct.nrrd", "-o", "."]) == 1
    assert "is an input" in capsys.readouterr().err
