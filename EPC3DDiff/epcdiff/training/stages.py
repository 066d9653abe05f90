"""The four things that a model learns, in order. Each stage names its networks, its loss and its validation."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from epcdiff.devices import mixed_precision
from epcdiff.model.autoencoder import WINDOW_TOP, normalised
from epcdiff.model.diffusion import noise_from_clean, noised, sample_ddim
from epcdiff.model.inference import Sampling, infer
from epcdiff.model.layers import extended_along_z
from epcdiff.model.network import Model
from epcdiff.model.refinement import physical_clues
from epcdiff.model.shading import OVERVIEW_MM, corrected
from epcdiff.physics.randomness import white_noise
from epcdiff.tensors import sent
from epcdiff.training.batches import Patches, draw_patches, overview_pairs
from epcdiff.training.losses import (
    edge_loss,
    huber,
    laplacian_loss,
    projection_equivariance,
    tissue_bias,
    weighted_mean,
)
from epcdiff.training.pool import alike_groups
from epcdiff.training.probes import VOLUME_AXES, faint_probes, lost_contrast
from epcdiff.training.settings import Settings
from epcdiff.training.store import StoredCase

Terms = dict[str, torch.Tensor]
SHARE_AT_LAST_TIMESTEP = 0.75
LARGE_ERROR_WEIGHT = 8.0
FIRST_PASS_WEIGHT = 0.2
HARM_WEIGHT = 0.6  # of error that the scan did not have; without it, a calibrated scan gets made-up shading
STRONG_PROBE_WEIGHT = 2.0
SHADING_TERMS = ("l1", "huber", "harm", "bias", "contrast")
OVERVIEW_SPACING_MM = (OVERVIEW_MM,) * 3


class Stage(nn.Module):
    """Its parameters are those that it trains; the rest of the model stays fixed."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.trained = nn.ModuleList(self.networks(model))
        self._model = [model]  # In a list, so that torch does not count all of it among this stage's parameters.

    @property
    def model(self) -> Model:
        return self._model[0]

    @abstractmethod
    def networks(self, model: Model) -> list[nn.Module]: ...

    @abstractmethod
    def forward(self, cases: Sequence[StoredCase], epoch: int, rng: np.random.Generator) -> Terms:
        """Each term of the loss, and their weighted sum as "total"."""

    @abstractmethod
    def error_hu(self, case: StoredCase) -> float:
        """The validation figure of one case; lower is better."""

    def finish(self, cases: Sequence[StoredCase]) -> None:
        """Called once with the best weights in place."""

    def _patches(self, cases: Sequence[StoredCase], rng: np.random.Generator) -> Patches:
        return draw_patches(self.model, cases, self.settings, rng)


