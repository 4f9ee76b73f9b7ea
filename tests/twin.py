"""The rasterizer, slow and plain: every Gaussian at every pixel, with autograd's gradients."""

import torch
import torch.nn.functional as F


def rotation_matrices(wxyz):
    w, v = F.normalize(wxyz, dim=1).split([1, 3], 1)
    eye = torch.eye(3, dtype=wxyz.dtype).expand(len(v), 3, 3)
    cross = torch.linalg.cross(eye, v[:, None].expand(-1, 3, -1))
    return eye + 2 * w[..., None] * cross + 2 * cross @ cross


def plain_rasterize(means, quats, scales, opacities, colors, viewmat, K, width, height, background):
    """RGB, alpha, weighted depth, and the pixels' offsets from the centres."""
    points = means @ viewmat[:3, :3].T + viewmat[:3, 3]
    z = points[:, 2].clamp_min(0.01)
    slopes, focal, centre = points[:, :2] / z[:, None], K.diagonal()[:2], K[:2, 2]
    size = torch.tensor([width, height])
    held = slopes.clamp(-(centre + 0.15 * size) / focal, (1.15 * size - centre) / focal)
    jacobian = torch.cat([torch.eye(2).expand(len(z), 2, 2), -held[..., None]], 2)
    jacobian = jacobian * focal[:, None] / z[:, None, None]
    axes = jacobian @ viewmat[:3, :3] @ (rotation_matrices(quats) * scales[:, None])
    conic = (axes @ axes.mT + 0.3 * torch.eye(2)).inverse()
    grid = torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
    offsets = torch.stack(grid, -1)[:, :, None] + 0.5 - (slopes * focal + centre)
    if offsets.requires_grad:
        offsets.retain_grad()
    power = 0.5 * torch.einsum("hwni,nij,hwnj->hwn", offsets, conic, offsets)
    alphas = (opacities * torch.exp(-power)).clamp_max(0.999)
    alphas = alphas * (alphas >= 1 / 255) * (points[:, 2] > 0.01)
    through, total = torch.ones_like(alphas[..., 0]), 0
    going = torch.ones_like(through, dtype=torch.bool)
    for n in z.argsort(stable=True):
        going = going & (through * (1 - alphas[..., n]) > 1e-4)
        weight = through * alphas[..., n] * going
        total, through = (
            total + weight[..., None] * torch.cat([colors[n], z[n, None]]),
            through - weight,
        )
    return total[..., :3] + through[..., None] * background, 1 - through, total[..., 3], offsets
