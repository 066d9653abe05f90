import json

import numpy as np
import pytest
import SimpleITK as sitk
from tiny_training import make_cohort

from epcdiff.cli import main
from epcdiff.model.card import read_card
from epcdiff.physics.phantoms import head_phantom
from epcdiff.training.cohorts import find_cases


def test_simulate_writes_a_case_that_training_finds(tmp_path):
    sitk.WriteImage(head_phantom((3, 3, 4))[0], tmp_path / "head.nrrd")
    assert main(["simulate", str(tmp_path / "head.nrrd"), "-o", str(tmp_path / "cohort/a"), "--seed", "3"]) == 0
    (case,) = find_cases([tmp_path / "cohort"])
    cbct, ct, mask = (sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in (case.cbct, case.ct, case.mask))
    assert cbct.shape == (92, 256, 256)
    assert np.corrcoef(cbct[mask > 0], ct[mask > 0])[0, 1] > 0.8
    assert main(["simulate", str(case.ct), "-o", str(case.folder)]) == 1


def test_train_fine_tunes_the_starter_and_synthesize_takes_the_result(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_cohort(tmp_path / "cohort", 2, shape_zyx=(6, 12, 12))
    command = ["train", "cohort", "-o", "run", "--from", "starter", "--minutes", "0.05", "--progress", "json"]
    assert main([*command, "--rotations", "1"]) == 0
    events = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert {"progress", "loss", "validation", "model", "results"} <= {event["event"] for event in events}
    assert "fine-tuned from" in read_card("run/model.safetensors").training
    assert main(["synthesize", "cohort/case0/cbct.mha", "-o", "sct.mha", "--model", "run/model.safetensors"]) == 0
    assert main([*command, "--resume", "--rotations", "2"]) == 1
    assert "another rotations" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent", "not a folder"),
        ("cohort --minutes 0", "minutes"),
        ("cohort --l1-weight nan", "l1_weight"),
        ("cohort --from none", "not a file"),
        ("cohort damaged", "damaged"),
    ],
)
def test_bad_training_input_gets_one_line_and_leaves_nothing(arguments, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_cohort(tmp_path / "cohort", 1)
    (make_cohort(tmp_path / "damaged", 1, 5) / "case5/cbct.mha").write_text("not a scan")
    assert main(["train", *arguments.split(), "-o", "run"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "run").exists()
