"""The study in benchmarks/: its splits, budgets, baselines and arithmetic."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_training import Recorder, make_cohort, tiny_architecture, tiny_settings

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.study.arms import SeedRun
from benchmarks.study.baselines import CycleGan
from benchmarks.study.design import C_DDPM, CBCT, COMPARED, CYCLEGAN, EPC, REGRESSION, Design
from benchmarks.study.folder import StudyFolder
from benchmarks.study.scoring import Result, evaluate, uncorrected
from benchmarks.study.splits import COHORTS_OF_REGIME, MIXED, SINGLE, learning_cases, pinned_cases
from benchmarks.study.tables import Tables
from epcdiff.errors import InputError
from epcdiff.training.cohorts import split_cases
from epcdiff.training.store import stored
from epcdiff.volumes.cases import NOTES_FILE


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    root = tmp_path_factory.mktemp("cohorts")
    folders = [make_cohort(root / "first", 4), make_cohort(root / "second", 8, first_seed=4)]
    for index, case in enumerate(sorted(folders[1].iterdir())):
        (case / NOTES_FILE).write_text(f'{{"patient": "twice-scanned-{index // 2}"}}')
    return folders


def tiny_design(steps):
    return Design(tiny_architecture(), tiny_settings(), steps, (1, 2))


def scans_to_test(cases, folder):
    return [stored(case, folder, tiny_architecture().spacing_zyx_mm) for case in split_cases(cases)["test"]]


def test_no_seed_or_regime_moves_a_patient_or_sees_a_test_patient(cohorts):
    cases = pinned_cases(cohorts)
    assert len({(case.patient, case.split) for case in cases}) == len({case.patient for case in cases})
    assert {case.cohort for case in cases if case.split == "test"} == {0, 1}
    for regime, own_cohorts in COHORTS_OF_REGIME.items():
        own = [case for case in cases if case.cohort in own_cohorts]
        expected = {split: [case for case in own if case.split == split] for split in ("train", "validation")}
        for seed in range(3):
            assert split_cases(learning_cases(cases, regime), seed) == expected | {"test": []}


def test_cohorts_that_overlap_or_cannot_be_tested_are_refused(cohorts, tmp_path):
    with pytest.raises(InputError, match="share cases"):
        pinned_cases([cohorts[0], cohorts[0].parent])
    with pytest.raises(InputError, match="test split"):
        pinned_cases([cohorts[0], make_cohort(tmp_path, 3, first_seed=20)])


def test_a_folder_refuses_a_second_design(cohorts, tmp_path):
    folder, cases = StudyFolder(tmp_path), pinned_cases(cohorts)
    folder.claim(tiny_design(5), cases)
    folder.claim(tiny_design(5), cases)
    with pytest.raises(InputError, match="other cases or settings"):
        folder.claim(tiny_design(6), cases)


@pytest.mark.parametrize(("regime", "arm"), [(SINGLE[0], CYCLEGAN), (MIXED, CYCLEGAN), (SINGLE[0], EPC)])
def test_every_arm_takes_the_same_number_of_steps(cohorts, tmp_path, regime, arm):
    design, recorder = tiny_design(2), Recorder()
    run = SeedRun(design, pinned_cases(cohorts), StudyFolder(tmp_path), 0, "cpu", recorder)
    (run.diffusion if arm == EPC else run.baseline)(regime, arm)
    assert sum({event["stage"]: event["step"] for event in recorder.of("validation")}.values()) == design.total_steps


@pytest.mark.parametrize(("arm", "steps", "share_left"), [(REGRESSION, 20, 0.6), (CYCLEGAN, 60, 0.85)])
def test_a_baseline_learns_to_undo_a_wrong_gain(cohorts, tmp_path, arm, steps, share_left):
    cases = pinned_cases(cohorts)
    method = SeedRun(tiny_design(steps), cases, StudyFolder(tmp_path), 0, "cpu").baseline(SINGLE[0], arm)
    scans = scans_to_test(cases, tmp_path / "test")
    assert evaluate(method, scans).mean("mae") < share_left * evaluate(uncorrected, scans).mean("mae")


def test_cyclegan_does_not_use_the_pairing():
    torch.manual_seed(0)
    network = CycleGan(tiny_architecture())
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.05)
    cbct, ct = torch.rand(2, 2, 1, 3, 16, 16)
    paired, swapped = (network.loss(cbct, cts, torch.ones_like(ct)).item() for cts in (ct, ct.flip(0)))
    assert swapped == pytest.approx(paired, rel=1e-5)


def test_scores_ignore_what_lies_outside_the_mask(cohorts, tmp_path):
    def ten_hu_high_inside(case):
        _, ct, mask = case.volumes().numpy()
        return np.where(mask > 0.5, 1000 * (ct - 1) + 10, 500)

    result = evaluate(ten_hu_high_inside, scans_to_test(pinned_cases(cohorts), tmp_path))
    assert (result.mean("mae"), result.mean("mse")) == pytest.approx((10, 100), rel=1e-3)
    assert result.mean("psnr") >= 20 * np.log10(3000 / 10)


def test_tables_average_scans_first_and_pair_the_seeds(tmp_path):
    class Folder(StudyFolder):
        def results(self, regime, arm, cohort, seeds):
            mae_by_seed = {C_DDPM: [40, 50, 60], EPC: [39, 48, 57]}.get(arm, [90] * 3)
            scans = ([{"psnr": 30, "ssim": 1, "mae": mae + off, "mse": 1} for off in (-5, 5)] for mae in mae_by_seed)
            return [Result(scores, [], [], {}, 1) for scores in scans][: len(seeds)]

    tables = Tables(Folder(tmp_path), tiny_design(1), ["a", "b"], [0, 1, 2])
    assert [row.split(" | ")[1] for row in tables.comparison(0).splitlines()[2:]] == [CBCT, *COMPARED, *COMPARED]
    assert "| C-DDPM | 30.00 ± 0.00 | 1.0000 ± 0.0000 | 50.0 ± 10.0 |" in tables.markdown()
    # Differences of -1, -2 and -3; Student's t for two degrees of freedom is 4.303.
    assert tables.differences().splitlines()[2].endswith("| -2.00 ± 1.00 | -4.48 to +0.48 |")
    assert "nan" not in replace(tables, seeds=[0]).markdown()
