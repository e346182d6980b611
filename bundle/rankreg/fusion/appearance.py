"""Atlases of another contrast or scanner, redrawn to look like the target, so that their patches can be compared."""

import dataclasses

from rankreg.fusion.warped_atlases import WarpedAtlases
from rankreg.preprocessing.curves import bend, predicting_curve, through_curve

_FEWEST_VOXELS = 200  # that a curve is fitted to
_LEAST_BEND = 0.15  # a curve that is straighter than this is mostly the error of its fit


def like_target(atlases: WarpedAtlases) -> WarpedAtlases:
    """The target stays as it is. Where it shows less than the atlases, they lose that too, and teach no false trust."""
    voxels = atlases.disputed_sample
    target, curves = atlases.image_of(None).take(voxels), {}
    for index in range(atlases.count):
        reached = atlases.shares[voxels, index, 0] > 0
        own = atlases.images[index].take(voxels[reached]).float().cpu().numpy()
        if len(own) < _FEWEST_VOXELS:
            continue
        curve = predicting_curve(own, target[reached].cpu().numpy())
        if bend(curve, own) > _LEAST_BEND:
            curves[index] = curve
    if not curves:
        return atlases
    images = atlases.images.clone()
    for index, curve in curves.items():
        images[index] = through_curve(images[index], curve)
    return dataclasses.replace(atlases, images=images)
