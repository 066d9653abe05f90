"""The `epcdiff` command."""

import argparse
import atexit
import gc
import warnings
from collections.abc import Sequence
from importlib import import_module

from epcdiff import __version__
from epcdiff.errors import EpcdiffError, EpcdiffWarning
from epcdiff.progress import JsonReporter, TerminalReporter

COMMANDS = ("demo", "synthesize", "evaluate", "align", "simulate", "train")
REPORTERS = {"bar": TerminalReporter, "json": JsonReporter}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="epcdiff", description="Synthetic CT from cone-beam CT. For research; not a medical device."
    )
    parser.add_argument("--version", action="version", version=f"epcdiff {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = import_module(f"epcdiff.commands.{name}")
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.add_argument(
            "--progress", choices=REPORTERS, default="bar", help="on stderr: bars (default), or JSON lines for programs"
        )
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    atexit.register(gc.freeze)  # Or Python spends its last 0.3 s searching torch for garbage.
    reporter = REPORTERS[args.progress]()
    with warnings.catch_warnings():
        warnings.simplefilter("always", EpcdiffWarning)
        warnings.showwarning = lambda message, *_, **__: reporter.warning(str(message))
        try:
            args.run(args, reporter)
        except (EpcdiffError, OSError) as error:
            reporter.error(str(error))
            return 1
        except KeyboardInterrupt:
            reporter.error("Interrupted.")
            return 130
        finally:
            reporter.close()
    return 0
