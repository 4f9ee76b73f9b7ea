"""The places that a scene is meant to be seen from, and new cameras among them."""

from dataclasses import dataclass
from functools import cached_property
from random import Random

import torch
from torch import Tensor

from compmarkgs_ns.render.camera import Camera, look_along

NEIGHBOURS = 9


@dataclass(frozen=True)
class Viewpoints:
    cameras: list[Camera]
    distances: list[float]
    """How far each camera is from what it looks at."""

    @classmethod
    def of(cls, cameras: list[Camera], points: Tensor) -> "Viewpoints":
        """Take the distances from (3, N) points on the scene's surfaces."""
        points = points[:, :: 1 + points.shape[1] // 20_000].cpu()
        depths = [camera.project(points)[2][camera.sees(points)] for camera in cameras]
        return cls(cameras, [float(depth.median()) if len(depth) else 1.0 for depth in depths])

    @cached_property
    def _targets(self) -> tuple[Tensor, Tensor]:
        eyes = torch.stack([camera.eye for camera in self.cameras])
        forwards = torch.stack([camera.rotation[2] for camera in self.cameras])
        return eyes, eyes + forwards * torch.tensor(self.distances)[:, None]

    @cached_property
    def separation(self) -> Tensor:
        """(V, V) how unlike two views are, in world units."""
        places = torch.cat(self._targets, 1)
        return torch.cdist(places, places)

    def spread(self, count: int) -> "Viewpoints":
        """At most `count` views that lie far apart, the most central first."""
        chosen = [int(self.separation.sum(0).argmin())]
        while len(chosen) < min(count, len(self.cameras)):
            chosen.append(int(self.separation[chosen].amin(0).argmax()))
        return Viewpoints([self.cameras[i] for i in chosen], [self.distances[i] for i in chosen])

    @cached_property
    def _gaps(self) -> list[float]:
        """How far each view is from its neighbours. A stray one counts as only fairly far."""
        gaps = self.separation.sort().values[:, : NEIGHBOURS // 2 + 1].amax(1)
        return (gaps.clamp_max(2 * gaps.median()) + 1e-9).tolist()

    def sample(self, random: Random) -> Camera:
        """A camera between two neighbouring views, to one side, and maybe nearer or farther.

        Views with more empty space around them are drawn more often, and stray further.
        """
        (first,) = random.choices(range(len(self.cameras)), [gap**2 for gap in self._gaps])
        second = int(random.choice(self.separation[first].argsort()[:NEIGHBOURS]))
        share, camera = random.uniform(-0.15, 0.5), self.cameras[first]
        eye, target = (torch.lerp(ends[first], ends[second], share) for ends in self._targets)
        stray = min(max(0.3 * self._gaps[first] / self.distances[first], 0.015), 0.1)
        shake = torch.tensor([random.gauss(0, sigma) for sigma in [stray] * 3 + [0.015] * 3])
        shake *= self.distances[first]
        eye, target = eye + shake[:3], target + shake[3:]
        if random.random() < 0.3:
            eye = torch.lerp(target, eye, random.uniform(0.7, 1.3))
        return camera.moved(eye, look_along(target - eye, camera.rotation[1]))
