"""A verdict as one self-contained web page."""

import base64
import hashlib
import io
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import jinja2

from compmarkgs_ns.errors import printable
from compmarkgs_ns.evidence.sources import View
from compmarkgs_ns.evidence.verdict import Verdict
from compmarkgs_ns.files import atomic_write
from compmarkgs_ns.pictures import to_pillow


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _thumbnail(view: View) -> str:
    image, buffer = to_pillow(view.load() / 255), io.BytesIO()
    image.thumbnail((200, 200))
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()


def write_report(verdict: Verdict, path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, finalize=printable
    )
    views, match = verdict.best.views, verdict.best.match
    page = templates.get_template("report.html").render(
        verdict=verdict,
        fingerprint=match.key.fingerprint,
        files=[(file, _sha256(file)) for file in dict.fromkeys(view.file for view in views)],
        views=[
            (view, _thumbnail(view), score) for view, score in zip(views, match.views, strict=True)
        ],
        made=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
        version=version("compmarkgs-ns"),
    )
    with atomic_write(path) as file:
        file.write(page.encode())
