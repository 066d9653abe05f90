"""Patients defined by formulas of position, so that a scan of them on any grid and in any pose is exact."""

import numpy as np
import SimpleITK as sitk
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

orientations = st.sampled_from(["LPS", "RAS", "LPI", "PIL", "SRA", "ASR", "IPR"])
BODY_SEMI_AXES_MM = np.array([80.0, 60.0])


def scan(patient, size=(68, 56, 40), spacing_mm=(3.0, 3.0, 3.0), pose=None, centre_mm=(0, 0, 0)):
    """`patient(x, y, z)` on a grid around `centre_mm`. `pose` moves the patient and the grid's centre."""
    pose = np.eye(4) if pose is None else pose
    origin = moved(centre_mm, pose) - (np.array(size) - 1) * spacing_mm / 2
    points = origin + np.stack(np.indices(size[::-1])[::-1], axis=-1) * spacing_mm
    values = patient(*np.moveaxis(moved(points, np.linalg.inv(pose)), -1, 0))
    image = sitk.GetImageFromArray(values.astype(np.uint8 if values.dtype == bool else np.float32))
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing_mm)
    return image


def moved(points_mm, pose):
    return np.asarray(points_mm) @ pose[:3, :3].T + pose[:3, 3]


def rigid(shift_mm=(0, 0, 0), rotation_degrees=(0, 0, 0), signs=(1, 1, 1)):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix() * signs
    pose[:3, 3] = shift_mm
    return pose


def inside(depth_mm, edge_mm=3.0):
    """The filled share of a voxel that lies `depth_mm` beneath a surface."""
    return np.clip(0.5 + depth_mm / edge_mm, 0, 1)


def torso(x, y, z, seed=0):
    """An endless elliptical body with balls of bone, fat and gas in it, in air that is not quite empty."""
    rng = np.random.default_rng(seed)
    hu = np.full(x.shape, 40.0)
    for value in (900, 600, -100, 400, -950) * 8:
        cx, cy, cz = rng.uniform(-1, 1, 3) * (48, 34, 80)
        hu += (value - hu) * inside(rng.uniform(6, 11) - np.sqrt((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2))
    return -998 + (hu + 998) * inside(70 * (1 - np.hypot(x / BODY_SEMI_AXES_MM[0], y / BODY_SEMI_AXES_MM[1])))


def in_field(patient, radius_mm):
    """The patient as far as a cylindrical field reaches."""
    return lambda x, y, z: np.where(np.hypot(x, y) <= radius_mm, patient(x, y, z), -1000)


def shaded(patient):
    """The patient with the cupping and noise of a CBCT."""

    def cbct(x, y, z):
        noise = np.random.default_rng(1).normal(0, 15, x.shape)
        return (patient(x, y, z) + 1000) * (0.7 + 0.3 * (np.hypot(x, y) / 80) ** 2) - 1000 + noise

    return cbct


def voxels(image):
    return sitk.GetArrayFromImage(image)
