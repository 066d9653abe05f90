cmake_minimum_required(VERSION 3.20.6...3.28)

project(EPC3DDiff)

# The repository's address is written only in these three lines: see docs/packaging.md.
set(EXTENSION_HOMEPAGE "https://example.invalid/SlicerEPC3DDiff")
set(EXTENSION_ICONURL "https://example.invalid/SlicerEPC3DDiff/raw/main/Resources/EPC3DDiff.png")
set(EXTENSION_SCREENSHOTURLS "https://example.invalid/SlicerEPC3DDiff/raw/main/Resources/Screenshots/synthesis.png https://example.invalid/SlicerEPC3DDiff/raw/main/Resources/Screenshots/analysis.png https://example.invalid/SlicerEPC3DDiff/raw/main/Resources/Screenshots/training.png")

set(EXTENSION_CATEGORY "Radiotherapy")
set(EXTENSION_CONTRIBUTORS "The EPC3DDiff developers")
set(EXTENSION_DESCRIPTION "Turns radiotherapy cone-beam CT into synthetic CT, checks its Hounsfield units segment by segment, and exports it as DICOM; its second module trains a model on your own scans. For research only.")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})
include(CMake/ScriptedModule.cmake)

add_subdirectory(EPC3DDiff)
add_subdirectory(EPC3DDiffTraining)

configure_file(Resources/EPC3DDiff.json.in EPC3DDiff.json @ONLY)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
