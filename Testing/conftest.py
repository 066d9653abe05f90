import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of public scans beside the checkout."""
    if not DATA.is_dir():
        pytest.skip("the public scans are not in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def dicom(data, tmp_path_factory):
    """`dicom("pancreas")` is that archive's folder, unpacked once. Treat it as read-only."""
    root = tmp_path_factory.mktemp("dicom")

    def unpacked(name):
        if not (root / name).exists():
            with tarfile.open(data / "dicom" / f"{name}.tar.xz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpacked
