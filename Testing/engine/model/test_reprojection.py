import numpy as np
import pytest
import torch
from skimage.transform import iradon, radon

from epcdiff.model.reprojection import FITS, unexplained
from epcdiff.tensors import to_tensor

Y, X = np.indices((56, 56)) - 28


def disc(y, x, radius):
    return np.clip(radius + 0.5 - np.hypot(Y - y, X - x), 0, 1)


def head(seed):
    """A slice with two bones and a cavity, and scikit-image's reconstruction of it without and with scatter."""
    rng = np.random.default_rng(seed)
    tissue = (
        disc(0, 0, rng.uniform(20, 24)) + 1.2 * (disc(2, -11, 4) + disc(-1, 10, 4)) - disc(rng.uniform(8, 13), 0, 3)
    )
    paths = radon(tissue) * 4 * 0.0193
    scattered = -np.log(np.exp(-paths) + rng.uniform(0.01, 0.03))
    clean, cbct = (iradon(one) / (4 * 0.0193) for one in (paths, scattered))
    return [to_tensor(np.tile(one.clip(1e-3), (1, 6, 1, 1)).astype(np.float32)) for one in (clean, cbct)]


@pytest.mark.parametrize("seed", range(3))
def test_physics_explains_the_scatter_in_a_scan_that_is_rightly_corrected(seed):
    ct, cbct = head(seed)
    body = ct > 0.8
    assert (cbct - ct)[body].std() > 0.06
    for left in unexplained(cbct, ct).unbind(1):
        assert left[body].abs().mean() < 0.008


@pytest.mark.parametrize("seed", range(3))
def test_what_a_correction_invents_is_left_unexplained(seed):
    ct, cbct = head(seed)
    invented = to_tensor((0.1 * disc(-10, 3, 2.5)).astype(np.float32))
    change = unexplained(cbct, ct + invented) - unexplained(cbct, ct)
    taken_back = -(change * invented).sum((-2, -1)) / invented.square().sum()
    assert 0.4 < taken_back.min() <= taken_back.max() < 1.1


def test_each_scan_of_a_batch_is_fitted_alone_and_a_blank_one_leaves_nothing():
    (ct, cbct), (other_ct, other_cbct) = head(0), head(1)
    blank = torch.zeros_like(ct)
    together = unexplained(torch.cat([cbct, other_cbct, blank]), torch.cat([ct, other_ct, blank]))
    assert together.shape == (3, FITS, *ct.shape[1:])
    torch.testing.assert_close(together[:1], unexplained(cbct, ct), atol=2e-3, rtol=0)
    assert not together[2].any()
