"""A scan on disk as a SimpleITK image."""

from pathlib import Path

import SimpleITK as sitk

from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.volumes import nifti
from epcdiff.volumes.dicom_basics import is_dicom
from epcdiff.volumes.itk_files import check_size, extension, itk_call, name_to_read


def read_image(path: PathLike) -> sitk.Image:
    """Read a DICOM folder, the series of a DICOM file, or a volume file, with the values that it stores."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir() or is_dicom(path):
        from epcdiff.volumes.dicom_reading import read_series  # pydicom is slow to import.

        return read_series(path)
    return _read_volume_file(path)


def _read_volume_file(path: Path) -> sitk.Image:
    is_nifti = extension(path).lower() in nifti.EXTENSIONS
    # Asked for scan.nii.gz, the NIfTI library takes the voxels of a scan.nii that lies beside it.
    has_twin = is_nifti and path.suffix == ".gz" and path.with_suffix("").exists()
    reader = sitk.ImageFileReader()
    with name_to_read(path, copy=has_twin) as name:
        reader.SetFileName(name)
        with itk_call(
            f"{path} is not DICOM, NRRD, NIfTI, MetaImage or another known volume, or its header is damaged."
        ):
            reader.ReadImageInformation()
        size = reader.GetSize()
        check_size((*size, reader.GetNumberOfComponents()) if reader.GetNumberOfComponents() > 1 else size, path)
        if len(size) < 3:
            raise InputError(f"{path} is a single slice; a 3D scan is needed.")
        if any(count > 1 for count in size[3:]):
            raise InputError(f"{path} holds several volumes, such as breathing phases; save one on its own.")
        if is_nifti:
            nifti.check_voxels(path, reader)
        with itk_call(f"The voxels of {path} are cut off, damaged or missing."):
            image = reader.Execute()
    if len(size) > 3:
        image = sitk.Extract(image, [*size[:3], *(0 for _ in size[3:])])
    elif is_nifti:
        nifti.restore_skew(image)
    if is_nifti:
        nifti.restore_modality(image, path)
    return image
