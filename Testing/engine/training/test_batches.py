from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny_training import SPACING_XYZ_MM, make_cohort, random_model, tiny_architecture, tiny_settings

from epcdiff import devices
from epcdiff.model.layers import padded_to
from epcdiff.model.shading import OVERVIEW_MULTIPLES, SHARES, Shading, quantiles
from epcdiff.training import batches, variation
from epcdiff.training.batches import draw_patches
from epcdiff.training.cohorts import find_cases
from epcdiff.training.pool import CasePool
from epcdiff.training.store import stored


def listed(cohort, shape=(8, 8, 8), name=None):
    return SimpleNamespace(case=SimpleNamespace(cohort=cohort), batch_shape_zyx=shape, name=name)


def test_a_small_cohort_is_drawn_as_often_as_a_large_one():
    pool, rng = CasePool([listed(int(number > 0)) for number in range(50)]), np.random.default_rng(0)
    for step in range(20):
        assert Counter(one.case.cohort for one in pool.draw(2, 2 * step, rng)) == {0: 1, 1: 1}


def test_a_large_batch_has_one_shape_and_still_favours_no_case_even_a_late_one():
    cases, rng = [listed(0, (8, 8, 8), number) for number in range(4)], np.random.default_rng(0)
    pool = CasePool(cases)
    pool.draw(8, 0, rng)
    cases.append(listed(0, (16, 8, 8), 4))
    drawn = [pool.draw(8, 0, rng) for _ in range(1500)]
    assert all(len({one.batch_shape_zyx for one in batch}) == 1 for batch in drawn)
    counts = Counter(one.name for batch in drawn for one in batch)
    assert [counts[name] / 12000 for name in range(5)] == pytest.approx([0.2] * 5, abs=0.03)


def test_quantiles_are_of_each_volumes_chosen_voxels():
    values = torch.randn(2, 9, 20, 20)
    chosen = torch.stack([values[0] > 0.5, values[1] > 99])
    result = quantiles(values, chosen)
    assert result[0].tolist() == pytest.approx(
        np.quantile(values[0][chosen[0]], SHARES, method="inverted_cdf"), abs=0.06
    )
    assert not result[1].any()


@pytest.fixture
def cases(tmp_path):
    """Two that pad to one shape, and one that does not."""
    for seed, shape in enumerate([(7, 22, 22), (6, 19, 19), (11, 18, 18)]):
        make_cohort(tmp_path / "cohort", 1, seed, shape_zyx=shape)
    return [stored(case, tmp_path, SPACING_XYZ_MM) for case in find_cases([tmp_path / "cohort"])]


def test_a_patch_in_a_batch_is_that_part_of_its_own_levelled_scan_with_the_same_probes_in_both_images(
    cases, monkeypatch
):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda _: False)
    monkeypatch.setattr(batches, "_mirrored_axes", lambda _: [])
    model = random_model(tiny_architecture())
    patches = draw_patches(model, cases, tiny_settings(patches_per_case=3), np.random.default_rng(0))
    assert len(patches.sources) == 9
    assert patches.probes[:, 0].any()
    assert not patches.probes[:, 1].any()
    for index, (case, box) in enumerate(patches.sources):
        overview, (cbct, ct, _) = case.overview()[0], case.volumes()
        fields = model.shading_fields(padded_to(overview, OVERVIEW_MULTIPLES)[None])[0].detach()
        shading, probes = Shading(fields[(..., *map(slice, overview.shape))], cbct.shape), patches.probes[index, 0]
        close = {"atol": 1e-4, "rtol": 0}
        torch.testing.assert_close(patches.cbct[index, 0], shading.removed_from(cbct)[box] + probes, **close)
        torch.testing.assert_close(patches.ct[index, 0], ct[box] + probes, **close)
        torch.testing.assert_close(patches.context[index], shading.context(4, box), **close)


def test_a_scan_varied_into_a_clean_ct_is_its_own_truth(cases, monkeypatch):
    monkeypatch.setattr(variation, "CLEAN_SHARE", 1)
    model = random_model(tiny_architecture(shading_widths=()))
    patches = draw_patches(model, cases, tiny_settings(vary_scanner=True), np.random.default_rng(0))
    assert patches.weights.mean() > 0.5
    assert ((patches.cbct - patches.ct) * patches.weights).abs().max() < 1e-5
