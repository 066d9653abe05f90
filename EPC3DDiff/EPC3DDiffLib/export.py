"""A synthetic CT node as a DICOM series that belongs to the patient and study of its CBCT."""

import warnings
from pathlib import Path

import numpy as np
import slicer
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene
from EPC3DDiffLib.synthesis import PROVENANCE, provenance
from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.files import PathLike
from epcdiff.volumes.dicom_export import export_dicom
from epcdiff.volumes.dicom_identity import Identity, read_identity
from epcdiff.volumes.dicom_series import find_series
from epcdiff.volumes.hu import AIR_HU

PATIENT_DETAILS = ("patientName", "patientId", "patientPosition")
SAME_PLACE_MM = 0.1


def missingPatientDetails(sct: Node) -> list[str]:
    files = _sourceFiles(sct)
    if not files:
        return list(PATIENT_DETAILS)
    return [] if find_series(files)[0].header.get("PatientPosition") else ["patientPosition"]


def exportDicom(sct: Node, folder: PathLike, *details: str | None) -> list[Path]:
    identity, source = read_identity(_sourceFiles(sct), *details), _source(sct)
    # The source's coordinates are those before a registration, but after the warp that Slicer adds for gantry tilt.
    frames = [frame for frame in (source, None) if _liesAsScanned(source, frame, identity)]
    if identity.slices and not frames:
        identity = identity.in_new_frame()
        message = "The CBCT does not lie where its DICOM files put it, so the export has a new frame of reference."
        warnings.warn(message, EpcdiffWarning, stacklevel=2)
    image = scene.imageInFrame(sct, frames[0] if frames else None, "synthetic CT", whole=True, outside=AIR_HU)
    return export_dicom(image, identity, provenance(sct)["derivation"], folder)


def _source(sct: Node) -> Node | None:
    if not (isinstance(sct, Node) and sct.GetAttribute(PROVENANCE)):
        raise InputError("This volume was not made by EPC3DDiff, so it cannot be exported as its synthetic CT.")
    return scene.linked(sct, "source")


def _sourceFiles(sct: Node) -> list[str]:
    """Empty if the CBCT did not come from the DICOM database, or is no longer there."""
    source, database = _source(sct), getattr(slicer, "dicomDatabase", None)
    uids = source and source.GetAttribute("DICOM.instanceUIDs")
    if not (uids and database and database.isOpen):
        return []
    files = [database.fileForInstance(uid) for uid in dict.fromkeys(uids.split())]
    return files if all(Path(file).is_file() for file in files) else []


def _liesAsScanned(source: Node, frame: Node | None, identity: Identity) -> bool:
    if not identity.slices:
        return False
    scanned = np.array([one.position_mm for one in identity.slices])
    distances = np.linalg.norm(scanned[:, None] - scene.sliceCorners(source, frame), axis=2)
    return bool(distances.min(axis=1).max() < SAME_PLACE_MM)
