import numpy as np
import pytest
import torch
from conftest import DEVICES, shared
from twin import plain_rasterize

from compmarkgs_ns.render import rasterize
from compmarkgs_ns.render.columns import plain_perceptron, take
from compmarkgs_ns.render.perceptron_kernel import Perceptron

NAMES = ("means", "quats", "scales", "opacities", "colors", "background")


def cloud(count, width=70, height=45, size=0.15):
    turn = torch.linalg.matrix_exp(torch.tensor([[0, -0.2, 0.1], [0.2, 0, -0.3], [-0.1, 0.3, 0]]))
    viewmat = torch.eye(4)
    viewmat[:3, :3], viewmat[2, 3] = turn, 2.5
    return {
        "means": torch.randn(count, 3),  # some are behind the camera or beside the image
        "quats": torch.randn(count, 4),
        "scales": size * torch.rand(count, 3) + 0.01,
        "opacities": torch.rand(count),
        "colors": torch.rand(count, 3),
        "viewmat": viewmat,
        "K": torch.tensor([[50.0, 0, 33], [0, 55, 24], [0, 0, 1]]),
        "width": width,
        "height": height,
        "background": torch.rand(3),
    }


def leaves(scene, to):
    moved = {k: v.to(to).clone() if torch.is_tensor(v) else v for k, v in scene.items()}
    return {k: v.requires_grad_() if k in NAMES else v for k, v in moved.items()}


def relative_error(found, expected):
    return float((found.detach().cpu() - expected.detach()).norm() / expected.detach().norm())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("count", "size"), [(5, 0.5), (203, 0.15), (150, 1.0)])
def test_values_and_gradients_match_the_twin(device, count, size):
    scene = cloud(count, size=size)
    ours, plain = leaves(scene, device), leaves(scene, torch.float64)
    result = rasterize(**ours)
    *expected, offsets = plain_rasterize(**plain)
    found = result.rgb, result.alpha, result.depth_sum
    upstream = [torch.randn(image.shape) for image in found]
    for images in (found, expected):
        sum((a * b.to(a.device)).sum() for a, b in zip(images, upstream, strict=True)).backward()
    # gsplat drops the tiles beyond three standard deviations, and the twin does not.
    tolerance = 2e-3 if device == "cpu" else 5e-2
    assert max(relative_error(a, b) for a, b in zip(found, expected, strict=True)) < tolerance
    assert max(relative_error(ours[name].grad, plain[name].grad) for name in NAMES) < tolerance
    pull = (offsets.grad.abs().sum((0, 1)) * torch.tensor([35, 22.5])).norm(dim=1)
    assert relative_error(result.pull(), pull) < tolerance
    assert result.drawn.cpu()[pull > 0].all()


@pytest.mark.parametrize("device", DEVICES)
def test_garden_matches_the_reference_image(device):
    data = dict(np.load(shared("data/garden_gaussians.npz")))
    expected = data.pop("expected_rgb")
    scene = {k: torch.tensor(v).to(device) if v.ndim else int(v) for k, v in data.items()}
    assert np.abs(rasterize(**scene).rgb.cpu().numpy() * 255 - expected).mean() < 0.4


@pytest.mark.parametrize("device", DEVICES)
def test_no_gaussians_give_the_background(device):
    scene = leaves(cloud(0), device)
    result = rasterize(**scene)
    assert torch.equal(result.rgb, scene["background"].expand(45, 70, 3))
    assert result.alpha.max() == 0 == result.depth.max()


def test_results_do_not_depend_on_threads_or_memory_layout():
    scene, results, threads = cloud(3001), [], torch.get_num_threads()
    planar = {k: v.T.contiguous().T if k in NAMES and v.ndim == 2 else v for k, v in scene.items()}
    for count, inputs in ((1, scene), (threads, scene), (threads, planar)):
        torch.set_num_threads(count)
        ours = leaves(inputs, "cpu")
        rgb = rasterize(**ours).rgb
        rgb.square().sum().backward()
        results.append(
            torch.cat([rgb.flatten(), *(ours[name].grad.flatten() for name in NAMES[:5])])
        )
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


@pytest.mark.parametrize("name", ["means", "scales", "quats", "opacities"])
def test_a_gaussian_that_is_not_finite_is_skipped(name):
    scene = cloud(40)
    rest = {k: v[2:] if k in NAMES[:5] else v for k, v in scene.items()}
    scene[name][0], scene[name][1] = torch.nan, torch.inf
    assert torch.equal(rasterize(**scene).rgb, rasterize(**rest).rgb)


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="expected shapes"):
        rasterize(**{**cloud(20), "colors": torch.rand(19, 3)})


@pytest.mark.parametrize("count", [0, 1, 300, 1029])
@pytest.mark.parametrize(("sizes", "direct", "squashed"), [([7], 3, True), ([2, 1, 6], 0, False)])
def test_column_operations_match_torch(count, sizes, direct, squashed):
    shapes = (9, 8), (sum(sizes), 10 + direct), (5, 1029), (2, count)
    first, last, columns, more = inputs = [torch.randn(s, requires_grad=True) for s in shapes]
    index, upstream = torch.randint(1029, (count,)), torch.randn(sum(sizes), count)
    upstream[:, 100:600] = 0  # whole panels with no gradient are skipped
    found = torch.cat(Perceptron.apply(first, last, sizes, squashed, take(columns, index), more))
    expected = torch.cat(plain_perceptron(first, last, [columns[:, index], more], sizes, squashed))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out, inputs, upstream) for out in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
