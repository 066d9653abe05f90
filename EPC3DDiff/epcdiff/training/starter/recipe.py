"""The starter's two training runs. The second starts from the model of the first."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from epcdiff.devices import choose_device
from epcdiff.model.architecture import Architecture
from epcdiff.model.file import load_model, save_model
from epcdiff.model.scope import widened
from epcdiff.progress import Reporter
from epcdiff.training.run_folder import RunFolder
from epcdiff.training.runs import Run, Splits, opened_state
from epcdiff.training.settings import Settings
from epcdiff.training.starter.card import STARTER_CARD
from epcdiff.training.starter.supply import ScanSupply
from epcdiff.training.team import Team

_varied = partial(Settings, vary_scanner=True, contrast_weight=0.12)
SHADING = _varied(stage_lengths={"shading": 1}, batch_size=40, learning_rate=1.5e-3)
DIFFUSION = _varied(
    stage_lengths={"autoencoder": 0.02, "diffusion": 1.0, "uncertainty": 0.07},
    batch_size=14,
    patches_per_case=2,
    patch_shapes_zyx=((20, 96, 96),),
    huber_weight=8,
)
SHADING_SHARE = 0.42  # of the time
FEWEST_SCANS = 64


def make_starter(cts: Sequence[Path], folder: Path, minutes: float, workers: int, reporter: Reporter) -> bool:
    """Into `folder`/model.safetensors. Returns whether it finished, rather than stopped on request."""
    with closing(ScanSupply(cts, folder / "scans", workers, detailed_share=0.035)) as supply:
        supply.wait_for(supply.scans["train"], FEWEST_SCANS)
        coarse = [case for case in supply.scans["validation"] if case not in supply.detailed["validation"]]
        cases = {"train": supply.scans["train"], "validation": coarse, "test": []}
        shading = RunFolder(folder / "shading")
        if not _train(cases, shading, replace(SHADING, minutes=SHADING_SHARE * minutes), Architecture(), reporter):
            return False

        supply.detailed_share = 1.0
        supply.wait_for(supply.detailed["train"], FEWEST_SCANS)
        diffusion, settings = RunFolder(folder / "diffusion"), replace(DIFFUSION, minutes=(1 - SHADING_SHARE) * minutes)
        if not _train(supply.detailed, diffusion, settings, shading.model, reporter):
            return False

    model = load_model(diffusion.model)
    model.card = replace(STARTER_CARD, scope=widened({}, (case.facts.traits for case in supply.scans["train"])))
    save_model(model, RunFolder(folder).model)
    return True


def _train(cases: Splits, run: RunFolder, settings: Settings, start: Architecture | Path, reporter: Reporter) -> bool:
    team = Team(choose_device())
    state = opened_state(run, settings, start, team.device)
    run.stop.unlink(missing_ok=True)
    finished = Run(state, cases, run, team, reporter).go_on()
    reporter.info(f"The {run.path.name} run drew from {len(cases['train'])} scans.")
    return finished
