"""The path that a GPU takes, on torch's "meta" device, which has shapes and no values.

Reading a value back, which would make a GPU stop and wait, is an error there. gsplat's kernels
cannot run on it, so a stand-in of the same shapes takes their place.
"""

import copy
import sys
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.render import cuda
from compmarkgs_ns.training.fitter import Fitter, backpropagate
from compmarkgs_ns.training.marker import Marker
from compmarkgs_ns.training.rate import RateEstimate
from compmarkgs_ns.watermark import distortions


class OneDevice(TorchDispatchMode):
    """Refuses mixed devices, as CUDA does."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.ndim]
        assert len({t.device for t in tensors}) < 2, function
        return function(*args, **(kwargs or {}))


def shapes_of_gsplat(means, quats, scales, opacities, colors, viewmats, Ks, width, height, **_):
    total = sum(t.sum() for t in (means, quats, scales, opacities, colors)) + viewmats[0, 0, 0]
    centres = means[None, :, :2] * Ks[0, 0, 0]
    centres.absgrad = centres.detach()
    found = {"means2d": centres, "radii": opacities.detach()[None]}
    return total.expand(1, height, width, 4), total.expand(1, height, width, 1), found


@pytest.fixture
def elsewhere(fitted, monkeypatch):
    """The scene on the other device, and its rate estimate: that is made only now and then."""
    monkeypatch.setattr("gsplat.rasterization", shapes_of_gsplat)
    monkeypatch.setattr(cuda, "require_gsplat", lambda: None)
    pool = "compmarkgs_ns.codec.quantizer._noise_pool"  # meta has no random generator
    monkeypatch.setattr(pool, lambda size, device: torch.empty(2 * size, device=device))
    learned = copy.deepcopy(fitted)
    rate = RateEstimate(learned)
    vars(rate.neighbours).update({k: v.to("meta") for k, v in vars(rate.neighbours).items()})
    return learned, rate


@pytest.mark.parametrize("progress", [0.1, 0.35, 0.85])
def test_a_fitting_step_stays_on_the_device(elsewhere, toy_photos, progress):
    learned, rate = elsewhere
    photos = [replace(p, mask=torch.ones_like(p.pixels[:1]).bool()) for p in toy_photos]
    fitter = Fitter(learned.to("meta"), photos)
    fitter._rate = rate
    with OneDevice():
        losses = fitter.backward(0, progress, None)
    assert all(t.is_meta for t in (*losses.values(), learned.scene.features.grad))


def test_a_marking_step_leaves_it_only_for_the_real_codecs(elsewhere, golden, monkeypatch):
    learned, rate = elsewhere
    marker = Marker(learned, golden.key)
    kept, shapes = marker.unmarked.shapes(learned.viewpoints.cameras[0])
    learned.to("meta")
    marker.rate, marker.unmarked = rate, learned.finished(marked=False)
    shapes = type(shapes)(*(t.to("meta") for t in vars(shapes).values()))
    vars(marker.unmarked)["_fixed_shapes"] = kept.to("meta"), shapes
    marker.message_loss = type(marker.message_loss)(golden.key, learned.device)
    monkeypatch.setattr(distortions, "recompress", lambda image, *_: image.detach())
    with OneDevice():
        for step in range(8):
            backpropagate(marker.losses(step, step / 8))
    assert learned.scene.marks.grad.is_meta


def test_a_gpu_with_no_compiler_gets_a_clear_message(monkeypatch):
    backend = type("Backend", (), {"_C": None})
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", backend)
    with pytest.raises(InputError, match="nvcc"):
        cuda.require_gsplat.__wrapped__()
