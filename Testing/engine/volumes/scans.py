"""Small scans with known truth, and DICOM written without the product's help."""

from itertools import permutations, product

import numpy as np
import pydicom
import SimpleITK as sitk
from hypothesis import strategies as st
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

FRAME = "1.2.3.4"
STUDY = "1.2.3.5"
AXIAL = np.eye(3)[:2]
SHAPE_YX = (20, 24)
SPACING_YX_MM = (1.5, 1.25)

flipped_and_permuted = st.sampled_from(
    [np.eye(3)[:, order] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
)


def ramp(points_mm):
    """A value that tells where a point is, and that linear interpolation keeps."""
    return points_mm @ [3.0, 5.0, 11.0]


def rotation(axis, degrees):
    return np.reshape(sitk.VersorTransform(axis, np.radians(degrees)).GetMatrix(), (3, 3))


def centres_mm(image):
    """[z, y, x, xyz] of every voxel."""
    indices = np.stack(np.indices(image.GetSize()[::-1])[::-1], axis=-1)
    return image.GetOrigin() + (indices * image.GetSpacing()) @ np.reshape(image.GetDirection(), (3, 3)).T


def grid(size=(14, 12, 10), spacing_mm=(1.0, 1.5, 2.0), direction=None):
    """An image of the ramp, centred on the patient's origin."""
    direction = np.eye(3) if direction is None else direction
    image = sitk.Image(size, sitk.sitkFloat32)
    image.SetSpacing(spacing_mm)
    image.SetDirection(direction.ravel().tolist())
    image.SetOrigin((-direction @ (np.subtract(size, 1) * spacing_mm / 2)).tolist())
    filled = sitk.GetImageFromArray(ramp(centres_mm(image)).astype(np.float32))
    filled.CopyInformation(image)
    return filled


def ramp_error(image):
    return np.abs(sitk.GetArrayViewFromImage(image) - ramp(centres_mm(image)))


def dataset(kind, **attributes):
    made = pydicom.Dataset()
    made.preamble = bytes(128)
    made.file_meta = FileMetaDataset()
    made.file_meta.FileMetaInformationGroupLength = 0
    made.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    made.SOPClassUID = made.file_meta.MediaStorageSOPClassUID = kind
    made.SOPInstanceUID = made.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    made.update(attributes)
    return made


def item(**attributes):
    made = pydicom.Dataset()
    made.update(attributes)
    return made


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def ct_slices(positions_mm=None, axes=AXIAL, **attributes):
    """One dataset of the ramp for each position, which may be just a z."""
    series, slices = generate_uid(), []
    for number, position in enumerate(np.arange(8) * 2.0 if positions_mm is None else positions_mm, 1):
        position = np.array([-10.0, -12.0, position]) if np.isscalar(position) else position
        rows, columns = np.indices(SHAPE_YX)[..., None]
        hu = ramp(position + columns * SPACING_YX_MM[1] * axes[0] + rows * SPACING_YX_MM[0] * axes[1])
        one = dataset(CTImageStorage, Modality="CT", SeriesInstanceUID=series, SeriesNumber=3, InstanceNumber=number)
        one.update(item(PatientName="Ramp^Phantom", PatientID="R1", PatientPosition="HFS", KVP="120"))
        one.update(item(StudyInstanceUID=STUDY, FrameOfReferenceUID=FRAME, PixelSpacing=list(SPACING_YX_MM)))
        one.update(item(ImagePositionPatient=decimals(position), ImageOrientationPatient=decimals(axes)))
        one.update(item(Rows=SHAPE_YX[0], Columns=SHAPE_YX[1], SamplesPerPixel=1, PixelRepresentation=0))
        one.update(item(BitsAllocated=16, BitsStored=16, HighBit=15, PhotometricInterpretation="MONOCHROME2"))
        one.update(item(RescaleSlope="1", RescaleIntercept="-2000"))
        one.add_new("PixelData", "OW", np.rint(hu + 2000).astype("<u2").tobytes())
        one.update(attributes)
        slices.append(one)
    return slices


def save(slices, folder, prefix="IM"):
    """Files with no extension, named in an order unlike the slices'."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{prefix}{index * 37 % 101}" for index in range(len(slices))]
    for one, path in zip(slices, paths, strict=True):
        pydicom.dcmwrite(path, one)
    return paths
