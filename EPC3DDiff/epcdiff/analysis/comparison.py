"""Several images of one patient on one grid, ready to be measured against a reference CT."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from epcdiff.analysis.metrics import Metrics, image_metrics
from epcdiff.errors import InputError
from epcdiff.volumes.dicom_basics import FRAME_OF_REFERENCE_KEY
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like
from epcdiff.volumes.masks import PADDING_HU, body_mask, field_of_view
from epcdiff.volumes.placement import (
    axial_mask,
    axial_view,
    corners_lps_mm,
    extended_grid,
    mask_on_grid,
    on_grid,
    same_grid,
)

REFERENCE = "Reference"


class Comparison:
    """Named images, such as `{"CBCT": cbct, "sCT": sct}`, and an optional reference CT that is aligned with them.

    The first image sets the grid and the field of view, and the others are resampled if their grids differ.
    The last one is under test: `uncertainty`, a standard deviation in HU, belongs to it.
    `mask` says where whole-body figures are taken, in place of the body that is found automatically.

    Attributes:
        grid: the first image.
        names: those of `images`.
        hu: a [z, y, x] array on the grid for each name, and for `REFERENCE` if there is one.
        valid: the voxels that are inside the field of view and inside every image.
    """

    def __init__(
        self,
        images: Mapping[str, sitk.Image],
        reference: sitk.Image | None = None,
        *,
        mask: sitk.Image | None = None,
        uncertainty: sitk.Image | None = None,
    ) -> None:
        if not images or REFERENCE in images:
            raise InputError(f'Give at least one image, and name none of them "{REFERENCE}".')
        self.names = list(images)
        self.grid = images[self.names[0]]
        self.hu: dict[str, np.ndarray] = {}
        self._covered = np.ones(self.grid.GetSize()[::-1], bool)
        images = {**images} if reference is None else {**images, REFERENCE: reference}
        for name, image in images.items():
            self._add(name, image)
        self._corners_lps_mm = np.concatenate([corners_lps_mm(image) for image in images.values()])
        self._mask = None if mask is None else mask_on_grid(_one_valued(mask, "mask"), self.grid)
        self.uncertainty_hu = None
        if uncertainty is not None:
            self.uncertainty_hu = on_grid(_one_valued(uncertainty, "uncertainty"), self.grid, np.nan)
        self.valid = axial_mask(field_of_view, self.hu[self.names[0]], self.grid) & self._covered
        if not self.valid.any():
            raise InputError("The images do not overlap in the patient's space; align them first (epcdiff align).")

    @property
    def has_reference(self) -> bool:
        return REFERENCE in self.hu

    @property
    def truest_hu(self) -> np.ndarray:
        """The reference, or else the image under test: what tissue classes and the body are taken from."""
        return self.hu[REFERENCE if self.has_reference else self.names[-1]]

    @cached_property
    def outline(self) -> np.ndarray:
        """Wherever the image under test or the reference has body, whatever the mask."""
        outline = self._truest_body
        if self.has_reference:
            outline = outline | axial_mask(body_mask, self.hu[self.names[-1]], self.grid)
        return outline

    @cached_property
    def body(self) -> np.ndarray:
        """The voxels of whole-body figures: the user's mask, or the body inside the field of view."""
        body = self._truest_body & self.valid if self._mask is None else self._mask & self._covered
        if not body.any():
            raise InputError(f"The {'body' if self._mask is None else 'mask'} has no voxel that all the images cover.")
        return body

    def segment_grid(self) -> sitk.Image:
        """The grid, extended over all the images: segments read on it keep what reaches beyond the first image."""
        extended = extended_grid(self.grid, self._corners_lps_mm)
        if self.grid.HasMetaDataKey(FRAME_OF_REFERENCE_KEY):
            extended.SetMetaData(FRAME_OF_REFERENCE_KEY, self.grid.GetMetaData(FRAME_OF_REFERENCE_KEY))
        return extended

    def axial(self, array_zyx: np.ndarray) -> np.ndarray:
        """A view of an array on the grid whose axes run superior, posterior and left."""
        return axial_view(array_zyx, self.grid)

    def metrics(self, name: str) -> Metrics:
        """Whole-body figures of one image against the reference."""
        return image_metrics(self.axial(self.hu[name]), self.axial(self._reference_hu()), self.axial(self.body))

    def difference(self, name: str) -> sitk.Image:
        """One image minus the reference, in HU, and zero where the two cannot be compared."""
        difference = np.subtract(self.hu[name], self._reference_hu(), dtype=np.float32)
        return image_like(np.multiply(difference, self.valid, out=difference), self.grid)

    @cached_property
    def _truest_body(self) -> np.ndarray:
        return axial_mask(body_mask, self.truest_hu, self.grid)

    def _reference_hu(self) -> np.ndarray:
        if not self.has_reference:
            raise InputError("This needs a reference CT.")
        return self.hu[REFERENCE]

    def _add(self, name: str, image: sitk.Image) -> None:
        hu = _unclipped_hounsfield(image)
        padding = hu <= PADDING_HU
        hu[padding] = AIR_HU
        if name == REFERENCE and padding.any():
            self._covered &= mask_on_grid(image_like((~padding).view(np.uint8), image), self.grid)
        if not same_grid(image, self.grid):
            hu = on_grid(image_like(hu, image), self.grid, np.nan)
            outside = np.isnan(hu)
            hu[outside] = AIR_HU
            self._covered &= ~outside
        self.hu[name] = hu


def _unclipped_hounsfield(image: sitk.Image) -> np.ndarray:
    """In HU, but with values below air as the scanner gave them: published errors count those too."""
    hu, stored = hounsfield_array(image), sitk.GetArrayViewFromImage(image)
    if hu.max() == np.float32(stored.max()):
        hu[:] = stored
    return hu


def _one_valued(image: sitk.Image, role: str) -> sitk.Image:
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise InputError(f"The {role} must be a 3D volume with one value per voxel.")
    return image
