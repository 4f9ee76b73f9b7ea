"""The owner's file and the recipients' copies of one run."""

from collections.abc import Iterator
from pathlib import Path

from compmarkgs_ns.codec.context import ContextKind
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.export.compressed import Export, export_compressed, run_key
from compmarkgs_ns.export.recipients import check_names, is_finished, remarked
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.keyring import beside, keep


def _describe(export: Export) -> Iterator[str]:
    yield f"Wrote {export.path}: {export.size / 1e6:.3f} MB."
    if cost := export.cost:
        yield (
            f"  To fit, steps are {cost.coarsening:.2f} times as coarse. That costs "
            f"about {cost.estimated_loss:.2f} dB: "
            f"renders are {cost.fidelity:.1f} dB from the checkpoint's."
        )
    if match := export.match:
        per_view = sum(match.views) / len(match.views)
        yield (
            f"  The mark verifies in the decoded file: {per_view:.1%} of bits per "
            f"view, p = {match.p_value:.1e}."
        )
    else:
        yield "  It holds no mark: the run trained with the watermark off."


def export_run(
    learned: LearnedScene,
    folder: Path,
    names: list[str],
    megabytes: float | None,
    kind: ContextKind | None,
) -> Iterator[str]:
    """Write the files one by one, yielding lines that say what was done."""
    check_names(names)
    owner = run_key(learned)
    if names and owner is None:
        raise InputError("copies for recipients need a run that trained with the watermark on")
    folder.mkdir(parents=True, exist_ok=True)
    yield from _describe(
        export_compressed(
            learned, owner and owner[1], folder / "scene.cmgs", megabytes=megabytes, kind=kind
        )
    )
    for name in names:
        assert owner is not None
        key, key_path, path = (
            owner[1].for_recipient(name),
            beside(owner[0], name),
            folder / f"{name}.cmgs",
        )
        keep(key, key_path)  # first, so that no copy exists without its key
        if is_finished(path, learned, key, megabytes, kind):
            yield f"Kept {path}: it is done already."
        else:
            yield from _describe(
                export_compressed(remarked(learned, key), key, path, megabytes=megabytes, kind=kind)
            )
        yield f"  Its key: {key_path}"
