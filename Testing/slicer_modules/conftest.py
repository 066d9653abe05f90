import pytest
import standins

pytest.register_assert_rewrite("slicer_modules.fixtures")
standins.install()

from slicer_modules.fixtures import *  # noqa: E402, F403  They import qt, which exists only now.
