"""Turn CBCTs into synthetic CTs."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from epcdiff.commands.options import add_device, add_seed
from epcdiff.errors import EpcdiffError, EpcdiffWarning, InputError
from epcdiff.files import protect_inputs
from epcdiff.progress import Reporter
from epcdiff.volumes.dicom_basics import DERIVATION_KEY

if TYPE_CHECKING:
    from epcdiff.synthesis import Synthesizer

FORMATS = ("nrrd", "nii.gz", "nii", "mha", "dicom")
TRUNCATED = "The body touches the edge of the field of view, so the sCT lacks part of it. A planning CT can fill that."


@dataclass(frozen=True)
class Job:
    cbct: Path
    sct: Path
    uncertainty: Path | None
    filled: Path | None

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.sct, self.uncertainty, self.filled) if path]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cbct", metavar="CBCT", type=Path, nargs="+", help="a DICOM folder or file, or a volume file")
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        required=True,
        help="a volume file; a folder for DICOM or for several CBCTs",
    )
    parser.add_argument("--format", choices=FORMATS, help="default: by OUT's extension, or nrrd for several CBCTs")
    parser.add_argument("--planning-ct", metavar="CT", type=Path, help="fill what the CBCT cut off from this CT")
    parser.add_argument(
        "--filled", metavar="FILE", type=Path, help="where to mark what was filled (default: beside OUT)"
    )
    parser.add_argument("--uncertainty", metavar="FILE", type=Path, help="also write the SD of the error, in HU")
    parser.add_argument("--model", metavar="FILE", type=Path, help="default: the starter model")
    parser.add_argument("--steps", metavar="N", type=int, help="sampling steps (default: the model's)")
    add_seed(parser, "of the sampler's noise")
    add_device(parser)
    identity = parser.add_argument_group("for DICOM output from a CBCT that is not DICOM")
    identity.add_argument("--patient-name", metavar="NAME")
    identity.add_argument("--patient-id", metavar="ID")
    identity.add_argument("--patient-position", metavar="CODE", help="HFS, FFS, HFP and so on")


def run(args: argparse.Namespace, reporter: Reporter) -> None:
    jobs = _jobs(args)
    protect_inputs([*args.cbct, args.planning_ct, args.model], [path for job in jobs for path in job.outputs])

    @cache
    def synthesizer() -> "Synthesizer":
        from epcdiff.synthesis import Synthesizer  # Late, so that a mistyped path is refused before torch loads.

        return Synthesizer(args.model, args.steps, args.seed, args.device)

    if len(jobs) == 1:
        _convert(jobs[0], synthesizer, args, reporter)
        return
    synthesizer()
    failures = 0
    for number, job in enumerate(jobs, start=1):
        reporter.info(f"Scan {number} of {len(jobs)}")
        try:
            _convert(job, synthesizer, args, reporter)
            reporter.record("case", index=number - 1, output=str(job.sct))
        except (EpcdiffError, OSError) as error:
            reporter.error(f"Scan {number}: {error}")
            failures += 1
    if failures:
        raise EpcdiffError(f"{failures} of {len(jobs)} scans failed; the others are in {args.output}.")


def _jobs(args: argparse.Namespace) -> list[Job]:
    if args.filled and not args.planning_ct:
        raise InputError("--filled marks what --planning-ct fills; give that too.")

    def job(cbct: Path, sct: Path, uncertainty: Path | None, filled: Path | None) -> Job:
        beside = sct.absolute().with_name(f"{_stem(sct.resolve())}-filled.seg.nrrd")
        return Job(cbct, sct, uncertainty, (filled or beside) if args.planning_ct else None)

    if len(args.cbct) == 1:
        if args.format not in (None, "dicom") and not args.output.name.endswith(f".{args.format}"):
            raise InputError(f"{args.output} does not end in .{args.format}, which --format asks for.")
        return [job(args.cbct[0], args.output, args.uncertainty, args.filled)]

    def named(name: str, file: Path | None) -> Path | None:
        return file and args.output / f"{name}-{file.name}"

    extension = "" if args.format == "dicom" else f".{args.format or 'nrrd'}"
    return [
        job(cbct, args.output / f"{name}-sct{extension}", named(name, args.uncertainty), named(name, args.filled))
        for cbct, name in zip(args.cbct, _distinct_names(args.cbct), strict=True)
    ]


def _distinct_names(paths: list[Path]) -> list[str]:
    """Each input's name, after as many of its folders as it takes to tell them apart: `2BA001-cbct`."""
    parts = [(*path.resolve().parent.parts[1:], _stem(path.resolve())) for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["-".join(one[-depth:]) for one in parts]
        if len({name.casefold() for name in names}) == len(names):
            return names
    return [f"{number}-{one[-1]}" for number, one in enumerate(parts, start=1)]


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def _convert(job: Job, synthesizer: Callable[[], "Synthesizer"], args: argparse.Namespace, reporter: Reporter) -> None:
    from epcdiff.volumes.completion import complete_field
    from epcdiff.volumes.reading import read_image
    from epcdiff.volumes.writing import check_output_path, write_image

    cbct, as_dicom = read_image(job.cbct), args.format == "dicom"
    if as_dicom:
        from epcdiff.volumes.dicom_export import check_export_folder, export_dicom
        from epcdiff.volumes.dicom_identity import read_identity

        check_export_folder(job.sct)
        identity = read_identity(job.cbct, args.patient_name, args.patient_id, args.patient_position)
    for path in job.outputs[as_dicom:]:
        check_output_path(path, cbct)
    planning_ct = read_image(args.planning_ct) if args.planning_ct else None

    result = synthesizer()(cbct, uncertainty=job.uncertainty is not None, reporter=reporter)
    sct, derivation = result.sct, synthesizer().describe()
    extras = {job.uncertainty: result.uncertainty}
    if planning_ct is not None:
        sct, extras[job.filled] = complete_field(sct, cbct, planning_ct, reporter=reporter)
        derivation += ", field completed from a planning CT"
    elif result.truncated:
        warnings.warn(TRUNCATED, EpcdiffWarning, stacklevel=1)

    if as_dicom:
        export_dicom(sct, identity, derivation, job.sct, reporter)
    else:
        sct.SetMetaData(DERIVATION_KEY, derivation)
        write_image(sct, job.sct)
    for file, image in extras.items():
        if file and image:
            write_image(image, file)
    reporter.record("synthesis", description=derivation)
