"""Simulated CBCT scanners, from clean to terrible."""

import math
from dataclasses import dataclass

import numpy as np

from epcdiff.physics.geometry import Grid, ScanGeometry


@dataclass(frozen=True)
class Protocol:
    """What is scanned, and the voxels that it is reconstructed on."""

    field_mm: float = 256.0
    length_mm: float = 184.0
    spacing_zyx_mm: tuple[float, float, float] = (2.0, 1.0, 1.0)
    views: int = 300
    short_scan: bool = False
    row_mm: float = 2.0  # of the detector, at the isocentre; never more than a slice

    @property
    def half_fan(self) -> bool:
        """Fields wider than a flat panel need it shifted sideways."""
        return self.field_mm > 300

    @property
    def grid(self) -> Grid:
        sizes_mm = (self.length_mm, self.field_mm, self.field_mm)
        counts = (2 * math.ceil(size / step / 2) for size, step in zip(sizes_mm, self.spacing_zyx_mm, strict=True))
        return Grid(tuple(counts), self.spacing_zyx_mm)

    @property
    def geometry(self) -> ScanGeometry:
        axis_mm, detector_mm = ScanGeometry.source_to_axis_mm, ScanGeometry.source_to_detector_mm
        magnification = detector_mm / axis_mm
        column_mm = self.spacing_zyx_mm[2] * magnification
        row_mm = min(self.spacing_zyx_mm[0], self.row_mm) * magnification
        edge_mm = detector_mm * math.tan(math.asin(self.field_mm / 2 / axis_mm))
        offset_mm = 0.42 * edge_mm if self.half_fan else 0.0
        turns = 0.58 if self.short_scan and not self.half_fan else 1.0
        return ScanGeometry(
            "cone",
            columns=math.ceil(2 * (edge_mm - offset_mm) / column_mm),
            column_mm=column_mm,
            rows=math.ceil(1.04 * self.length_mm * magnification / row_mm),
            row_mm=row_mm,
            views_per_turn=round(self.views / turns),
            turns=turns,
            column_offset_mm=offset_mm,
        )


@dataclass(frozen=True)
class Scanner:
    """The flaws of a scanner. The defaults are a head protocol without scatter correction."""

    tube_kv: float = 110.0
    filtration_mm: float = 8.0  # of aluminium
    bowtie: float = 0.5  # log attenuation at the detector's edge
    scatter_to_primary: float = 0.8  # behind the thick of the patient
    scatter_width_mm: float = 90.0
    scatter_exponents: tuple[float, float] = (1.0, 1.0)  # a ray scatters as transmission^a x line integral^b
    scatter_removed: float = 0.0  # share that the vendor's correction subtracts
    scatter_model_error: float = 1.0  # that correction's kernel width over the true one
    hardening_removed: float = 0.0  # share of water's beam hardening that is linearised
    mineral_response: float = 1.0  # bone mineral's attenuation behind a head, in this beam over the planning CT's
    photons_per_mm2: float = 2e7  # in air at the detector, over the whole scan
    detector_blur_mm: float = 0.5
    ring_strength: float = 0.002  # SD of the uncorrected gain of detector columns
    flex: float = 0.0  # size of line-integral errors that drift with the gantry: bowtie wobble, lag
    smoothing: float = 0.5  # of the ramp filter; below zero it sharpens, as finer detector columns would
    extrapolation: float = 0.3  # of truncated views
    crops_cone: bool = True  # whether the part of the end slices that some views miss is blanked
    level_restored: float = 0.0  # share of the error in the mean tissue level that phantom calibration removes
    gain: float = 1.0
    offset_hu: float = 0.0


def random_scanner(rng: np.random.Generator, good_share: float = 0.2) -> Scanner:
    """`good_share` are well corrected and calibrated. Of the rest, nearly half are partly corrected."""

    def log_uniform(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    quality = rng.choice(["good", "partial", "raw"], p=[good_share, *np.array([7, 9]) / 16 * (1 - good_share)])
    good = quality == "good"
    removed = {"good": rng.uniform(0.95, 1.02), "partial": rng.uniform(0.5, 1.05), "raw": 0.0}[quality]
    drift = 0.008 if good else rng.choice([0.02, 0.08])
    return Scanner(
        tube_kv=rng.uniform(100 if good else 90, 130),
        filtration_mm=rng.uniform(8 if good else 3, 16),
        bowtie=rng.uniform(0, 1.8) * (rng.random() < 0.5),
        scatter_to_primary=log_uniform(0.1, 0.8) if good else log_uniform(0.3, 3.5),
        scatter_width_mm=log_uniform(35, 250),
        scatter_exponents=(rng.uniform(0.5, 1), rng.uniform(0.3, 1.3)) if rng.random() < 0.7 else (1.0, 0.0),
        scatter_removed=removed,
        scatter_model_error=log_uniform(0.9, 1.1) if good or rng.random() < 0.5 else log_uniform(0.6, 1.6),
        hardening_removed=1.0 if good else float(rng.random() < 0.5),
        mineral_response=rng.normal(0.99, 0.03),
        photons_per_mm2=log_uniform(1.2e6, 1e8),
        detector_blur_mm=rng.uniform(0, 1.0),
        ring_strength=log_uniform(2e-4, 2e-3 if good else 8e-3),
        flex=log_uniform(0.002, 0.02 if good else 0.15) * (rng.random() < 0.5),
        smoothing=rng.uniform(-0.7, 1),
        extrapolation=rng.uniform(0.25, 0.6) if good else rng.uniform(0.02, 0.6),
        crops_cone=rng.random() < 0.6,
        level_restored=1.0 if good else rng.uniform(0.3, 1.1) * (rng.random() < 0.25),
        gain=1 + drift * rng.standard_normal(),
        offset_hu=250 * drift * rng.standard_normal(),
    )
