"""A volume in HU as a CT series that a planning system can import."""

from datetime import datetime
from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, dcmwrite
from pydicom.dataset import FileMetaDataset
from pydicom.uid import PYDICOM_IMPLEMENTATION_UID, UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid

from epcdiff import __version__
from epcdiff.errors import InputError
from epcdiff.files import PathLike, staged
from epcdiff.progress import SILENT, Reporter
from epcdiff.volumes.dicom_basics import PATIENT_POSITIONS
from epcdiff.volumes.dicom_identity import Identity
from epcdiff.volumes.dicom_series import Slice, lenient_pydicom
from epcdiff.volumes.hu import AIR_HU, check_scalar_volume
from epcdiff.volumes.itk_files import check_size
from epcdiff.volumes.writing import check_writable, skew_in_voxels

# Scanners write a couch angle of a fraction of a degree into their own axial slices.
MAX_OBLIQUITY_DEGREES = 0.5


def check_export_folder(folder: PathLike) -> None:
    """Refuse, before the work starts, a folder in which the export would mix with other files."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(path.name[0] != "." for path in folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder; a DICOM series needs one to itself.")
    check_writable(folder)


@lenient_pydicom()
def export_dicom(
    image: sitk.Image, identity: Identity, derivation: str, folder: PathLike, reporter: Reporter = SILENT
) -> list[Path]:
    """Write `image`, in HU and on any grid, as a new series in `folder`, and return its files.

    `derivation` says how it was made. Its coordinates must be the source's: if it was moved, pass
    `identity.in_new_frame()`.
    """
    check_scalar_volume(image)
    check_export_folder(folder)
    image = _axial(image, _slice_orientation(identity), Path(folder))
    dataset = _series_attributes(image, identity, derivation)
    voxels = sitk.GetArrayViewFromImage(image)
    names = [f"CT{index + 1:04d}.dcm" for index in range(len(voxels))]
    centre = [(count - 1) / 2 for count in image.GetSize()[:2]]
    sources = _SourceImages(identity)
    with staged(folder) as partial:
        partial.mkdir()
        for index, name in enumerate(names):
            position_mm = image.TransformIndexToPhysicalPoint((0, 0, index))
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            dataset.InstanceNumber = index + 1
            dataset.ImagePositionPatient = [_decimal(value) for value in position_mm]
            dataset.SliceLocation = _decimal(position_mm[2])
            dataset.add_new("PixelData", "OW", _pixel_bytes(voxels[index]))
            sources.refer_to(dataset, image.TransformContinuousIndexToPhysicalPoint((*centre, float(index))))
            dcmwrite(partial / name, dataset)
            reporter.progress("Writing DICOM", index + 1, len(names))
    return [Path(folder, name) for name in names]


def _orientation_code(axes: np.ndarray) -> str:
    return sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(axes.ravel().tolist())


def _slice_orientation(identity: Identity) -> str:
    """The source's if its slices are axial, and otherwise a scanner's for the patient's position."""
    if identity.slices:
        first = identity.slices[0]
        code = _orientation_code(np.vstack([first.axes_xy, first.normal]).T)
        if code[2] in "SI":
            return code
    return PATIENT_POSITIONS[identity.attributes.PatientPosition]


def _axial(image: sitk.Image, orientation: str, folder: Path) -> sitk.Image:
    """Flipped and permuted to `orientation`. Only an oblique or skewed grid is resampled, onto one that covers it."""
    if _orientation_code(np.array(image.GetDirection())) != orientation:
        image = sitk.DICOMOrient(image, orientation)
    axes = np.reshape(sitk.DICOMOrientImageFilter.GetDirectionCosinesFromOrientation(orientation), (3, 3))
    cosines = np.sum(axes * np.reshape(image.GetDirection(), (3, 3)), axis=0)
    if cosines.min() > np.cos(np.radians(MAX_OBLIQUITY_DEGREES)) and skew_in_voxels(image) < 0.1:
        return image
    corners = product(*((0, count - 1) for count in image.GetSize()))
    corners_mm = np.array([image.TransformIndexToPhysicalPoint(corner) for corner in corners]) @ axes
    spacing_mm = np.array(image.GetSpacing())
    size = (np.rint(np.ptp(corners_mm, axis=0) / spacing_mm).astype(int) + 1).tolist()
    check_size(size, folder)
    origin_mm = axes @ (corners_mm.mean(axis=0) - np.subtract(size, 1) * spacing_mm / 2)
    grid = (origin_mm.tolist(), spacing_mm.tolist(), axes.ravel().tolist())
    return sitk.Resample(image, size, sitk.Transform(), sitk.sitkLinear, *grid, AIR_HU, sitk.sitkFloat32)


