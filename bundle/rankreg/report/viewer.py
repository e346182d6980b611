"""The viewer of a report: its controls, and the volumes that templates/viewer.js draws."""

from typing import Any

import numpy as np
from markupsafe import Markup

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform, turned
from rankreg.io.segments import colour_of
from rankreg.report.packing import as_exact, as_mosaic, coded
from rankreg.report.page import rendered
from rankreg.report.planes import planes_of
from rankreg.report.stills import picture, still
from rankreg.report.view import Layer, View, reduced

# These bound a page at about 7 MB. A head at 1 mm is shown at about 1.3 mm.
_MOST_VOXELS = 4e6  # of the fixed layer, the first moving one, and the labels
_MOST_FURTHER_VOXELS = 1e6  # of all further moving layers together
_MOST_MAP_VOXELS, _MOST_MESH_VOXELS = 1e6, 5e4
_GLANCE_VOXELS = 3e4  # enough to find the body
_AIR = 0.1  # of the window
_CT_WINDOWS = {"Soft tissue": (-160, 240), "Lung": (-1350, 150), "Bone": (-500, 1300), "Brain": (0, 80)}
_CT_TONES = {"centre": 40, "width": 450}  # steps of 3 HU in soft tissue, and 20 HU in the lung


def viewer(view: View) -> Markup:
    """A page holds one of these at most."""
    box = _without_air(view) if view.grid.voxels > _MOST_VOXELS else view.grid
    grid = reduced(box, _MOST_VOXELS / len(view.fixed.channels))
    first, *others = view.moving
    further = reduced(grid, _MOST_FURTHER_VOXELS / max(len(others), 1))
    planes = list(planes_of(view.grid))
    data = {
        "shape": grid.shape,
        "extent": grid.extent_mm.tolist(),
        "affine": grid.affine.tolist(),
        "inverse": grid.inverse.tolist(),
        "planes": [{"axes": plane.axes, "signs": plane.signs} for plane in planes],
        "start": (grid.centre_mm if view.start_mm is None else view.start_mm).tolist(),
        "fixed": _layer(view.fixed, grid),
        "moving": [_layer(first, grid), *(_layer(layer, further) for layer in others)],
        "labels": view.labels and _labels(view.labels, grid),
        "mesh": view.transform and _mesh(view.transform, reduced(grid, _MOST_MESH_VOXELS)),
        "ratio": view.volume_ratio and _map(view.volume_ratio, reduced(grid, _MOST_MAP_VOXELS), centre=1),
        "uncertainty": view.uncertainty and _map(view.uncertainty, reduced(grid, _MOST_MAP_VOXELS), centre=0),
    }
    fallback = picture(still(view), "jpeg", "the result")
    shown_mm = None if grid.shape == box.shape else grid.spacing_mm[np.less(grid.shape, box.shape)].max()
    return rendered("viewer.html", view=view, shown_mm=shown_mm, planes=planes, data=data, fallback=fallback)


def _without_air(view: View) -> Grid:
    """The box about what either image shows, so that a large scan's voxels are spent on the body."""
    glance = reduced(view.grid, _GLANCE_VOXELS)
    body = np.zeros(glance.shape, bool)
    for layer in (view.fixed, view.moving[0]):
        low, high = layer.window
        body |= _sampled(layer.channels[0], glance) > low + _AIR * (high - low)
    if not body.any():
        return view.grid
    scale, box = np.divide(view.grid.shape, glance.shape), glance.box_about(body, margin_vox=1)
    return view.grid.cropped(view.grid.box(scale * [part.start for part in box], scale * [part.stop for part in box]))


def _sampled(image: Image, grid: Grid) -> np.ndarray:
    """Beyond its own grid, the image repeats its border."""
    values = Transform.linear(grid, image.grid).resample(image.values[None, None], image.grid, grid)
    return values[0, 0].cpu().numpy()


def _layer(layer: Layer, grid: Grid) -> dict[str, Any]:
    low, high = layer.window
    channels = [_on(channel, grid, fill=low) for channel in layer.channels]
    codes, tones = coded(channels, **(_CT_TONES if layer.is_ct else {"centre": low, "width": high - low or 1}))
    windows = [("Automatic", layer.window), *(_CT_WINDOWS.items() if layer.is_ct else ())]
    return as_mosaic(codes) | {"name": layer.name, "tones": tones, "windows": windows}


def _on(image: Image, grid: Grid, fill: float) -> np.ndarray:
    placed = image if image.grid.matches(grid) else Transform.linear(grid, image.grid).warp(image, fill=fill)
    return placed.values.cpu().numpy()


def _map(image: Image, grid: Grid, centre: float) -> dict[str, Any]:
    codes, tones = coded([_sampled(image, grid)], centre, width=2)
    return as_mosaic(codes) | {"tones": tones}


def _labels(labels: LabelMap, grid: Grid) -> dict[str, Any]:
    placed = labels if labels.grid.matches(grid) else Transform.linear(grid, labels.grid).warp(labels)
    ids = labels.ids[1:].tolist()
    classes = placed.classes.cpu().numpy().astype(np.min_scalar_type(len(ids)))
    names = [labels.names.get(label, f"Label {label}") for label in ids]
    colours = [[round(255 * part) for part in colour_of(index)] for index in range(len(ids))]
    return as_exact(classes) | {"names": names, "colours": colours}


def _mesh(transform: Transform, grid: Grid) -> list[dict[str, Any]]:
    """The deformation without its linear part, along each axis, as a share of the grid's extent."""
    nodes = transform.field_grid
    field = Transform.linear(grid, nodes).resample(transform.field, nodes, grid)[:, :3]
    voxels = turned(field, grid.inverse @ nodes.affine)[0].cpu().numpy()
    parts = [coded([along / side], centre=0, width=0.1) for along, side in zip(voxels, grid.shape, strict=True)]
    return [as_exact(codes) | {"tones": tones} for codes, tones in parts]
