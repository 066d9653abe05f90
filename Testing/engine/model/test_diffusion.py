import numpy as np
import pytest
import torch
from scipy import fft

from epcdiff import devices
from epcdiff.model.architecture import Architecture
from epcdiff.model.denoiser import Denoiser
from epcdiff.model.diffusion import alpha_bars, clean_from_noise, noised, sample_ddim
from epcdiff.model.layers import AXIAL, CUBE, IN_PLANE, convolution, fold, unfold
from epcdiff.model.network import Model
from epcdiff.training.settings import PRESETS

each_preset = pytest.mark.parametrize("architecture", [preset[0] for preset in PRESETS.values()], ids=PRESETS)


def test_the_papers_schedule_keeps_signal_and_the_fast_one_does_not():
    assert float(alpha_bars(PRESETS["paper"][0])[-1]) == pytest.approx(0.078, abs=0.001)
    assert float(alpha_bars(PRESETS["fast"][0])[-1]) == pytest.approx(0, abs=1e-12)


def test_the_paper_preset_has_the_papers_settings():
    architecture, settings = PRESETS["paper"]
    assert (architecture.latent_channels, architecture.unet_widths[0], architecture.embedding_size) == (4, 64, 256)
    assert (architecture.timesteps, architecture.beta_range, architecture.sampling_steps) == (1000, (1e-4, 5e-3), 100)
    assert (settings.batch_size, settings.optimiser, settings.learning_rate, settings.epochs) == (2, "adam", 1e-5, 2500)
    assert (settings.l1_weight, settings.edge_weight, settings.laplacian_weight) == (0.6, 0.2, 0.2)
    assert (settings.equivariance_weight, settings.equivariance_interval, settings.rotations) == (0.1, 10, 2)


@pytest.mark.parametrize("steps", [1, 7, 100])
def test_the_sampler_recovers_a_known_target_from_its_exact_noise(steps):
    schedule, (target, start, noise) = alpha_bars(PRESETS["paper"][0]), torch.randn(3, 500)
    visited = []

    def denoise(noisy, t):
        visited.append(t)
        exact_noise = (noisy - schedule[t].sqrt() * target) / (1 - schedule[t]).sqrt()
        return clean_from_noise(noisy, exact_noise, schedule[t])

    torch.testing.assert_close(sample_ddim(denoise, start, noise, schedule, steps), target)
    assert (len(set(visited)), visited[0]) == (steps, 1000)


@each_preset
def test_with_a_gaussians_exact_denoiser_the_sampler_follows_the_exact_flow(architecture):
    schedule, mean, sd = alpha_bars(architecture), 0.7, 0.15
    start, noise = torch.zeros(200), torch.randn(200)

    def denoise(noisy, t):
        signal = schedule[t].sqrt()
        return mean + signal * sd**2 / (schedule[t] * sd**2 + 1 - schedule[t]) * (noisy - signal * mean)

    last = schedule[-1]
    standardised = (noised(start, noise, last) - last.sqrt() * mean) / (last * sd**2 + 1 - last).sqrt()
    torch.testing.assert_close(
        sample_ddim(denoise, start, noise, schedule, 1000), mean + sd * standardised, atol=0.01, rtol=0
    )


def test_an_untrained_fast_denoiser_gives_the_cbct_at_pure_noise_and_its_input_at_none():
    denoiser, (noisy, cbct) = Denoiser(Architecture(), 2), torch.randn(2, 1, 8, 4, 4, 4)
    context = torch.zeros(1, 2, 4, 4, 4)
    torch.testing.assert_close(denoiser(noisy, torch.tensor([1000]), cbct, context), cbct)
    torch.testing.assert_close(denoiser(noisy, torch.tensor([0]), cbct, context), noisy)


@each_preset
def test_the_latent_keeps_every_slice(architecture):
    autoencoder, factor = Model(architecture).autoencoder, architecture.downsampling
    latent = autoencoder.encode(torch.rand(1, 1, 5, 16, 24))
    assert latent.shape == (1, architecture.latent_channels, 5, 16 // factor, 24 // factor)
    assert autoencoder.decode(latent).shape == (1, 1, 5, 16, 24)


def test_a_new_autoencoder_keeps_the_lowest_frequencies_of_the_cosine_transform():
    image = 2 * torch.rand(1, 1, 3, 8, 12)
    spectrum = fft.dctn(image.view(3, 2, 4, 3, 4).numpy(), axes=(2, 4), norm="ortho")
    lowest = np.add.outer(np.arange(4) ** 2, np.arange(4) ** 2) <= 5
    expected = fft.idctn(spectrum * lowest[:, None], axes=(2, 4), norm="ortho").reshape(image.shape)
    autoencoder = Model(Architecture()).autoencoder
    np.testing.assert_allclose(autoencoder.decode(autoencoder.encode(image)).detach(), expected, atol=1e-5)


def test_folding_is_a_pixel_unshuffle_and_can_be_undone():
    image = torch.rand(2, 3, 4, 8, 12)
    assert torch.equal(fold(image, 4), torch.pixel_unshuffle(image.movedim(2, 1), 4).movedim(1, 2))
    assert torch.equal(unfold(fold(image, 4), 4), image)


@pytest.mark.parametrize("slices", [1, 2, 3])
def test_bfloat16_gradients_are_right_on_thin_volumes(slices, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda _: True)
    layer, features = convolution(48, 48), torch.randn(1, slices, 4, 4, 48).movedim(4, 1)
    (exact,) = torch.autograd.grad(layer(features).square().sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        (mixed,) = torch.autograd.grad(layer(features).square().sum(), layer.weight)
    assert (mixed - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 7, 6), (40, 40, 3)])
@pytest.mark.parametrize("kernel", [CUBE, IN_PLANE, AXIAL, (1, 1, 1)])
def test_a_convolution_and_its_gradients_are_torchs_whichever_kernel_runs(shape, kernel):
    torch.manual_seed(0)
    layer, features = convolution(16, 8, kernel), torch.randn(1, *shape, 16).movedim(4, 1).requires_grad_()
    ours, plain = layer(features), torch.conv3d(features, layer.weight, layer.bias, padding="same")
    gradients = [torch.autograd.grad(one.square().mean(), [features, *layer.parameters()]) for one in (ours, plain)]
    torch.testing.assert_close((ours, gradients[0]), (plain, gradients[1]), atol=1e-4, rtol=1e-4)
