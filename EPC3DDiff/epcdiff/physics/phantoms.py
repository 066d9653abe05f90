"""A procedural head with labelled tissues, for the demo and the tests. It needs no torch."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk

from epcdiff.volumes.hu import AIR_HU, image_like

TISSUE_HU = {
    "Fat": -95,
    "Muscle": 50,
    "Brain": 32,
    "Fluid": 8,
    "Bone": 1000,
    "Marrow": 280,
    "Teeth": 2400,
    "Airway": -1000,
}
TISSUES = dict(enumerate(TISSUE_HU, start=1))
SIZE_XYZ_MM = (256.0, 256.0, 184.0)

Triple = tuple[float, float, float]


def head_phantom(spacing_xyz_mm: Triple = (1.0, 1.0, 2.0), seed: int = 0) -> tuple[sitk.Image, sitk.Image]:
    """(CT in HU, labels named by `TISSUES`), centred on the origin. Each seed gives a head of another build."""
    rng = np.random.default_rng(seed)
    counts = [round(size / step) for size, step in zip(SIZE_XYZ_MM, spacing_xyz_mm, strict=True)]
    axes_mm = [(np.arange(count) - (count - 1) / 2) * step for count, step in zip(counts, spacing_xyz_mm, strict=True)]
    build = rng.uniform(0.9, 1.08, 3)
    label_of = {name: label for label, name in TISSUES.items()}
    labels = np.zeros(counts[::-1], np.uint8)
    for tissue, centre_mm, radii_mm in _ellipsoids():
        terms = zip(axes_mm, build, centre_mm, radii_mm, strict=True)
        x, y, z = (
            (((axis / scale - centre) / radius) ** 2).astype(np.float32) for axis, scale, centre, radius in terms
        )
        labels[z < 1] = np.where(z[z < 1, None, None] + y[:, None] + x < 1, label_of[tissue], labels[z < 1])

    label_image = sitk.GetImageFromArray(labels)
    label_image.SetSpacing(spacing_xyz_mm)
    label_image.SetOrigin([float(axis[0]) for axis in axes_mm])
    hu = np.array([AIR_HU, *TISSUE_HU.values()], np.float32)[labels]
    ct = sitk.DiscreteGaussian(image_like(hu, label_image), variance=[0.3] * 3, useImageSpacing=False)
    return ct, label_image


def sample_scan() -> tuple[sitk.Image, sitk.Image, sitk.Image]:
    """(CBCT, CT, labels) for trying the modules before torch is installed.

    The CBCT's cupping and noise are painted on the image; `epcdiff demo` makes one through the projector.
    """
    ct, labels = head_phantom()
    attenuation = 1 + sitk.GetArrayViewFromImage(ct) / 1000
    coarse = sitk.SmoothingRecursiveGaussian(sitk.BinShrink(image_like(attenuation, ct), [4, 4, 2]), 22.0)
    buried = sitk.GetArrayFromImage(sitk.Resample(coarse, ct, useNearestNeighborExtrapolator=True))
    noise_hu = np.random.default_rng(0).standard_normal(buried.shape, np.float32) * (6 + 14 * buried)
    hu = 1000 * (attenuation * (0.85 - 0.3 * buried) + 0.12 * buried) + noise_hu + AIR_HU
    return image_like(np.maximum(hu, AIR_HU), ct), ct, labels


def _ellipsoids() -> Iterator[tuple[str, Triple, Triple]]:
    """(tissue, centre, radii) in LPS millimetres; later ones paint over earlier ones."""
    for tissue, inset in (("Fat", 0.0), ("Muscle", 5.0)):
        yield tissue, (0, 18, -80), (56 - inset, 56 - inset, 110)
        yield tissue, (0, -22, -22), (64 - inset, 66 - inset, 62 - inset)
        yield tissue, (0, 2, 32), (76 - inset, 94 - inset, 72 - inset)
    yield "Muscle", (0, -90, -4), (12, 16, 22)
    yield "Bone", (0, -34, -56), (44, 44, 11)
    yield "Muscle", (0, -22, -54), (37, 46, 20)
    for tissue, inset in (("Bone", 0.0), ("Marrow", 2.5), ("Bone", 4.5), ("Fluid", 7), ("Brain", 9)):
        yield tissue, (0, 4, 40), (68 - inset, 84 - inset, 56 - inset)
    for side in (-1, 1):
        yield "Fluid", (side * 10, 2, 44), (6, 26, 9)
        yield "Fat", (side * 30, -66, 12), (16, 17, 15)
        yield "Fluid", (side * 30, -71, 12), (11, 11, 11)
        yield "Bone", (side * 25, -54, -16), (17, 19, 15)
        yield "Airway", (side * 25, -54, -16), (14, 16, 12)
        yield "Airway", (side * 5, -68, -8), (3, 30, 12)
        yield "Bone", (side * 47, -14, -32), (4, 15, 26)
    for angle in np.linspace(-1.4, 1.4, 10):
        yield "Teeth", (28 * np.sin(angle), -40 - 33 * np.cos(angle), -41), (3.5, 3.5, 8)
    for z_mm in range(-28, -100, -18):
        yield "Bone", (0, 33, z_mm), (17, 15, 6)
        yield "Bone", (0, 14, z_mm), (14, 11, 8)
        yield "Marrow", (0, 14, z_mm), (11, 8, 6)
    yield "Brain", (0, 33, -60), (8, 8, 56)
    yield "Airway", (0, -12, -64), (10, 8, 54)
