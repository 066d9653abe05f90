import errno
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny_training import Recorder, make_cohort, tiny_architecture, tiny_settings

from epcdiff.errors import EpcdiffError, InputError
from epcdiff.model.card import read_card
from epcdiff.training import loop
from epcdiff.training.cohorts import find_cases
from epcdiff.training.run_folder import RunFolder
from epcdiff.training.runs import train

SCRIPT = Path(__file__).with_name("tiny_run.py")
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(SCRIPT.parents[2])}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("Doe^Jane"), 6)


@pytest.fixture(scope="module")
def unbroken(cohort, tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("run"))
    assert run_tiny(cohort, run.path)
    return run


def run_tiny(cohort, folder, preset="fast", start=None, resume=False, reporter=None, **settings):
    start = start or tiny_architecture(preset)
    return train(
        find_cases([cohort]), folder, tiny_settings(preset, **settings), start, resume, "cpu", reporter or Recorder()
    )


def assert_same_weights(first, second):
    torch.testing.assert_close(load_file(first), load_file(second), rtol=0, atol=0)


@pytest.mark.parametrize(("preset", "epochs", "error_left"), [("fast", 40, 0.2), ("paper", 150, 0.8)])
def test_each_preset_learns_a_tiny_problem(preset, epochs, error_left, tmp_path):
    cohort = make_cohort(tmp_path / "cohort", 6, gain=0.4)
    run_tiny(cohort, tmp_path, preset, epochs=epochs, learning_rate=1e-2, anneal=True, equivariance_interval=10)
    test = json.loads(RunFolder(tmp_path).results.read_text())["test"]
    assert test["new model"]["mae"] < error_left * test["CBCT"]["mae"]


def test_a_finished_run_keeps_no_voxels_and_its_files_name_nobody(unbroken):
    assert {file.name for file in unbroken.path.iterdir()} == {
        "model.safetensors",
        "checkpoint.safetensors",
        "results.json",
    }
    for file in unbroken.path.iterdir():
        assert b"Jane" not in file.read_bytes()
        assert b"case0" not in file.read_bytes()
    assert "Patients: 4" in read_card(unbroken.model).data


def test_fine_tuning_never_hands_back_a_worse_model(unbroken, cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "annealed", lambda share: -20.0)  # Uphill.
    reporter = Recorder()
    run_tiny(
        cohort,
        tmp_path,
        start=unbroken.model,
        reporter=reporter,
        stage_lengths={"diffusion": 1},
        epochs=2,
        learning_rate=1e-4,
    )
    assert_same_weights(RunFolder(tmp_path).model, unbroken.model)
    assert "starting weights are kept" in reporter.of("warning")[0]["message"]
    assert list(reporter.of("results")[0]["test"]) == ["CBCT", "starting model", "new model"]


def test_fine_tuning_on_a_single_pair_lowers_its_error(unbroken, tmp_path):
    reporter = Recorder()
    run_tiny(
        make_cohort(tmp_path / "one", 1, 9, gain=1.3),
        tmp_path / "run",
        start=unbroken.model,
        reporter=reporter,
        fine_tuning=True,
        epochs=40,
    )
    errors = reporter.of("results")[0]["validation_mae"]
    assert errors["new model"] < 0.8 * errors["starting model"]
    assert "No patient was held out" in read_card(tmp_path / "run/model.safetensors").limits


def test_a_stopped_run_resumes_to_the_same_weights_and_replays_its_history(unbroken, cohort, tmp_path):
    run = RunFolder(tmp_path)

    class Stopper(Recorder):
        def record(self, kind, **values):
            super().record(kind, **values)
            if len(self.of("loss", stage="diffusion")) == 3:
                run.stop.touch()

    before, after = Stopper(), Recorder()
    assert not run_tiny(cohort, tmp_path, reporter=before)
    assert run.model.exists()
    assert run_tiny(cohort, tmp_path, resume=True, reporter=after)
    assert after.of("validation")[: len(before.of("validation"))] == before.of("validation")
    assert_same_weights(run.model, unbroken.model)


def test_a_run_killed_at_random_moments_ends_with_the_weights_of_an_unbroken_one(cohort, tmp_path):
    def start(name):
        return subprocess.Popen(
            [sys.executable, SCRIPT, cohort, tmp_path / name], env=ENVIRONMENT, stdout=subprocess.PIPE
        )

    with start("unbroken") as reference:
        moments = random.Random(0)
        for _ in range(4):
            with start("killed") as process:
                for _ in range(moments.randint(2, 5)):
                    assert process.stdout.readline()
                time.sleep(moments.uniform(0, 0.02))
                process.kill()
        with start("killed") as process:
            remaining_steps = len(process.stdout.readlines())
        assert 0 < remaining_steps < len(reference.stdout.readlines())
    assert_same_weights(tmp_path / "killed/model.safetensors", tmp_path / "unbroken/model.safetensors")


def test_a_full_disk_leaves_the_last_checkpoint(unbroken, cohort, tmp_path, monkeypatch):
    writes = iter(range(999))

    def sync(_):
        if next(writes) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="No space"):
        run_tiny(cohort, tmp_path)
    assert RunFolder(tmp_path).header()["position"]["stage"] == 2
    run_tiny(cohort, tmp_path, resume=True)
    assert_same_weights(RunFolder(tmp_path).model, unbroken.model)


def test_two_processes_under_torchrun_keep_equal_weights_and_see_different_samples(cohort, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    output = subprocess.check_output([*launch, SCRIPT, cohort, tmp_path], env=ENVIRONMENT, text=True)
    steps = [json.loads(line) for line in output.splitlines()]
    first, second = ([step for step in steps if step["rank"] == rank] for rank in (0, 1))
    assert len(first) == len(second) > 8
    assert [step["weights"] for step in first] == [step["weights"] for step in second]
    assert len({step["weights"] for step in first}) == len(first)
    assert all(one["loss"] != other["loss"] for one, other in zip(first, second, strict=True))
    assert RunFolder(tmp_path).results.exists()


def test_a_loss_that_is_not_finite_stops_the_run_with_the_cause(cohort, tmp_path):
    with pytest.raises(EpcdiffError, match=r"l1 loss is not finite at step \d+ of the shading stage"):
        run_tiny(cohort, tmp_path, learning_rate=1e6)


def test_a_run_is_neither_overwritten_nor_resumed_on_other_cases(unbroken, cohort, tmp_path):
    with pytest.raises(InputError, match="holds a run"):
        run_tiny(cohort, unbroken.path)
    with pytest.raises(InputError, match="other cases"):
        run_tiny(make_cohort(tmp_path, 2), unbroken.path, resume=True)
    with pytest.raises(InputError, match="not a model of the paper preset"):
        run_tiny(cohort, tmp_path / "run", "paper", start=unbroken.model)
