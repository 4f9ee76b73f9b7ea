"""The paper's equations."""

import colorsys
import copy

import numpy as np
import pytest
import pywt
import torch
from conftest import shared

from compmarkgs_ns.imaging import blur, haar_dwt, haar_ll, matrix_blur
from compmarkgs_ns.training.frequency import (
    CUTOFF,
    frequency_error,
    high_frequencies,
    on_high_error,
)
from compmarkgs_ns.training.hsv import hsv_loss
from compmarkgs_ns.training.similarity import compare, plain_compare
from compmarkgs_ns.watermark.carrier_kernel import Products
from compmarkgs_ns.watermark.decoders import SHIPPED, load_decoder
from compmarkgs_ns.watermark.embedding import QuantizationDistortion
from compmarkgs_ns.watermark.hidden import load_hidden
from compmarkgs_ns.watermark.network import plain_products


def test_embedding_adds_tanh_of_the_mark(fitted):
    learned = copy.deepcopy(fitted)
    scene = learned.scene
    scene.marks.data.normal_(0, 3)
    marked, unmarked = (learned.anchors(rounding="none", marked=m).features for m in (True, False))
    torch.testing.assert_close(marked, scene.features + scene.marks.tanh())
    torch.testing.assert_close(unmarked, scene.features + 0)


def test_qdl_step_follows_the_equation_to_a_quarter():
    qdl, features = QuantizationDistortion(8), torch.randn(8, 500)
    qdl.last.weight.data.normal_()
    slack = torch.randn(1, 500)
    exact = 1 + torch.tanh(qdl.last(qdl.first(features.T).relu()).T + slack)
    assert (qdl(features, slack) / 4 - exact.clamp_min(0.25)).abs().max() <= 0.125 + 1e-6
    assert len(qdl(features, 0 * slack).unique()) > 2


@pytest.mark.parametrize("collapsed", [False, True])
def test_qdl_noise_is_uniform_and_covers_the_rounding(fitted, collapsed):
    learned = copy.deepcopy(fitted)
    quantizer = learned.quantizer
    if collapsed:  # where a loss with no rate term would drive them
        quantizer.qdl.last.bias.data.fill_(-50)
        quantizer.drift.data.fill_(-50)
    exact, noisy, rounded = (
        learned.anchors(rounding=r).features.detach() for r in ("none", "noise", "round")
    )
    step = (quantizer.qdl(exact, learned.scene.slack) / 4 * quantizer.steps[3:-1]).detach()
    noise, error = (noisy - exact) / step, (rounded - exact) / step
    assert step.min() >= 0.99 * learned.settings.base_steps[1] / 16
    assert max(noise.abs().max(), error.abs().max()) <= 0.501
    assert float(noise.std()) == pytest.approx(12**-0.5, rel=0.02)
    assert noise.abs().max() >= 0.99 * error.abs().max()


@pytest.mark.parametrize("shape", [(3, 8, 12), (3, 7, 9)])
def test_dwt_agrees_with_pywavelets_and_has_gradients(shape):
    image = torch.rand(shape, dtype=torch.float64, requires_grad=True)
    low, high = haar_dwt(image)
    expected = pywt.dwt2(image.detach().numpy(), "haar")
    np.testing.assert_allclose(
        torch.stack([low, *high]).detach(), [expected[0], *expected[1]], atol=1e-12
    )
    assert torch.autograd.gradcheck(
        lambda x: (haar_dwt(x)[0], *haar_dwt(x)[1]), image, fast_mode=True
    )


@pytest.mark.parametrize("shape", [(3, 123, 75), (1, 9, 4), (3, 200, 130)])
def test_fast_filters_match_their_twins(shape):
    image, target, weights = torch.rand(shape), blur(torch.rand(shape), 1.0), (0.5, 2, 1)
    if shape[1] == 200:  # where the two are equal, the kernel skips
        image[:, :70], image[..., :45], image[..., 90:] = (
            target[:, :70],
            target[..., :45],
            target[..., 90:],
        )
    image.requires_grad_()
    found, expected = (measure(image, target, weights) for measure in (compare, plain_compare))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    losses = [
        (difference.loss * image.numel(), (smooth(image, 2.0) * target).sum())
        for difference, smooth in ((found, blur), (expected, matrix_blur))
    ]
    for pair in zip(*losses, strict=True):
        torch.testing.assert_close(*pair, atol=1e-2, rtol=1e-4)
        torch.testing.assert_close(
            *(torch.autograd.grad(x, image) for x in pair), atol=1e-3, rtol=1e-3
        )


def test_the_decoder_reads_the_same_while_marking(golden):
    network = load_decoder(SHIPPED, torch.device("cpu"))
    found = network.analyse(haar_ll(golden.images[0].clone().requires_grad_()))[0]
    inputs = residual, _, _ = found.residual.flatten(1), found.context.flatten(1), found.waves
    fast, plain = Products.apply(*inputs), plain_products(*inputs)
    torch.testing.assert_close(fast, plain, atol=1e-4 * float(plain.detach().std()), rtol=1e-4)
    upstream = torch.randn_like(plain)
    gradients = (torch.autograd.grad(out, residual, upstream) for out in (fast, plain))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_high_pass_is_a_gaussian_mask_on_the_dft():
    image = torch.rand(3, 64, 90)
    radius = torch.hypot(torch.fft.fftfreq(64)[:, None], torch.fft.fftfreq(90))
    mask = 1 - torch.exp(-(radius**2) / (2 * CUTOFF**2))
    expected = torch.fft.ifft2(torch.fft.fft2(image.mean(0)) * mask).real
    assert (high_frequencies(image)[0] - expected)[8:-8, 8:-8].abs().max() < 1e-3


def test_fag_selects_the_gaussians_on_lost_detail():
    photo = torch.rand(3, 60, 100)
    render = photo.clone()
    render[:, 5:25, 70:95] = 0.5
    loss, error = frequency_error(render, high_frequencies(photo))
    assert float(loss) == pytest.approx(float(error.mean()), abs=1e-6)
    centres = torch.tensor([[82.0, 15], [15, 52], [15, 82], [-5, 15], [500, 15]])
    assert on_high_error(error, centres, (0.1, 2)).tolist() == [True, False, False, False, False]
    assert not on_high_error(error, centres, (0.1, 0.3)).any()


def test_hsv_loss_follows_its_definition():
    image, target = torch.rand(2, 3, 20, 20)
    hue, saturation, value = torch.tensor(
        [colorsys.rgb_to_hsv(*p) for p in target.flatten(1).T.tolist()]
    ).T
    sector = ((hue * 360 + 60) % 360 // 120).long()
    masks = torch.stack(
        [(sector == n) & (saturation >= 0.2) & (value >= 0.2) for n in range(3)]
    ).view(3, 20, 20)
    expected = torch.stack([((image - target).square() * mask).mean() for mask in masks]).mean()
    torch.testing.assert_close(hsv_loss((image - target).square(), target), expected)


def test_hidden_reproduces_the_published_decoder():
    network = load_hidden(shared("data/hidden16/decoder.pth")).eval()
    expected = np.load(shared("data/hidden16/expected.npz"))
    found = torch.stack([network(band) for band in torch.from_numpy(expected["input"])])
    np.testing.assert_allclose(found.detach(), expected["logits"], atol=1e-4)
