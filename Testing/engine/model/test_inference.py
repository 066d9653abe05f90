import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_training import random_model, tiny_architecture

from epcdiff import devices
from epcdiff.devices import CPU, choose_device
from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.model import inference
from epcdiff.model.file import load_model
from epcdiff.model.inference import Sampling, infer, overview_of
from epcdiff.model.resampling import resized, resized_slabs, sampled_box
from epcdiff.model.shading import corrected, restrained
from epcdiff.model.tiles import Tiling, in_pixels, tiled
from epcdiff.physics.phantoms import sample_scan
from epcdiff.tensors import to_tensor
from epcdiff.volumes.hu import hounsfield_array

WHOLE = Tiling((999, 999, 999), (0, 0, 0))


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


@given(triples(1, 17), triples(4, 9), triples(0, 3), triples(0, 7))
def test_tiles_cover_any_volume_exactly_once(shape, size, halo, blend):
    image = torch.rand(1, 1, shape[0], 2 * shape[1], 2 * shape[2])
    shares = []
    result = tiled(lambda box: image[(..., *in_pixels(box, 2))] + 1, Tiling(size, halo, blend), shape, shares.append)
    torch.testing.assert_close(result, image + 1)
    assert sum(shares) == pytest.approx(1)


@pytest.fixture(scope="module")
def head():
    return 1 + to_tensor(hounsfield_array(sample_scan()[0]))[20:66, 40:190, 90:170] / 1000


def tiled_and_whole(model, cbct, halvings, monkeypatch):
    overview, sampling = overview_of(cbct, (2, 1, 1)), Sampling(2, with_error=True)
    small = [tiling.halved(halvings) for tiling in inference.tilings(model.architecture)]
    results = []
    for tilings in (small, [WHOLE] * 3):
        monkeypatch.setattr(inference, "tilings", lambda _, tilings=tilings: tilings)
        results.append(torch.stack(infer(model, cbct, overview, sampling)))
    return results


def test_the_starter_model_gives_the_same_result_in_tiles_as_whole(head, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda _: False)
    in_tiles, whole = tiled_and_whole(load_model(), head, 2, monkeypatch)
    assert 1000 * (in_tiles - whole).abs().max() < 0.5


def test_tiles_of_a_model_with_group_norm_agree_closely_and_show_no_seam(head, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda _: False)
    in_tiles, whole = tiled_and_whole(random_model(tiny_architecture("paper")), head[:, ::2, ::2], 0, monkeypatch)
    difference = in_tiles[0] - whole[0]
    assert 0 < difference.abs().mean() < 0.05 * whole[0].std()
    assert difference.diff(dim=0).abs().mean(dim=(1, 2)).max() < 0.05 * whole[0].diff(dim=0).abs().mean()


def test_bfloat16_changes_the_result_by_little(head, monkeypatch):
    results = []
    for fast in (True, False):
        monkeypatch.setattr(devices, "has_fast_bfloat16", lambda _, fast=fast: fast)
        results.append(infer(load_model(), head[:16], overview_of(head[:16], (2, 1, 1)), Sampling(1))[0])
    assert 1000 * (results[0] - results[1]).abs().mean() < 3


@given(triples(8, 40))
def test_resampling_keeps_a_ramp_in_its_place(shape):
    def ramp(counts):
        z, y, x = ((torch.arange(count) + 0.5) / count for count in counts)
        return z[:, None, None] + 2 * y[:, None] + 3 * x

    inner = tuple(slice(count // 4, -(count // 4)) for count in shape)
    result = resized(ramp((20, 20, 20)), shape)
    torch.testing.assert_close(result[inner], ramp(shape)[inner], atol=0.03, rtol=0)
    torch.testing.assert_close(torch.cat([part for _, part in resized_slabs(ramp((20, 20, 20)), shape)]), result)


def test_a_box_of_an_enlarged_field_is_that_part_of_the_whole():
    fields, box = torch.rand(2, 3, 4, 5), (slice(2, 7), slice(0, 8), slice(12, 20))
    whole = torch.nn.functional.interpolate(fields[None], (9, 16, 20), mode="trilinear")[0]
    torch.testing.assert_close(sampled_box(fields, (9, 16, 20), box), whole[(slice(None), *box)])


def test_a_calibrated_scan_is_spared_half_of_slight_changes_and_a_poor_one_is_not():
    scan, fields = torch.ones(4, 10, 10), torch.zeros(2, 4, 10, 10)
    fields[1], fields[1, 0] = 0.01, 0.2
    change = corrected(scan, restrained(fields, scan)) - scan
    torch.testing.assert_close(change[:2, 0, 0], torch.tensor([0.18, 0.005]))
    fields[1, 1:3] = 0.05
    assert torch.equal(restrained(fields, scan), fields)


class TestDevices:
    def test_a_gpu_whose_first_kernel_fails_gives_way_to_the_cpu(self, monkeypatch):
        def fail(_):
            raise RuntimeError("CUDA error: no kernel image is available\nmore lines")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(devices, "_run_a_kernel", fail)
        with pytest.warns(EpcdiffWarning, match=r"no kernel image is available\), so the CPU"):
            assert choose_device("auto") == CPU

    @pytest.mark.parametrize(("failures", "tried"), [(1, [0, 1]), (3, [0, 1, 2, "cpu"])])
    def test_a_gpu_out_of_memory_gets_smaller_tiles_and_then_the_cpu(self, failures, tried, monkeypatch):
        class OnGpu:
            device = torch.device("cuda")

            def to(self, device):
                self.device = device

        attempts = []

        def attempt(model, cbct, overview, sampling, reporter, halvings):
            attempts.append("cpu" if model.device == CPU else halvings)
            if len(attempts) <= failures:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
            return "sct", None

        monkeypatch.setattr(inference, "_infer", attempt)
        with pytest.warns(EpcdiffWarning) as said:
            assert infer(OnGpu(), None, None, None) == ("sct", None)
        assert attempts == tried
        assert "smaller tiles" in str(said[0].message)
        assert ("CPU is used" in str(said[-1].message)) == (failures == 3)

    @pytest.mark.parametrize(("name", "cause"), [("gpu", "use auto, cpu"), ("cuda:99", "no device cuda:99")])
    def test_an_unknown_device_is_refused(self, name, cause):
        with pytest.raises(InputError, match=cause):
            choose_device(name)
