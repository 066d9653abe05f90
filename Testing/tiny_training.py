"""Training problems small enough to solve in seconds."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff.model.network import Model
from epcdiff.progress import Reporter
from epcdiff.training.settings import PRESETS, preset_settings
from epcdiff.volumes.cases import write_case

SPACING_XYZ_MM = (4.0, 4.0, 4.0)


def tiny_architecture(preset="fast", **changes):
    architecture = PRESETS[preset][0]
    sizes = {"spacing_zyx_mm": SPACING_XYZ_MM, "autoencoder_width": 16, "unet_widths": (16, 16), "embedding_size": 16}
    fast = {f"{name}_widths": (16, 16) for name in ("shading", "refinement", "review")} | {"guided_decoder_width": 16}
    own = fast if preset == "fast" else {"sampling_steps": 4}
    return replace(architecture, **sizes | own | changes)


def tiny_settings(preset="fast", **changes):
    sizes = {"epochs": 6, "patch_shapes_zyx": ((5, 16, 16),), "patches_per_case": 1, "equivariance_interval": 2}
    return preset_settings(preset, **sizes | changes)


def random_model(architecture):
    """A model none of whose layers is silent."""
    torch.manual_seed(0)
    model = Model(architecture)
    for weight in model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.02)
    return model


def pair(seed, shape_zyx=(5, 16, 16), gain=0.7):
    """(CBCT, CT, mask): a water cylinder with a rod of bone, read by a scanner with the wrong gain."""
    rng = np.random.default_rng(seed)
    _, y, x = np.indices(shape_zyx) - (np.array(shape_zyx)[:, None, None, None] - 1) / 2
    body = np.hypot(y, x) < shape_zyx[2] * rng.uniform(0.36, 0.45)
    ct = np.where(body, np.where(np.hypot(y - rng.uniform(-2, 2), x - rng.uniform(-2, 2)) < 2.5, 800, 0), -1000)
    cbct = gain * (ct + 1000) - 1000 + rng.uniform(1, 20, shape_zyx)
    images = [sitk.GetImageFromArray(array) for array in (cbct.astype("i2"), ct.astype("i2"), body.astype("u1"))]
    for image in images:
        image.SetSpacing(SPACING_XYZ_MM)
    return images


def make_cohort(folder, count, first_seed=0, **options):
    for seed in range(first_seed, first_seed + count):
        write_case(folder / f"case{seed}", pair(seed, **options))
    return folder


class Recorder(Reporter):
    def __init__(self):
        self.events = []

    def record(self, kind, **values):
        self.events.append({"kind": kind, **values})

    def warning(self, message):
        self.record("warning", message=message)

    def of(self, kind, **matching):
        return [event for event in self.events if event.items() >= ({"kind": kind} | matching).items()]
