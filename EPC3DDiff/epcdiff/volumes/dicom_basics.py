"""What is needed of DICOM before pydicom, which is slow to import: recognising it, and a few names."""

from pathlib import Path

MODALITY_KEY = "0008|0060"
DERIVATION_KEY = "0008|2111"
FRAME_OF_REFERENCE_KEY = "0020|0052"

# How a scanner orients axial slices for each position: where the column, row and slice indices point in the patient.
PATIENT_POSITIONS = {
    "HFS": "LPS",
    "FFS": "RPI",
    "HFP": "RAS",
    "FFP": "LAI",
    "HFDL": "ALS",
    "HFDR": "PRS",
    "FFDL": "PLI",
    "FFDR": "ARI",
}

# Older exports have no preamble, and open with one of these tags.
_FIRST_TAGS = (
    b"\2\0\0\0",
    b"\2\0\1\0",
    b"\x08\0\0\0",
    b"\x08\0\5\0",
    b"\x08\0\x08\0",
    b"\x08\0\x12\0",
    b"\x08\0\x16\0",
)


def is_dicom(path: Path) -> bool:
    """Whether `path` is a DICOM file under any name, or what a failed copy left of one named .dcm."""
    if not path.is_file() or path.name.startswith("._"):  # macOS leaves these beside each file on a USB stick.
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start[:4] in _FIRST_TAGS or path.suffix.lower() == ".dcm"


def is_our_derivation(description: str) -> bool:
    """Another program's description is free text that may name the patient, so it is never carried along."""
    return description.startswith("EPC3DDiff ")
