"""Options that several commands share."""

import argparse


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")


def add_seed(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--seed", metavar="N", type=seed, default=0, help=f"{meaning} (default 0)")


def seed(text: str) -> int:
    """argparse names this function in its message for a bad value."""
    if not 0 <= int(text) < 2**63:
        raise ValueError(text)
    return int(text)
