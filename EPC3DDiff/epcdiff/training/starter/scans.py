"""Cohorts of simulated pairs. Each case depends on its number alone, so an interrupted cohort can be finished."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from epcdiff.model.resampling import resized
from epcdiff.physics.scanners import Protocol, random_scanner
from epcdiff.physics.simulation import Simulator, Subject
from epcdiff.progress import Reporter
from epcdiff.tensors import blurred, to_array
from epcdiff.training.starter.anatomy import RandomPatient, SourceCT
from epcdiff.training.starter.props import RandomPhantom
from epcdiff.volumes.cases import SPLITS, write_case
from epcdiff.volumes.hu import AIR_HU

SCANS_PER_PROTOCOL = 12
# In voxels: what a coarse simulation blurs beyond a fine one. The CT gets it too, or the model would learn to sharpen.
COARSE_SCAN_BLUR_ZYX = (0.39, 0.49, 0.49)


def simulate_cohort(
    sources: Sequence[SourceCT], folder: Path, split: str, count: int, detailed: bool, reporter: Reporter
) -> None:
    """Detailed scans have the model's voxels. The others take a tenth of the time, and suffice to learn shading."""
    simulator, stream = None, [detailed, SPLITS.index(split)]
    for number in range(count):
        reporter.progress(f"Simulating {folder.name} {split} scans", number, count)
        case = folder / f"{split}{number:05d}"
        if case.exists():
            continue
        protocol = _random_protocol(np.random.default_rng([*stream, 0, number // SCANS_PER_PROTOCOL]), detailed)
        if simulator is None or simulator.protocol != protocol:
            simulator = Simulator(protocol)
        rng = np.random.default_rng([*stream, 1, number])
        subject = _random_subject(sources, protocol, rng, detailed)
        scan = simulator.scan(subject, random_scanner(rng), rng, bony=isinstance(subject, RandomPatient))
        seen = scan.field | (scan.cbct > AIR_HU)
        truth = scan.ct if detailed else blurred(scan.ct, COARSE_SCAN_BLUR_ZYX)
        volumes = [scan.cbct, truth.where(seen, AIR_HU), (seen & (scan.ct > -900)).float()]
        binning, (depth, height, width) = 1 if detailed else 2, seen.shape
        cbct, ct, share = (resized(volume, (depth, height // binning, width // binning)) for volume in volumes)
        images = [
            sitk.GetImageFromArray(to_array(v))
            for v in (cbct.round().short(), ct.round().short(), (share > 0.4).byte())
        ]
        for image in images:
            image.SetSpacing((np.array(protocol.spacing_zyx_mm[::-1]) * [binning, binning, 1]).tolist())
        write_case(case, images, split=split)


def _random_protocol(rng: np.random.Generator, detailed: bool) -> Protocol:
    short_scan = rng.random() < 0.3
    if detailed:
        return Protocol(
            rng.uniform(225, 270), rng.uniform(80, 130), views=int(rng.integers(200, 340)), short_scan=short_scan
        )
    field_mm = rng.uniform(380, 480) if rng.random() < 0.1 else rng.uniform(200, 285)
    return Protocol(field_mm, rng.uniform(110, 230), (4.0, 2.0, 2.0), views=120, short_scan=short_scan)


def _random_subject(
    sources: Sequence[SourceCT], protocol: Protocol, rng: np.random.Generator, detailed: bool
) -> Subject:
    if rng.random() < 0.1:
        return RandomPhantom(rng, largest_radius_mm=protocol.field_mm * 0.5)
    # The few CTs with real fine detail, and the torsos, are drawn far more often than their number suggests.
    torso_share = 0.75 if protocol.half_fan else 0.27
    groups = [
        ([source for source in sources if source.torso], torso_share),
        ([source for source in sources if not source.torso and not source.coarse], 0.12 if detailed else 0.05),
        ([source for source in sources if source.coarse], 0.9 - torso_share),
    ]
    shares = np.array([share * bool(members) for members, share in groups])
    members = groups[rng.choice(len(groups), p=shares / shares.sum())][0]
    source = members[rng.integers(len(members))]
    return RandomPatient(source, rng, shrink=source.torso and not protocol.half_fan and rng.random() < 0.35)
