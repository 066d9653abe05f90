"""The engine as pip installs it, away from the checkout. Its dependencies come from the tests' own environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

CHECKOUT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def wheel(folder):
    source = folder / "source"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "build", "demo", "runs", "*.egg-info"))
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)
    return next(folder.glob("epcdiff-*.whl"))


def git_url(_):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_engine_runs_the_demo(package, tmp_path):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, package(tmp_path)], check=True)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    assert str(site) in subprocess.check_output([sys.executable, "-c", "import epcdiff; print(epcdiff)"], **elsewhere)

    printed = subprocess.check_output([site / "bin/epcdiff", "demo"], **elsewhere)
    cbct_mae, sct_mae = (float(line.split()[1]) for line in printed.splitlines() if line.startswith(("CBCT", "sCT")))
    assert sct_mae < 0.4 * cbct_mae
    assert Image.open(tmp_path / "epcdiff-demo/demo.png").width == 2048
