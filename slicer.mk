# Targets for the Slicer extension. The Makefile includes this file.

PYTHON312 ?= python3.12
SLICER_RELEASES := 5.10 5.12
RELEASE_TESTS := $(SLICER_RELEASES:%=test-slicer-%)

.PHONY: extension screenshots test-slicer-releases $(RELEASE_TESTS)

extension:
	cmake -S . -B build/extension -DSlicer_DIR=CMake/Standalone -DSLICER_MACOS_REVISION=$(SLICER_MACOS_REVISION)
	cpack --config build/extension/CPackConfig.cmake

screenshots: $(VENV)/.tests
	PYTHONPATH=Testing $(BIN)/python -m slicer_modules.screenshots Resources/Screenshots
	PYTHONPATH=Testing:EPC3DDiffTraining $(BIN)/python -m slicer_modules.training_screenshot Resources/Screenshots

test-slicer-releases: $(RELEASE_TESTS)

$(RELEASE_TESTS): test-slicer-%: .venv-slicer-%/.tests
	.venv-slicer-$*/bin/pytest $(PYTEST_ARGS)

# Slicer's versions go in last, over those that the test tools chose: pylinac declares an older pydicom than 5.12 has.
.venv-slicer-%/.tests: Testing/releases/slicer-%.txt pyproject.toml constraints.txt
	$(PYTHON312) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --requirement $<
	touch $@
