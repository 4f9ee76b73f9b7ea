"""Ordinary 3D Gaussian splatting on gsplat, with its default growth and learning rates."""

import random

import gsplat
import torch
from scipy.spatial import KDTree

from compmarkgs_ns.training.similarity import compare


class PlainTraining:
    STEPS = 30_000

    def __init__(self, photos, points):
        self.photos, self.done, count = photos, 0, len(points)
        eyes = torch.stack([photo.camera.eye for photo in photos])
        extent = 1.1 * float((eyes - eyes.mean(0)).norm(dim=1).max())
        gaps = torch.tensor(KDTree(points.cpu()).query(points.cpu(), 4)[0][:, 1:]).float().mean(1)
        starts = {
            "means": (points, 1.6e-4 * extent),
            "scales": (gaps.log()[:, None].repeat(1, 3), 5e-3),
            "quats": (torch.rand(count, 4), 1e-3),
            "opacities": (torch.full([count], 0.1).logit(), 5e-2),
            "sh0": (torch.zeros(count, 1, 3), 2.5e-3),
            "shN": (torch.zeros(count, 15, 3), 2.5e-3 / 20),
        }
        self.values = {k: torch.nn.Parameter(v.to(points.device)) for k, (v, _) in starts.items()}
        self.optimizers = {
            name: torch.optim.Adam([self.values[name]], rate, eps=1e-15, fused=True)
            for name, (_, rate) in starts.items()
        }
        self.strategy, self.white = gsplat.DefaultStrategy(), points.new_ones(3)
        self.state = self.strategy.initialize_state(extent)

    def render(self, camera):
        values = self.values
        planes, _, info = gsplat.rasterization(
            values["means"],
            values["quats"],
            values["scales"].exp(),
            values["opacities"].sigmoid(),
            torch.cat([values["sh0"], values["shN"]], 1),
            *(m.to(self.white.device, non_blocking=True)[None] for m in (camera.viewmat, camera.K)),
            camera.width,
            camera.height,
            sh_degree=min(self.done // 1000, 3),
            packed=False,
            backgrounds=self.white[None],
        )
        return planes[0].permute(2, 0, 1), info

    def step(self):
        photo = random.choice(self.photos)
        image, info = self.render(photo.camera)
        known = self.values, self.optimizers, self.state, self.done, info
        self.strategy.step_pre_backward(*known)
        compare(image, photo.over(self.white), (0.8, 0, 0.2)).loss.backward()
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        self.optimizers["means"].param_groups[0]["lr"] *= 0.01 ** (1 / self.STEPS)
        self.strategy.step_post_backward(*known)
        self.done += 1
