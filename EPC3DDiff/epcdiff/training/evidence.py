"""What a run can say about its model: the card, and figures on patients that it never saw."""

from collections.abc import Sequence
from statistics import fmean

from epcdiff import __version__
from epcdiff.analysis.metrics import mae, psnr, ssim
from epcdiff.model.card import ModelCard
from epcdiff.model.inference import Sampling, infer
from epcdiff.model.network import Model
from epcdiff.model.scope import widened
from epcdiff.progress import Reporter
from epcdiff.tensors import to_array
from epcdiff.training.settings import Settings
from epcdiff.training.store import StoredCase

SCORES = {"mae": mae, "psnr": psnr, "ssim": ssim}


def card_for(start: ModelCard | None, cases: dict[str, list[StoredCase]], settings: Settings) -> ModelCard:
    trained_on = [one.case for one in cases["train"]]
    data = (
        f"Training scans: {len(trained_on)}, of which {sum(not case.cbct for case in trained_on)} simulated by it. "
        f"Patients: {len({case.patient for case in trained_on})}. Cohorts: {len({case.cohort for case in trained_on})}."
    )
    limits = (
        "For research; not a medical device. Valid at most for the scanners, protocols and anatomy it was trained on."
    )
    if trained_on[0].slices != (0.0, 1.0):
        limits += " No patient was held out: the validation figure is from other slices of the training scans."
    origin = f"fine-tuned from {start.name}" if start else "trained from scratch"
    return ModelCard(
        name="Fine-tuned model" if start else "Trained model",
        data=data,
        credits=start.credits if start else "",
        training=f"EPC3DDiff {__version__}, {settings.preset} preset, {origin}; "
        f"equivariance weight {settings.equivariance_weight}.",
        limits=limits,
        scope=widened(start.scope if start else {}, (one.facts.traits for one in cases["train"])),
    )


def score_test_split(
    cases: Sequence[StoredCase], models: dict[str, Model], reporter: Reporter
) -> dict[str, dict[str, float]]:
    """The mean of each score for the CBCT and each model, inside the masks, on the model's grid."""
    rows: dict[str, list[dict[str, float]]] = {}
    for done, case in enumerate(cases):
        reporter.progress("Testing", done, len(cases))
        cbct, ct, mask = case.volumes()
        images = {"CBCT": cbct}
        for name, model in models.items():
            images[name], _ = infer(model, cbct, case.overview()[0], Sampling(model.architecture.sampling_steps))
        for name, image in images.items():
            arrays = to_array(1000 * (image - 1)), to_array(1000 * (ct - 1)), to_array(mask > 0.5)
            rows.setdefault(name, []).append({score: measure(*arrays) for score, measure in SCORES.items()})
    return {name: {score: fmean(row[score] for row in table) for score in SCORES} for name, table in rows.items()}
