"""Pictures of a segmentation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.transform import Transform
from rankreg.preprocessing.scan import Scan
from rankreg.report.page import Html, table
from rankreg.report.planes import blend, grey, outlined, palette, planes_of

LEGEND = (
    "The planes are those that hold most of the labels. Uncertainty is full orange where the chosen label has half the "
    "probability or less. Best atlas: the target is green and the warped atlas magenta, so what agrees is grey."
)


def segmentation_pictures(target: Scan, labels: LabelMap, uncertainty: Image, atlas: Scan, to_atlas: Transform) -> Html:
    rows = []
    for plane in planes_of(labels.grid, labels):
        values = plane.cut(target.values, target.grid)
        doubt = np.minimum(2 * plane.cut(uncertainty.values[None, None], uncertainty.grid), 1)[..., None]
        pictures = [
            grey(values),
            outlined(grey(values), plane.cut_labels(labels)),
            grey(values) * (1 - doubt) + doubt * [1, 0.55, 0],
            blend(values, plane.cut(atlas.values, atlas.grid, to_atlas)),
        ]
        rows.append([plane.name, *map(plane.figure, pictures)])
    return table(["", "Target", "Labels", "Uncertainty", "Best atlas"], rows, "pictures")


def volumes_table(volumes: Sequence[Mapping[str, Any]]) -> Html:
    """`volumes` has a row for each label, in order."""
    swatches = (
        Html('<span class="swatch" style="background: rgb({:.0f} {:.0f} {:.0f})"></span>'.format(*255 * colour))
        for colour in palette(len(volumes))
    )
    titles = (title.capitalize().replace("_ml", ", mL").replace("_mm2", ", mm²") for title in volumes[0])
    return table(["", *titles], ([swatch, *row.values()] for swatch, row in zip(swatches, volumes, strict=True)))
