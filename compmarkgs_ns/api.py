"""The public Python API. See docs/commands.md."""

from compmarkgs_ns.codec.coded import load_scene
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.evidence.verdict import Verdict, verify
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.watermark.detection import Match, detect
from compmarkgs_ns.watermark.keys import Key, load_key

__all__ = [
    "Camera",
    "InputError",
    "Key",
    "Match",
    "Scene",
    "Verdict",
    "detect",
    "load_key",
    "load_scene",
    "verify",
]
