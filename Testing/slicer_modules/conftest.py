import sys
from pathlib import Path

import pytest
import standins

# Last on the path, so that the tests of the archive find its copy first.
sys.path.append(str(Path(__file__).parents[2] / "EPC3DDiffTraining"))
pytest.register_assert_rewrite("slicer_modules.fixtures")
standins.install()

from slicer_modules.fixtures import *  # noqa: E402, F403  They import qt, which exists only now.
