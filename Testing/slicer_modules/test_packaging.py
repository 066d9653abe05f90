"""The archive that `make extension` builds, from the CMakeLists.txt files that Slicer's own build uses."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from epcdiff import __version__

ROOT = Path(__file__).parents[2]
MODULES = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text())
# Run without site.py, which would put the editable checkout on the path.
FROM_ARCHIVE = """
import sys, pytest
code = pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[2:]])
ours = [module for name, module in sys.modules.items() if name.startswith(("EPC3DDiff", "epcdiff"))]
assert ours and all(module.__file__.startswith(sys.argv[1]) for module in ours), ours
assert "torch" not in sys.modules
sys.exit(code)
"""

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")


def build(folder, *options):
    settings = [f"-DSlicer_DIR={ROOT / 'CMake' / 'Standalone'}", f"-DCPACK_OUTPUT_FILE_PREFIX={folder}", *options]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *settings], check=True, capture_output=True)
    subprocess.run(["cpack", "--config", folder / "CPackConfig.cmake"], check=True, capture_output=True)
    (archive,) = folder.glob("*.zip")
    with zipfile.ZipFile(archive) as contents:
        contents.extractall(folder / "unpacked")
    (top,) = (folder / "unpacked").iterdir()
    return top


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return build(tmp_path_factory.mktemp("extension"))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    ignored = re.compile(r"__pycache__|\.egg-info|CMakeLists\.txt")
    return {path.relative_to(folder): path.read_bytes() for path in paths if not ignored.search(str(path))}


@pytest.mark.parametrize("release", ["5.10", "5.12"])
def test_the_archive_has_every_file_of_every_module_and_a_description(unpacked, release):
    sources = [item for module in MODULES for item in files_in(ROOT / module).items()]
    assert len(dict(sources)) == len(sources), "modules share one folder, so their files need different names"
    installed = unpacked / "lib" / f"Slicer-{release}" / "qt-scripted-modules"
    assert files_in(installed) == dict(sources)
    assert (installed / "epcdiff" / "model" / "starter.safetensors").is_file()
    assert sorted(path.stem for path in installed.glob("*.py")) == sorted(MODULES)
    lines = (unpacked / "share" / f"Slicer-{release}" / "EPC3DDiff.s4ext").read_text().splitlines()
    description = dict(line.split(" ", 1) for line in lines)
    assert (description["depends"], description["scmrevision"]) == ("PyTorch", __version__)


def test_the_macos_archive_has_the_folders_that_slicer_unpacks_from(tmp_path):
    inside = build(tmp_path, "-DSLICER_MACOS_REVISION=12345") / "Slicer.app/Contents/Extensions-12345/EPC3DDiff"
    assert (inside / "lib/Slicer-5.12/qt-scripted-modules/EPC3DDiff.py").is_file()
    assert (inside / "share/Slicer-5.12/EPC3DDiff.s4ext").is_file()


def test_the_catalog_entry_and_the_pictures_share_one_address(unpacked):
    entry = json.loads((unpacked.parents[1] / "EPC3DDiff.json").read_text())
    assert (entry["category"], entry["build_dependencies"]) == ("Radiotherapy", ["PyTorch"])
    prefix = entry["scm_url"].removesuffix(".git") + "/raw/main/"
    urls = " ".join(re.findall(r'EXTENSION_(?:ICONURL|SCREENSHOTURLS) "(.*)"', (ROOT / "CMakeLists.txt").read_text()))
    assert [(ROOT / url.removeprefix(prefix)).is_file() for url in urls.split()] == [True] * 4


def test_the_panel_tests_pass_from_the_archive_with_the_checkout_off_the_path(unpacked, tmp_path):
    installed = unpacked / "lib" / "Slicer-5.12" / "qt-scripted-modules"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(installed), sysconfig.get_path("purelib")])}
    tests = sorted(Path(__file__).parent.glob("test_*panel.py"))
    command = [sys.executable, "-S", "-c", FROM_ARCHIVE, installed, f"--basetemp={tmp_path / 'tests'}", *tests]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
