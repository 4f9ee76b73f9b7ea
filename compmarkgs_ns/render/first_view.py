"""Where a browser's camera starts, in either viewer."""

import math
from typing import Any

from compmarkgs_ns.render.viewpoints import Viewpoints

_AHEAD = 0.03
"""Of the way to the subject: ns-viewer hangs the photo just in front of its camera."""


def go_to_first_view(client: Any, viewpoints: Viewpoints, scale: float = 1.0) -> None:
    """Move a viser client to the most central view. `scale` is its unit over the scene's."""
    central = viewpoints.spread(1)
    camera, distance = central.cameras[0], central.distances[0]
    eye, way = scale * camera.eye.numpy(), scale * distance * camera.rotation[2].numpy()
    with client.atomic():
        client.camera.position, client.camera.look_at = eye + _AHEAD * way, eye + way
        client.camera.fov = 2 * math.atan(camera.height / 2 / float(camera.K[1, 1]))
