"""align"""

import argparse

from epcdiff.progress import Reporter


def add_arguments(parser: argparse.ArgumentParser) -> None: ...


def run(args: argparse.Namespace, reporter: Reporter) -> None: ...
