"""A browser view of a decoded scene."""

import math
import time
from contextlib import suppress

import numpy as np
import torch
import viser
from viser.transforms import SO3

from compmarkgs_ns.pictures import to_pillow
from compmarkgs_ns.render.camera import Camera, intrinsics
from compmarkgs_ns.render.first_view import go_to_first_view
from compmarkgs_ns.scene.finished import Scene

MOVING_PIXELS, STILL_PIXELS = 250_000, 1_000_000


def _camera(handle: viser.CameraHandle, pixels: int) -> Camera:
    aspect = min(max(handle.aspect, 0.1), 10)
    width, height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
    K = intrinsics(height / 2 / math.tan(handle.fov / 2), width, height)
    eye, rotation = (
        torch.tensor(a).float() for a in (handle.position, SO3(handle.wxyz).as_matrix().T)
    )
    return Camera.at(eye, rotation, K, width, height)


def serve(scene: Scene, port: int) -> None:
    """Until Ctrl+C."""
    scene.render(scene.viewpoints.cameras[0].limited(1000))  # load the kernels before anyone waits
    server = viser.ViserServer(host="127.0.0.1", port=port, verbose=False)
    colour = server.gui.add_rgb("Background", tuple(int(255 * c) for c in scene.background))
    server.on_client_connect(lambda client: go_to_first_view(client, scene.viewpoints))
    print(f"Viewing at http://127.0.0.1:{server.get_port()}  (Ctrl+C to stop)", flush=True)
    shown: dict[int, tuple[object, int]] = {}
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(0.005)
            for number, client in server.get_clients().items():
                state = (
                    str(client.camera.wxyz),
                    str(client.camera.position),
                    client.camera.aspect,
                    colour.value,
                )
                # Quickly while the view changes, then once more in full.
                pixels = STILL_PIXELS if shown.get(number, [None])[0] == state else MOVING_PIXELS
                if shown.get(number) != (state, pixels):
                    shown[number] = state, pixels
                    image = scene.render(
                        _camera(client.camera, pixels), torch.tensor(colour.value) / 255
                    ).image
                    client.scene.set_background_image(
                        np.asarray(to_pillow(image)), "jpeg", jpeg_quality=90
                    )
    server.stop()
