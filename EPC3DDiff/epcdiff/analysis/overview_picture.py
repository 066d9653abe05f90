"""CBCT, sCT, CT and the error side by side, in one picture."""

import io

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from epcdiff.analysis.pictures import BLUE_TO_RED, GREYS, PICTURE_PIXELS, slice_png
from epcdiff.volumes.placement import axial_spacing_mm, axial_view

WINDOW_HU, ERROR_WINDOW_HU = (-400.0, 600.0), (-200.0, 200.0)
TITLE_PIXELS = 44


def overview_picture(cbct: sitk.Image, sct: sitk.Image, ct: sitk.Image, mask: sitk.Image) -> Image.Image:
    """The middle axial and sagittal slices of images on one grid. The error is shown inside the mask."""
    before, after, truth, inside = (axial_view(sitk.GetArrayViewFromImage(one), cbct) for one in (cbct, sct, ct, mask))
    error = np.where(inside, after.astype(np.float32) - truth, np.nan)
    columns = {
        "CBCT, {:.0f} to {:.0f} HU".format(*WINDOW_HU): (before, WINDOW_HU, GREYS),
        "Synthetic CT": (after, WINDOW_HU, GREYS),
        "CT": (truth, WINDOW_HU, GREYS),
        "sCT - CT, {:.0f} (blue) to {:.0f} HU (red)".format(*ERROR_WINDOW_HU): (error, ERROR_WINDOW_HU, BLUE_TO_RED),
    }
    z_mm, y_mm, x_mm = axial_spacing_mm(cbct)
    picture = Image.new("RGB", (len(columns) * PICTURE_PIXELS, TITLE_PIXELS + 2 * PICTURE_PIXELS))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(24)
    for column, (title, (hu, window, colours)) in enumerate(columns.items()):
        left, top = column * PICTURE_PIXELS, TITLE_PIXELS
        draw.text((left + PICTURE_PIXELS / 2, top / 2), title, font=font, anchor="mm")
        for plane, spacing_mm in ((hu[len(hu) // 2], (y_mm, x_mm)), (hu[::-1, :, hu.shape[2] // 2], (z_mm, y_mm))):
            tile = Image.open(io.BytesIO(slice_png(plane, spacing_mm, window, colours)))
            picture.paste(tile, (left, top))
            top += tile.height
    return picture.crop((0, 0, picture.width, top))