class ShadingStage(Stage):
    def networks(self, model: Model) -> list[nn.Module]:
        return [network for network in (model.shading, model.refinement, model.review) if network]

    def forward(self, cases: Sequence[StoredCase], epoch: int, rng: np.random.Generator) -> Terms:
        batches = (overview_pairs(group, self.settings, rng, self.model.device) for group in alike_groups(cases))
        terms = torch.cat([self._terms(pairs, rng) for pairs in batches]).mean(dim=0)
        first, second, last = (dict(zip(SHADING_TERMS, row, strict=True)) for row in terms)
        earlier = {"first pass": first["l1"] + LARGE_ERROR_WEIGHT * first["huber"], "second pass": self._sum(second)}
        total = self._sum(last) + earlier["second pass"] + FIRST_PASS_WEIGHT * earlier["first pass"]
        return {"total": total, **last, **earlier}

    def error_hu(self, case: StoredCase) -> float:
        cbct, ct, mask = case.overview().to(self.model.device)
        error = self.model.estimate_shading(cbct, tuple(cbct.shape)).removed_from(cbct) - ct
        return 1000 * float(weighted_mean(error.abs(), mask))

    def _sum(self, terms: Terms) -> torch.Tensor:
        total = terms["l1"] + LARGE_ERROR_WEIGHT * terms["huber"] + HARM_WEIGHT * terms["harm"]
        return total + self.settings.bias_weight * terms["bias"] + self.settings.contrast_weight * terms["contrast"]

    def _terms(self, pairs: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """(scan, pass, term)"""
        (shading, refinement, review), (cbct, ct, weights) = self.trained, pairs
        probes = faint_probes(ct, OVERVIEW_SPACING_MM, rng) * weights * bool(self.settings.contrast_weight)
        with mixed_precision(self.model.device):
            first = shading(cbct)
            # The first pass is too smooth to touch a probe, and its gain says how faint this scanner would show one.
            probed = cbct + probes * (-first[:, 0].detach()).exp()
            second = refinement(probed, first)
            third = review(probed, second.detach(), physical_clues(probed, second))
        later = (corrected(probed, fields) - probes for fields in (second, third))
        error = (torch.stack([corrected(cbct, first), *later]) - ct) * weights
        tissue = (weights * (ct > 0.1)).sum(VOLUME_AXES).clamp(min=100)
        harm = (error.abs() - (cbct - ct).abs() * weights).relu()
        means = [size.sum(VOLUME_AXES) / tissue for size in (error.abs(), huber(error, 0.3), harm)]
        contrast = lost_contrast(error, probes, OVERVIEW_SPACING_MM).square()
        return torch.stack([*means, tissue_bias(error, ct, weights, VOLUME_AXES), contrast], dim=2).transpose(0, 1)


class AutoencoderStage(Stage):
    def networks(self, model: Model) -> list[nn.Module]:
        return [model.autoencoder]

    def forward(self, cases: Sequence[StoredCase], epoch: int, rng: np.random.Generator) -> Terms:
        """Eq. 10, on CT and CBCT alike, since both are encoded."""
        patches = self._patches(cases, rng)
        error = self._error(torch.cat([patches.ct, patches.cbct]))
        l1, edge = error.abs().mean(), edge_loss(error, torch.ones_like(error))
        return {"total": l1 + self.settings.edge_weight * edge, "l1": l1, "edge": edge}

    def error_hu(self, case: StoredCase) -> float:
        patches = self._patches([case], np.random.default_rng(0))
        return 500 * WINDOW_TOP * float(weighted_mean(self._error(patches.ct).abs(), patches.weights))

    def finish(self, cases: Sequence[StoredCase]) -> None:
        rng, autoencoder = np.random.default_rng(0), self.model.autoencoder
        latents = [autoencoder.encode(self._patches([case], rng).ct) for case in cases[:: 1 + len(cases) // 16]]
        autoencoder.standardise(torch.cat([latent.movedim(1, 0).flatten(1) for latent in latents], dim=1))

    def _error(self, images: torch.Tensor) -> torch.Tensor:
        with mixed_precision(self.model.device):
            restored = self.model.autoencoder.decode(self.model.autoencoder.encode(images))
        return normalised(restored) - normalised(images.clamp(0, WINDOW_TOP))


class DiffusionStage(Stage):
    def networks(self, model: Model) -> list[nn.Module]:
        return [model.denoiser, *([model.guided_decoder] if model.guided_decoder else [])]

    def forward(self, cases: Sequence[StoredCase], epoch: int, rng: np.random.Generator) -> Terms:
        """Eq. 9."""
        model, settings, patches = self.model, self.settings, self._patches(cases, rng)
        t = self._timesteps(len(patches.ct), rng)
        alpha_bar = model.denoiser.alpha_bar(t)
        with mixed_precision(model.device):
            with torch.no_grad():
                cbct_latent, ct_latent = model.autoencoder.encode(patches.cbct), model.autoencoder.encode(patches.ct)
            noise = white_noise(ct_latent.shape, rng, model.device)
            noisy = noised(ct_latent, noise, alpha_bar)
            latent = model.denoiser(noisy, t, cbct_latent, patches.context)
            sct = model.decode(latent, cbct_latent, patches.context, extended_along_z(patches.cbct))

        predicts_noise, factor = model.architecture.prediction == "noise", model.architecture.downsampling
        missed = noise_from_clean(noisy, latent, alpha_bar) - noise if predicts_noise else latent - ct_latent
        spacing_mm = model.architecture.spacing_zyx_mm
        error, weights = normalised(sct) - normalised(patches.ct), patches.weights
        terms = {
            "diffusion": weighted_mean(missed.square(), functional.avg_pool3d(weights, (1, factor, factor))),
            "l1": weighted_mean(error.abs(), weights),
            "edge": edge_loss(error, weights),
            "laplacian": laplacian_loss(error, weights),
        }
        if settings.huber_weight:
            terms["huber"] = weighted_mean(huber(error, 1.3), weights)
        if settings.bias_weight:
            terms["bias"] = tissue_bias(error, patches.ct, weights)
        if settings.contrast_weight:
            faint, strong = lost_contrast(sct - patches.ct, patches.probes, spacing_mm).unbind(1)
            # A scanner dims a real marker more than it is made to dim a probe, so only faint ones can be overdone.
            misses = functional.leaky_relu(faint, 0.7).square() + STRONG_PROBE_WEIGHT * strong.relu().square()
            terms["contrast"] = misses.mean()
        weight_of = {name: getattr(settings, f"{name}_weight") for name in terms if name != "diffusion"}
        total = sum((weight * terms[name] for name, weight in weight_of.items()), terms["diffusion"])
        if settings.equivariance_weight and epoch % settings.equivariance_interval == 0:
            term = terms["equivariance"] = projection_equivariance(sct, patches, spacing_mm, settings, rng)
            # The paper's adaptive weight: whatever its units, the term is a fixed share of the others.
            total = total + settings.equivariance_weight * (total / term.clamp(min=1e-12)).detach() * term
        return {"total": total, **terms}

    def error_hu(self, case: StoredCase) -> float:
        _, ct, mask = volumes = case.volumes()
        sct, _ = infer(self.model, volumes[0], case.overview()[0], Sampling(self.model.architecture.sampling_steps))
        return 1000 * float(weighted_mean((sct - ct).abs(), mask))

    def _timesteps(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        architecture = self.model.architecture
        t = rng.integers(1, architecture.timesteps + 1, count)
        if architecture.sampling_steps == 1:  # Then most of the training goes to the one step that is used.
            t[rng.random(count) < SHARE_AT_LAST_TIMESTEP] = architecture.timesteps
        return sent(torch.tensor(t.tolist()), self.model.device)


class UncertaintyStage(Stage):
    def networks(self, model: Model) -> list[nn.Module]:
        return [model.error_estimator]

    def forward(self, cases: Sequence[StoredCase], epoch: int, rng: np.random.Generator) -> Terms:
        """The likelihood of the finished model's real errors under a Laplace distribution."""
        model, patches = self.model, self._patches(cases, rng)

        def denoise(noisy: torch.Tensor, t: int) -> torch.Tensor:
            return model.denoiser(
                noisy, torch.full((len(noisy),), t, device=model.device), cbct_latent, patches.context
            )

        with mixed_precision(model.device):
            with torch.no_grad():
                cbct_latent = model.autoencoder.encode(patches.cbct)
                noise = white_noise(cbct_latent.shape, rng, model.device)
                latent = sample_ddim(
                    denoise, cbct_latent, noise, model.denoiser.schedule, model.architecture.sampling_steps
                )
                sct = model.decode(latent, cbct_latent, patches.context, extended_along_z(patches.cbct)).clamp(min=0)
            expected = model.error_estimator(sct, patches.cbct, patches.context)
        loss = weighted_mean((sct - patches.ct).abs() / expected + (1000 * expected).log(), patches.weights)
        return {"total": loss, "likelihood": loss}

    def error_hu(self, case: StoredCase) -> float:
        """The constant error that would be as likely as the predicted ones."""
        rng = np.random.default_rng(case.patch_centres_zyx[0])  # Its own, or every case would be varied alike.
        return float((self.forward([case], 0, rng)["total"] - 1).exp())


STAGE_TYPES: dict[str, type[Stage]] = {
    "shading": ShadingStage,
    "autoencoder": AutoencoderStage,
    "diffusion": DiffusionStage,
    "uncertainty": UncertaintyStage,
}
