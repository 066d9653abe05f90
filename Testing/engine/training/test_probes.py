import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from epcdiff.training.probes import faint_probes, lost_contrast, strong_probes

SPACING_ZYX_MM = (2.0, 1.0, 1.0)


def probes_in(ct, seed=0):
    return faint_probes(ct, SPACING_ZYX_MM, np.random.default_rng(seed))


@given(st.integers(0, 1000))
def test_probes_are_faint_and_sparse_and_lie_in_soft_tissue_only(seed):
    ct = torch.ones(16, 60, 96)
    ct[:, :, :16], ct[:, :, 80:] = 0, 1.8
    probes = probes_in(ct, seed)
    assert not probes[ct != 1].any()
    assert 0 < probes.abs().max() < 0.1
    assert (probes != 0).float().mean() < 0.3


@given(st.integers(0, 1000))
def test_strong_probes_lie_in_soft_tissue_and_never_go_below_air(seed):
    ct = torch.full((8, 24, 24), 0.9)
    ct[:, :, 18:] = 1.8
    probes = strong_probes(ct, SPACING_ZYX_MM, np.random.default_rng(seed))
    assert not probes[:, :, 18:].any()
    assert (ct + probes).min() >= -1e-6


@pytest.mark.parametrize("kept", [0, 0.6, 1])
def test_lost_contrast_is_the_share_of_the_probes_that_is_missing_whatever_the_level(kept):
    probes = probes_in(torch.ones(24, 96, 96))
    lost = lost_contrast((kept - 1) * probes + 0.03, probes, SPACING_ZYX_MM)
    assert float(lost) == pytest.approx(1 - kept, abs=0.03)


def test_nothing_is_lost_where_there_is_no_probe():
    assert lost_contrast(torch.randn(4, 8, 8), torch.zeros(4, 8, 8), SPACING_ZYX_MM) == 0