def _series_attributes(image: sitk.Image, identity: Identity, derivation: str) -> Dataset:
    dataset = Dataset({element.tag: element for element in identity.attributes})
    dataset.preamble = bytes(128)
    dataset.file_meta = _file_meta()
    now = datetime.now()
    dataset.SeriesDate = dataset.ContentDate = dataset.InstanceCreationDate = f"{now:%Y%m%d}"
    dataset.SeriesTime = dataset.ContentTime = dataset.InstanceCreationTime = f"{now:%H%M%S}"
    dataset.SOPClassUID = CTImageStorage
    dataset.Modality = "CT"
    dataset.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    dataset.SeriesInstanceUID = generate_uid()
    dataset.SeriesDescription = "Synthetic CT (EPC3DDiff, research only)"
    # ASCII is valid in whichever character set the source has.
    dataset.DerivationDescription = derivation.encode("ascii", "backslashreplace").decode()[:1024]
    dataset.Manufacturer = dataset.ManufacturerModelName = "EPC3DDiff"
    dataset.SoftwareVersions = __version__
    dataset.Laterality = None
    source = identity.slices[0].header if identity.slices else Dataset()
    dataset.SeriesNumber = 1000 + int(source.get("SeriesNumber") or 0) % 1_000_000
    if source.get("SeriesInstanceUID"):
        related = Dataset()
        related.StudyInstanceUID, related.SeriesInstanceUID = dataset.StudyInstanceUID, source.SeriesInstanceUID
        related.PurposeOfReferenceCodeSequence = []
        dataset.RelatedSeriesSequence = [related]
    _describe_pixels(dataset, image)
    return dataset


def _file_meta() -> FileMetaDataset:
    meta = FileMetaDataset()
    meta.FileMetaInformationGroupLength = 0  # pydicom fills it in.
    meta.FileMetaInformationVersion = b"\0\1"
    meta.MediaStorageSOPClassUID = CTImageStorage
    meta.TransferSyntaxUID = ExplicitVRLittleEndian
    meta.ImplementationClassUID = UID(PYDICOM_IMPLEMENTATION_UID)
    return meta


def _describe_pixels(dataset: Dataset, image: sitk.Image) -> None:
    across, down, _ = np.reshape(image.GetDirection(), (3, 3)).T
    down = down - (down @ across) * across  # DICOM allows no skew at all.
    dataset.ImageOrientationPatient = [_decimal(value) for value in (*across, *down / np.linalg.norm(down))]
    dataset.Columns, dataset.Rows, _ = image.GetSize()
    x_mm, y_mm, z_mm = map(_decimal, image.GetSpacing())
    dataset.PixelSpacing = [y_mm, x_mm]
    dataset.SliceThickness = z_mm
    dataset.SamplesPerPixel = 1
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, 1
    dataset.RescaleSlope, dataset.RescaleIntercept, dataset.RescaleType = "1", "0", "HU"
    dataset.WindowCenter, dataset.WindowWidth = "40", "400"


def _decimal(value: float) -> str:
    """A decimal string holds 16 characters."""
    return f"{round(value, 9) + 0.0:.10g}"


def _pixel_bytes(hu: np.ndarray) -> bytes:
    if not np.isfinite(hu).all():
        raise InputError("The image holds NaN or infinite values, which DICOM cannot store.")
    return np.rint(hu.astype(np.float32)).clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()


class _SourceImages:
    """Finds the source slice that an exported slice was made from."""

    def __init__(self, identity: Identity) -> None:
        frame = identity.attributes.FrameOfReferenceUID
        self._slices = [one for one in identity.slices if one.header.get("FrameOfReferenceUID") == frame]
        if self._slices:
            self._normal = self._slices[0].normal
            self._heights_mm = np.array([one.position_mm @ self._normal for one in self._slices])

    def refer_to(self, dataset: Dataset, centre_mm: tuple[float, ...]) -> None:
        """Slices beyond the source, or in another frame of reference, refer to its series only."""
        dataset.pop("SourceImageSequence", None)
        if self._slices:
            distances_mm = np.abs(self._heights_mm - self._normal @ centre_mm)
            if distances_mm.min() < 0.51 * np.diff(self._heights_mm).max():
                dataset.SourceImageSequence = [_reference(self._slices[distances_mm.argmin()])]


def _reference(source: Slice) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.header.get("SOPClassUID")
    reference.ReferencedSOPInstanceUID = source.header.get("SOPInstanceUID")
    if "PerFrameFunctionalGroupsSequence" in source.header:
        reference.ReferencedFrameNumber = source.frame + 1
    return reference
