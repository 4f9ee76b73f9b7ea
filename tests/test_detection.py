import json
import stat
from itertools import product
from random import Random
from unittest.mock import Mock

import msgspec
import pytest
import torch

from compmarkgs_ns.api import InputError, detect, load_key
from compmarkgs_ns.imaging import blur, resize
from compmarkgs_ns.watermark.distortions import recompress, turn, warp
from compmarkgs_ns.watermark.network import FeatureNetwork
from compmarkgs_ns.watermark.pretrain import MIXED, PATCH, PATTERNS, recovery
from compmarkgs_ns.watermark.significance import p_values


def strangers(key, count):
    return [key.derive(f"stranger {n}") for n in range(count)]


def test_p_values_are_exact_over_every_possible_pad():
    signs = torch.tensor(list(product([-1.0, 1.0], repeat=10)))
    for logits in (torch.randn(1, 10), torch.zeros(1, 10), torch.ones(1, 10)):
        found = p_values(logits, signs)[0]
        for value in found.unique():
            assert (found <= value).double().mean() == pytest.approx(value)


def test_random_keys_are_not_accused(golden):
    matches = detect(golden.images[:2], strangers(golden.key, 3000), keys_tried=1)
    for alpha in (0.1, 0.01, 0.001):
        assert sum(match.p_value <= alpha for match in matches) <= 3000 * alpha


def test_the_right_key_is_picked_from_many_and_pays_for_them(golden):
    (alone,) = detect(golden.images[:4], [golden.key])
    best, *rest = detect(golden.images[:4], [*strangers(golden.key, 99), golden.key])
    assert best.key is golden.key and best.detected and not any(m.detected for m in rest)
    assert best.p_value == pytest.approx(100 * alone.p_value)
    assert alone.p_value >= 60 * 2.0**-48


HANDLING = {
    "jpeg": lambda x: recompress(x, "JPEG", 75),
    "blur": lambda x: blur(x, 1.0),
    "double": lambda x: resize(x, 2 * x.shape[1], 2 * x.shape[2]),
    "darker": lambda x: 0.8 * x,
    "turned": lambda x: warp(x, turn(0.5), "zeros"),
    "mirrored": lambda x: x.flip(2),
    "framed": lambda x: torch.nn.functional.pad(x, (500, 301, 77, 200), value=0.2),
}


@pytest.mark.parametrize("name", HANDLING)
def test_the_mark_survives_handling(golden, name):
    assert detect([HANDLING[name](image) for image in golden.images[:10]], [golden.key])[0].detected


def test_one_marked_image_is_found_among_unrelated_ones(golden):
    others = [blur(torch.rand(3, 100, 120), 1.0) for _ in range(30)]
    (match,) = detect([*others, golden.images[0]], [golden.key])
    assert match.detected and match.single_view == 30


@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 2, 4000), (3, 64, 64)])
def test_blank_and_tiny_images_are_not_found(golden, shape):
    assert not detect([torch.zeros(shape), torch.rand(shape)], [golden.key])[0].detected


@pytest.mark.parametrize("links", [True, False])
def test_a_key_is_private_and_never_overwritten(golden, tmp_path, monkeypatch, links):
    if not links:
        monkeypatch.setattr("os.link", Mock(side_effect=PermissionError))
    golden.key.save(path := tmp_path / "key.json")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="never overwritten"):
        golden.key.for_recipient("other").save(path)
    assert load_key(path) == golden.key and len(list(tmp_path.iterdir())) == 1
    assert golden.key.secret not in repr(golden.key) + str(golden.key)


def test_the_fingerprint_and_the_bits_are_frozen(golden):
    assert golden.key.fingerprint == "68980baba35348dc3370677d72355a45"
    assert (
        "".join("01"[int(sign > 0)] for sign in golden.key.for_recipient("A").signs())
        == "100101000101000110000011101000100010001110101011"
    )
    other = msgspec.structs.replace(golden.key, message="another")
    assert other.fingerprint != golden.key.fingerprint and not other.signs().equal(
        golden.key.signs()
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_key_that_an_editor_saved_again_loads(golden, tmp_path, encoding):
    text = json.dumps(
        json.loads(golden.key_path.read_bytes()), indent=4, sort_keys=True, ensure_ascii=False
    )
    (tmp_path / "key.txt").write_bytes((text.replace("\n", "\r\n") + "\r\n").encode(encoding))
    assert load_key(tmp_path / "key.txt") == golden.key


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "{}", "not a CompMarkGS key"),
        (lambda text: text.replace('"version":1', '"version":9'), "version 9"),
        (lambda text: text.replace('"secret":"', '"secret":"x'), "damaged"),
        (lambda text: text + " " * 1_000_000, "limit"),
    ],
)
def test_a_bad_key_is_refused_without_showing_the_secret(golden, tmp_path, change, cause):
    (tmp_path / "key.json").write_text(change(golden.key_path.read_text("utf-8")), "utf-8")
    with pytest.raises(InputError, match=cause) as error:
        load_key(tmp_path / "key.json")
    assert golden.key.secret not in str(error.value)


def test_pretraining_reads_its_mixture_back_and_reaches_every_weight(golden):
    network, patch = FeatureNetwork(), resize(golden.images[0], PATCH, PATCH)
    cosine = recovery(network, torch.randn(MIXED, PATTERNS), patch, Random(1))
    cosine.backward()
    assert cosine > 0.2 and all(p.grad.abs().sum() > 0 for p in network.parameters())
