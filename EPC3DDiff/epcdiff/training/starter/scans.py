"""The starter's simulated pairs, in blocks that share a protocol. Each pair depends on its block and place alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import InputError
from epcdiff.model.architecture import Architecture
from epcdiff.model.resampling import resized
from epcdiff.physics.scanners import Protocol, random_scanner
from epcdiff.physics.simulation import SimulatedScan, Simulator, Subject
from epcdiff.tensors import blurred, to_array
from epcdiff.training.cohorts import Case
from epcdiff.training.starter.anatomy import RandomPatient, SourceCT
from epcdiff.training.starter.props import RandomPhantom
from epcdiff.training.store import Images, StoredCase, is_stored, store_images
from epcdiff.volumes.cases import SPLITS
from epcdiff.volumes.hu import AIR_HU

SCANS_PER_BLOCK = 8
PHANTOM_SHARE = 0.15
# In voxels: what a coarse simulation blurs beyond a fine one. The CT gets it too, or the model would learn to sharpen.
COARSE_SCAN_BLUR_ZYX = (0.39, 0.49, 0.49)


@dataclass(frozen=True)
class Block:
    """Detailed scans have the model's voxels. The others take a tenth of the time, and suffice to learn shading."""

    split: str
    detailed: bool
    number: int


def simulate_block(block: Block, sources: Sequence[SourceCT], root: Path) -> list[StoredCase]:
    """Pairs that `root` has already are not simulated again."""
    seed = [block.detailed, SPLITS.index(block.split), block.number]
    protocol, cases = _random_protocol(np.random.default_rng([*seed, 0]), block.detailed), []
    simulator = Simulator(protocol)
    for place in range(1, SCANS_PER_BLOCK + 1):
        folder = root / f"{'detailed' if block.detailed else 'coarse'}-{block.split}-{block.number}-{place}"
        case = Case(folder, cohort=0, patient=folder.name, split=block.split, ct=folder, cbct=folder, mask=folder)
        if not is_stored(folder):
            rng = np.random.default_rng([*seed, place])
            subject = _random_subject(sources, protocol, rng, block.detailed)
            is_patient = isinstance(subject, RandomPatient)  # Phantoms are mostly scanned to check a calibration.
            scan = simulator.scan(subject, random_scanner(rng, 0.2 if is_patient else 0.6), rng, bony=is_patient)
            spacing_zyx_mm = Architecture.spacing_zyx_mm if block.detailed else None
            try:
                store_images(case, _images(scan, protocol, block.detailed), folder, spacing_zyx_mm)
            except InputError:  # The subject missed the field.
                continue
        cases.append(StoredCase(case, folder))
    return cases


def _images(scan: SimulatedScan, protocol: Protocol, detailed: bool) -> Images:
    seen = scan.field | (scan.cbct > AIR_HU)
    truth = scan.ct if detailed else blurred(scan.ct, COARSE_SCAN_BLUR_ZYX)
    volumes = [scan.cbct, truth.where(seen, AIR_HU), (seen & (scan.ct > -900)).float()]
    binning, (depth, height, width) = 1 if detailed else 2, seen.shape
    cbct, ct, share = (resized(volume, (depth, height // binning, width // binning)) for volume in volumes)
    images = [sitk.GetImageFromArray(to_array(one)) for one in (cbct.round(), ct.round(), (share > 0.4).byte())]
    for image in images:
        image.SetSpacing((np.array(protocol.spacing_zyx_mm[::-1]) * [binning, binning, 1]).tolist())
    return images[0], images[1], images[2]


def _random_protocol(rng: np.random.Generator, detailed: bool) -> Protocol:
    short_scan = rng.random() < 0.3
    if detailed:
        views, row_mm = int(rng.integers(200, 340)), rng.uniform(1.1, 2)
        return Protocol(rng.uniform(226, 270), rng.uniform(98, 127), views=views, short_scan=short_scan, row_mm=row_mm)
    field_mm = rng.uniform(390, 475) if rng.random() < 0.07 else rng.uniform(200, 285)
    return Protocol(field_mm, rng.uniform(100, 222), (4.0, 2.0, 2.0), views=120, short_scan=short_scan)


def _random_subject(
    sources: Sequence[SourceCT], protocol: Protocol, rng: np.random.Generator, detailed: bool
) -> Subject:
    if rng.random() < PHANTOM_SHARE:
        return RandomPhantom(rng, largest_radius_mm=protocol.field_mm * 0.5)
    # The few CTs with real fine detail, and the torsos, are drawn far more often than their number suggests.
    torso_share = 0.75 if protocol.half_fan else 0.33 if detailed else 0.22
    groups = [
        ([source for source in sources if source.torso], torso_share),
        ([source for source in sources if not source.torso and not source.coarse], 0.14 if detailed else 0.05),
        ([source for source in sources if source.coarse], 0.9 - torso_share),
    ]
    shares = np.array([share * bool(members) for members, share in groups])
    members = groups[rng.choice(len(groups), p=shares / shares.sum())][0]
    source = members[rng.integers(len(members))]
    shrink = source.torso and not protocol.half_fan and rng.random() < (0.6 if detailed else 0.25)
    return RandomPatient(source, rng, shrink)
