"""Train a model on cohorts of CBCT and CT pairs."""

import argparse
from pathlib import Path

from epcdiff.commands.options import add_device
from epcdiff.errors import InputError
from epcdiff.progress import Reporter
from epcdiff.training.settings import CHOICES, PRESETS, Settings, preset_of, preset_settings

# Each is the field of `Settings` with the same name.
ADJUSTABLE = {
    "batch_size": "cases per step and process",
    "learning_rate": "the largest one",
    "l1_weight": "of the L1 loss",
    "huber_weight": "of a loss on large errors, for pairs that match to the voxel",
    "bias_weight": "of the mean error in bone and in soft tissue",
    "edge_weight": "of the gradient loss",
    "laplacian_weight": "of the Laplacian loss",
    "contrast_weight": "of the loss that keeps faint structure; 0 turns it off",
    "equivariance_weight": "as a share of the other terms; 0 turns it off",
    "equivariance_interval": "apply it in one epoch out of this many",
    "rotations": "per patch",
    "max_rotation_degrees": "either way",
    "beam": "of the CT scan that the equivariance loss projects through",
    "views": "that the equivariance loss compares",
    "pitch": "of a helical beam",
    "source_to_axis_mm": "of that scan",
    "source_to_detector_mm": "of that scan",
    "projector": "astra is an optional GPL extra",
    "seed": "of the split, the first weights and the batches",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cohorts", metavar="COHORT", type=Path, nargs="+", help="a folder of cases")
    parser.add_argument("-o", "--output", metavar="RUN", type=Path, required=True, help="gets model.safetensors")
    parser.add_argument("--preset", choices=PRESETS, help="default: fast, or that of the model to start from")
    parser.add_argument("--from", dest="start", metavar="starter|FILE", help="fine-tune this model")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", metavar="N", type=float, help="train for this long")
    length.add_argument("--epochs", metavar="N", type=int, help="or for this many epochs (default: the preset's)")
    parser.add_argument("--resume", action="store_true", help="go on from RUN's checkpoint, with its settings")
    add_device(parser)
    group = parser.add_argument_group("settings (default: the preset's)")
    for name, meaning in ADJUSTABLE.items():
        choices, kind = CHOICES.get(name), type(getattr(Settings, name))
        group.add_argument(
            f"--{name.replace('_', '-')}", type=kind, choices=choices, metavar=None if choices else "N", help=meaning
        )


def run(args: argparse.Namespace, reporter: Reporter) -> None:
    from epcdiff.model.card import STARTER_MODEL, read_architecture
    from epcdiff.training.cohorts import find_cases
    from epcdiff.training.run_folder import RunFolder

    cases, folder = find_cases(args.cohorts), RunFolder(args.output)
    start = STARTER_MODEL if args.start == "starter" else args.start
    changes = {name: value for name in ADJUSTABLE if (value := getattr(args, name)) is not None}
    length = {"minutes": args.minutes} if args.minutes is not None else {}
    length |= {"epochs": args.epochs, "minutes": None} if args.epochs is not None else {}
    if args.resume and folder.checkpoint.exists():
        settings = folder.settings(**length)
        given = changes | ({"preset": args.preset} if args.preset else {})
        if other := [name for name, value in given.items() if value != getattr(settings, name)]:
            raise InputError(f"{args.output} was started with another {', '.join(other)}; only its length can change.")
    else:
        preset = args.preset or (preset_of(read_architecture(start)) if start else "fast")
        settings = preset_settings(preset, fine_tuning=start is not None, **changes, **length)

    from epcdiff.training.runs import train

    finished = train(cases, args.output, settings, start, args.resume, args.device, reporter)
    reporter.info(f"The model is {folder.model}" if finished else "Stopped. Add --resume to go on.")
