"""Our panel in ns-viewer."""

from collections.abc import Callable
from typing import Any

import torch
from nerfstudio.utils.colormaps import apply_float_colormap
from nerfstudio.viewer.viewer_elements import ViewerControl, ViewerDropdown, ViewerText
from torch import Tensor, nn

from compmarkgs_ns.imaging import resize
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.first_view import go_to_first_view
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.scene.photo import Photo
from compmarkgs_ns.training.frequency import frequency_error, high_frequencies
from compmarkgs_ns.watermark.detection import bit_accuracy
from compmarkgs_ns.watermark.keys import Key

SCENE, MARK, ERROR = "Scene", "Mark, 8 times as strong", "FAG error at nearest photo"


class _FirstView(ViewerControl):
    """The viewer's own first camera is too far away to show the scene well, or to read its mark."""

    def _setup(self, viewer: Any) -> None:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO as scale

        super()._setup(viewer)
        viewpoints = viewer.pipeline.model.learned.viewpoints
        self.viser_server.on_client_connect(
            lambda client: go_to_first_view(client, viewpoints, scale)
        )


class MarkPanel(nn.Module):
    """A module, since that is where the viewer looks for controls."""

    photo: Callable[[int], Photo]
    """Set by the pipeline: loads a training photo."""

    def __init__(self) -> None:
        super().__init__()
        self.accuracy = ViewerText("Bit accuracy", "", disabled=True, hint="Of the current view")
        self.picture = ViewerDropdown("Show", SCENE, [SCENE, MARK, ERROR])
        self.first_view = _FirstView()

    @property
    def is_open(self) -> bool:
        return self.picture.gui_handle is not None

    def _error_map(self, view: Camera, scene: Scene) -> Tensor:
        """An error needs a photo, so this is seen from the nearest photo's camera."""
        poses = torch.stack([camera.viewmat for camera in scene.viewpoints.cameras])
        photo = self.photo(int((poses - view.viewmat).flatten(1).norm(dim=1).argmin()))
        error = frequency_error(
            scene.render(photo.camera).image, high_frequencies(photo.over(scene.background))
        )[1]
        fitted = photo.camera.scaled(
            min(view.width / photo.camera.width, view.height / photo.camera.height)
        )
        spare_x, spare_y = view.width - fitted.width, view.height - fitted.height
        margins = spare_x // 2, spare_x - spare_x // 2, spare_y // 2, spare_y - spare_y // 2
        error = nn.functional.pad(resize(error[None], fitted.height, fitted.width)[0], margins)
        return apply_float_colormap((4 * error).clamp(0, 1)[..., None], "inferno")

    def show(
        self,
        rgb: Tensor,
        view: Camera,
        background: Tensor,
        scene: Scene,
        unmarked: Scene,
        key: Key | None,
    ) -> Tensor:
        """Update the reading for the (H, W, 3) render, and return the picture that was chosen."""
        reading = (
            "no mark, or no key"
            if key is None
            else f"{bit_accuracy(scene.render(view).image, key):.1%}"
        )
        # Setting the value calls the control's hooks, and one of them asks for another render.
        self.accuracy.cb_hook = lambda _: None
        self.accuracy.value = reading
        if self.picture.value == MARK:
            return (0.5 + 8 * (rgb - unmarked.render(view, background).rgb.clamp(0, 1))).clamp(0, 1)
        return self._error_map(view, scene) if self.picture.value == ERROR else rgb
