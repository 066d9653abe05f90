from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from epcdiff.physics.phantoms import TISSUE_HU, TISSUES, head_phantom, sample_scan
from epcdiff.physics.scanners import Protocol, Scanner, random_scanner
from epcdiff.physics.simulation import Simulator, simulate

PROTOCOL = Protocol(240, 96, (6.0, 3.0, 3.0), views=120)
IDEAL = Scanner(bowtie=0, scatter_to_primary=0, hardening_removed=1, photons_per_mm2=1e12, ring_strength=0)
MIDDLE, CENTRE, EDGE = 8, np.s_[36:44, 36:44], np.s_[38:42, 16:20]


@cache
def simulator():
    return Simulator(PROTOCOL)


def scan(radius_mm=85, **flaws):
    def water(grid):
        _, y, x = grid.axes_mm
        share = (0.5 + (radius_mm - torch.hypot(y[:, None], x)) / grid.spacing_zyx_mm[2]).clamp(0, 1)
        return (1000 * share - 1000).expand(grid.shape_zyx)

    return simulator().scan(water, replace(IDEAL, **flaws), np.random.default_rng(0))


def cupping_hu(**flaws):
    middle = scan(**flaws).cbct[MIDDLE]
    return float(middle[EDGE].mean() - middle[CENTRE].mean())


def test_an_ideal_scanner_reads_water_as_water():
    middle = scan().cbct[MIDDLE]
    assert abs(middle[CENTRE].mean()) < 8
    assert abs(middle[EDGE].mean()) < 8


def test_beam_hardening_and_scatter_cup_a_water_cylinder_and_a_correction_undoes_it():
    assert 15 < cupping_hu(hardening_removed=0) < 80
    assert cupping_hu(scatter_to_primary=1.5) > 100
    assert abs(cupping_hu(scatter_to_primary=1.5, scatter_removed=1)) < 10


def test_four_times_the_photons_halve_the_noise():
    low, high = (float((scan(photons_per_mm2=count).cbct - scan().cbct)[:, 30:50, 30:50].std()) for count in (1e6, 4e6))
    assert low / high == pytest.approx(2, rel=0.1)


def test_detector_flaws_make_rings():
    rings = (scan(ring_strength=0.05).cbct - scan().cbct)[MIDDLE, 20:60, 20:60]
    assert rings.std() > 3
    assert (rings - rings.rot90()).std() < 0.2 * rings.std()


def test_a_body_wider_than_the_field_has_a_bright_rim_and_nothing_beyond():
    result = scan(radius_mm=160, extrapolation=0)
    assert result.cbct[MIDDLE, 40, 2] > result.cbct[MIDDLE, 40, 40] + 300
    assert (result.cbct[~result.field] == -1000).all()
    assert result.field[0].sum() < 0.6 * result.field[MIDDLE].sum()  # The cone misses the outer part of the end slices.


def test_calibration_drift_scales_and_shifts():
    assert float((scan(gain=1.1, offset_hu=20).cbct - scan().cbct)[MIDDLE][CENTRE].mean()) == pytest.approx(120, abs=2)


def test_random_scanners_range_from_clean_to_terrible():
    errors = [
        abs(float(scan(**vars(random_scanner(np.random.default_rng(seed)))).cbct[MIDDLE][CENTRE].mean()))
        for seed in range(40)
    ]
    assert min(errors) < 20
    assert max(errors) > 200


def test_a_ct_in_any_orientation_gives_the_same_case_in_the_same_place():
    ct, _ = head_phantom((3.0, 3.0, 4.0))
    ct.SetOrigin((100, -50, 700))
    first, second = (
        simulate(one, IDEAL, PROTOCOL, np.random.default_rng(0)) for one in (ct, sitk.DICOMOrient(ct, "IRA"))
    )
    cbct, truth, mask = (sitk.GetArrayFromImage(image) for image in first)
    assert np.abs(cbct - sitk.GetArrayFromImage(second[0])).max() < 1
    assert np.abs(truth - sitk.GetArrayFromImage(sitk.Resample(ct, first[1], defaultPixelValue=-1000))).max() < 1
    assert np.median(np.abs(cbct - truth)[mask > 0]) < 40


def test_each_tissue_of_the_phantom_has_its_label_and_its_hu():
    ct, labels = (sitk.GetArrayFromImage(image) for image in head_phantom((1.0, 1.0, 1.0)))
    for label, name in TISSUES.items():
        core = ndimage.binary_erosion(labels == label, np.ones((3, 3, 3)))
        assert np.median(ct[core]) == pytest.approx(TISSUE_HU[name], rel=0.05, abs=5), name


def test_the_sample_scan_is_cupped():
    cbct, ct, labels = (sitk.GetArrayFromImage(image) for image in sample_scan())
    brain = labels == list(TISSUES.values()).index("Brain") + 1
    assert -450 < (cbct - ct)[brain].mean() < -150
