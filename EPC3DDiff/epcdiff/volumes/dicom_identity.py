"""Whose scan an exported series is, and how the patient lay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pydicom
from pydicom.uid import generate_uid

from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.volumes.dicom_basics import PATIENT_POSITIONS, is_dicom
from epcdiff.volumes.dicom_series import Slice, find_series, lenient_pydicom

_PRESENT_EVEN_IF_EMPTY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition", "PositionReferenceIndicator"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "KVP", "AcquisitionNumber"),
)
_COPIED_IF_KNOWN = (
    *("SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription", "StudyInstanceUID", "FrameOfReferenceUID"),
    "LongitudinalTemporalInformationModified",
)


@dataclass(frozen=True, eq=False, repr=False)  # No repr, so that the patient's details reach no log.
class Identity:
    """The attributes that an export takes over, and the source's slices if it was DICOM."""

    attributes: pydicom.Dataset
    slices: Sequence[Slice] = ()

    def in_new_frame(self) -> "Identity":
        """For an image that was moved or warped: the source's frame of reference no longer describes it."""
        attributes = pydicom.Dataset({element.tag: element for element in self.attributes})
        attributes.add_new("FrameOfReferenceUID", "UI", generate_uid())
        attributes.add_new("PositionReferenceIndicator", "LO", None)
        return replace(self, attributes=attributes)


@lenient_pydicom()
def read_identity(
    source: PathLike | Sequence[PathLike] | None,
    patient_name: str | None = None,
    patient_id: str | None = None,
    patient_position: str | None = None,
) -> Identity:
    """The identity of a DICOM folder, file or list of files.

    For a volume file or `None`, all three details must be given, and the study and frame of reference are new.
    For DICOM they only fill in what the source leaves empty.
    """
    slices = find_series(source) if source and _is_dicom_source(source) else []
    attributes = _copied_attributes(slices[0].header if slices else pydicom.Dataset())
    position = patient_position and patient_position.upper()
    details = {
        "PatientName": ("patient name", patient_name),
        "PatientID": ("patient ID", patient_id),
        "PatientPosition": ("patient position", position),
    }
    for keyword, (label, given) in details.items():
        if given and given.strip():
            _fill_in(attributes, keyword, label, given.strip())
    needed = ["PatientPosition"] if slices else list(details)  # An anonymised series may have no name or ID.
    if missing := [details[keyword][0] for keyword in needed if not attributes.get(keyword)]:
        cause = "The source does not say how the patient lay" if slices else "The source is not DICOM"
        raise InputError(f"{cause}, so a DICOM export needs the {', '.join(missing)}.")
    if attributes.PatientPosition not in PATIENT_POSITIONS:
        raise InputError(f"The patient position must be one of {', '.join(PATIENT_POSITIONS)}.")
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        attributes.setdefault(keyword, generate_uid())
    return Identity(attributes, slices)


def _is_dicom_source(source: PathLike | Sequence[PathLike]) -> bool:
    if isinstance(source, Sequence) and not isinstance(source, str):
        return True
    if not Path(source).exists():
        raise InputError(f"{source} does not exist.")
    return Path(source).is_dir() or is_dicom(Path(source))


def _copied_attributes(header: pydicom.Dataset) -> pydicom.Dataset:
    attributes = pydicom.Dataset()
    keywords = [*_PRESENT_EVEN_IF_EMPTY, *filter(header.get, _COPIED_IF_KNOWN)]
    if header.get("DeidentificationMethod"):  # The claim is invalid without its method.
        keywords += filter(header.get, ("PatientIdentityRemoved", "DeidentificationMethod"))
    for keyword in keywords:
        setattr(attributes, keyword, header.get(keyword))
    return attributes


def _fill_in(attributes: pydicom.Dataset, keyword: str, label: str, value: str) -> None:
    if attributes.get(keyword) and str(attributes.get(keyword)) != value:
        raise InputError(f"The {label} differs from the one in the DICOM source; leave it out.")
    if len(value) > 64 or "\\" in value or not value.replace("\u3000", " ").isprintable():
        raise InputError(f"The {label} must be at most 64 characters, with no backslash or control character.")
    if not value.isascii() and not attributes.get(keyword):
        attributes.SpecificCharacterSet = "ISO_IR 192"
    setattr(attributes, keyword, attributes.get(keyword) or value)
