"""A SimpleITK image as a volume file."""

import SimpleITK as sitk

from epcdiff.files import PathLike, staged


def write_image(image: sitk.Image, path: PathLike) -> None:
    """Write `image` in the format that the extension names, whole or not at all."""
    with staged(path) as partial:
        sitk.WriteImage(image, str(partial))
