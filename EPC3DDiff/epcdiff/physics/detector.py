"""From ideal line integrals to what a flawed scanner hands to its reconstruction."""

import numpy as np
import torch
from torch.nn import functional

from epcdiff.physics.geometry import ScanGeometry
from epcdiff.physics.randomness import white_noise
from epcdiff.physics.scanners import Scanner
from epcdiff.tensors import blurred

# Mass attenuation in cm2/g from the NIST tables (Hubbell and Seltzer); 70 keV stands for the planning CT's beam.
ENERGIES_KEV = np.array([30.0, 40.0, 50.0, 60.0, 80.0, 100.0])
BIN_WIDTHS_KEV = np.array([10.0, 10.0, 10.0, 15.0, 20.0, 25.0])
WATER = np.array([0.3756, 0.2683, 0.2269, 0.2059, 0.1837, 0.1707])
CORTICAL_BONE = np.array([1.331, 0.6655, 0.4242, 0.3148, 0.2229, 0.1855])
ALUMINIUM = np.array([1.128, 0.5685, 0.3681, 0.2778, 0.2018, 0.1704])
WATER_AT_CT, ALUMINIUM_G_PER_CM3 = 0.193, 2.7
WATER_PER_MM = WATER_AT_CT / 10
CALIBRATION_PHANTOM_MM = 160.0


def measure(
    water_mm: torch.Tensor, bone_mm: torch.Tensor, geometry: ScanGeometry, scanner: Scanner, rng: np.random.Generator
) -> torch.Tensor:
    """Measured paths (views, rows, columns) from true ones, all in mm of water that attenuates as much in the CT."""
    across = geometry.u_mm / geometry.u_mm.abs().max()
    open_beam = torch.exp(-scanner.bowtie * across**2)
    primary = _transmission(water_mm, bone_mm, scanner)
    scatter, estimate = _scatter(primary, open_beam, geometry, scanner)

    blur = [scanner.detector_blur_mm / size_mm for size_mm in (geometry.row_mm, geometry.column_mm)]
    signal = blurred(primary * open_beam, blur) + scatter
    photons = scanner.photons_per_mm2 * geometry.row_mm * geometry.column_mm / len(signal)
    signal += white_noise(signal.shape, rng) * (signal / photons).sqrt()
    flaws = white_noise((1, geometry.columns), rng) * rng.random() + white_noise(signal.shape[1:], rng) * rng.random()
    signal *= 1 + scanner.ring_strength * flaws / geometry.column_mm
    corrected = torch.maximum(signal - scanner.scatter_removed * estimate, 0.1 * signal).clamp_(min=0.5 / photons)

    integrals = -torch.log(corrected / open_beam)
    integrals += scanner.flex * _gantry_drift(geometry, across, rng)[:, None] * (0.3 + 0.2 * integrals)
    return _water_thickness_mm(integrals, scanner)


def _transmission(water_mm: torch.Tensor, bone_mm: torch.Tensor, scanner: Scanner) -> torch.Tensor:
    """Kramers' spectrum, filtered, as an energy-integrating panel sees it."""
    filtered = np.exp(-ALUMINIUM * ALUMINIUM_G_PER_CM3 * scanner.filtration_mm / 10)
    spectrum = np.maximum(scanner.tube_kv - ENERGIES_KEV, 0) * BIN_WIDTHS_KEV * filtered
    behind_head = spectrum * np.exp(-WATER * CALIBRATION_PHANTOM_MM / 10)
    mineral = CORTICAL_BONE * scanner.mineral_response * (behind_head @ WATER) / (behind_head @ CORTICAL_BONE)
    transmission = torch.zeros_like(water_mm)
    for share, water, bone in zip(spectrum / spectrum.sum(), WATER / WATER_AT_CT, mineral / WATER_AT_CT, strict=True):
        exponent = torch.add(water_mm * float(-WATER_PER_MM * water), bone_mm, alpha=float(-WATER_PER_MM * bone))
        transmission.add_(exponent.clamp_(min=-30).exp_(), alpha=float(share))
    return transmission


def _scatter(
    primary: torch.Tensor, open_beam: torch.Tensor, geometry: ScanGeometry, scanner: Scanner
) -> tuple[torch.Tensor, torch.Tensor]:
    """The scatter, by a kernel model on binned views, and the vendor's estimate of it."""
    binning = min(4, *primary.shape[1:])
    transmission = functional.avg_pool2d(primary, binning).clamp_(max=1)
    beam = functional.avg_pool1d(open_beam[None], binning)
    a, b = scanner.scatter_exponents
    sources = beam * transmission**a * (-transmission.log()) ** b

    def spread(width_mm: float) -> torch.Tensor:
        return blurred(sources, [width_mm / (binning * size_mm) for size_mm in (geometry.row_mm, geometry.column_mm)])

    scatter = spread(scanner.scatter_width_mm)
    estimate = spread(scanner.scatter_width_mm * scanner.scatter_model_error)
    thick = transmission <= transmission.flatten()[::7].quantile(0.3)
    scale = scanner.scatter_to_primary * (transmission * beam)[thick].median() / scatter[thick].median().clamp(min=1e-6)
    # Behind something thin the ratio would ask for more scatter than the beam can give.
    scale = scale.clamp(max=0.2 / max(float(scatter.mean()), 1e-6))
    both = functional.interpolate(torch.stack([scatter, estimate]) * scale, primary.shape[1:], mode="bilinear")
    return both[0], both[1]


def _gantry_drift(geometry: ScanGeometry, across: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """A smooth (view, column) field of about unit size."""
    angles_rad = geometry.angles_rad
    by_view = torch.stack([torch.ones_like(angles_rad), angles_rad.sin(), angles_rad.cos()], 1)
    by_column = torch.stack([across, across**2, across**3, torch.sin(across * rng.uniform(3, 7)) / 3])
    return by_view @ white_noise((3, 4), rng) @ by_column


def _water_thickness_mm(integrals: torch.Tensor, scanner: Scanner) -> torch.Tensor:
    """One scale factor from a water phantom, or a cubic fit to water's hardening curve, or a blend of the two."""
    thickness_mm = torch.cat([torch.tensor([CALIBRATION_PHANTOM_MM]), torch.linspace(5, 450, 32)])
    curve = -_transmission(thickness_mm, torch.zeros_like(thickness_mm), scanner).log()
    cubic = np.polyfit(curve.tolist(), (thickness_mm / curve).tolist(), 2).tolist()
    linearised = (cubic[0] * integrals + cubic[1]) * integrals + cubic[2]
    share = scanner.hardening_removed
    return integrals * (share * linearised + (1 - share) * CALIBRATION_PHANTOM_MM / float(curve[0]))
