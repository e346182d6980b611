"""A tissue that keeps its volume as it deforms, as muscle does."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image
from rankreg.geometry.transform import Transform
from rankreg.metrics.jacobian import jacobian_determinant
from rankreg.ops import filters
from rankreg.ops.sampling import compose
from rankreg.ops.separable import Band, Separable
from rankreg.registration.group import ScanGroup
from rankreg.registration.optimizers import conjugate_gradients
from rankreg.registration.stages.stage import Stage

K = dict(sigma=0.7, give=0.01, steps=15, most=0.5, share=0.1, dead=0, it=4, ease=2)


@dataclasses.dataclass(frozen=True, eq=False)
class VolumeKeeping(Stage):
    """Changes each field as little as it can, so that its Jacobian is 1 within a tissue.

    A small flow v before the field multiplies the Jacobian J by 1 + div v. The least flow with div v = −log J in the
    tissue is the gradient of a pressure there, as in an incompressible fluid.
    """

    tissue: Image = dataclasses.field(repr=False)  # 1 within it, and 0 elsewhere
    frame: int  # on which it was drawn
    iterations: int = 4

    def __call__(self, group: ScanGroup) -> ScanGroup:
        drawn, nodes = group.transforms[self.frame], group.transform.field_grid
        fine = nodes.resized(np.maximum(nodes.shape, group.fixed.grid.shape))
        shares = drawn.resample(self.tissue.values[None, None].to(drawn.field), self.tissue.grid, fine)
        inside = filters.resize(fine.shape, nodes.shape)(shares.prod(1, keepdim=True)) > K["share"]
        flows = _Flows(nodes, inside.float())
        return group.with_transforms(self._kept(each, flows) for each in group.transforms)

    def _kept(self, transform: Transform, flows: "_Flows") -> Transform:
        for _ in range(K["it"]):
            growth = jacobian_determinant(transform).clamp_min(0.1).log()
            growth = (growth - growth.clamp(-K["dead"], K["dead"])).clamp_(-K["most"], K["most"])
            transform = dataclasses.replace(transform, field=compose(transform.field, flows.with_divergence(-growth)))
        return transform


class _Flows:
    """Smooth flows on a field's nodes, which a pressure within the tissue drives."""

    def __init__(self, nodes: Grid, inside: Tensor) -> None:
        self.inside = inside
        finest_mm = nodes.spacing_mm[nodes.spans].min()
        self.ease = (finest_mm / nodes.spacing_mm) ** K["ease"]  # a flow's size counts in millimetres
        smooth = filters.gaussian(nodes.shape, filters.rounded(K["sigma"] * finest_mm / nodes.spacing_mm))
        self.smooth = smooth
        self.derivatives = [_derivative(smooth, axis) for axis in range(3)]

    def with_divergence(self, wanted: Tensor) -> Tensor:
        target = self.inside * wanted
        pressure = conjugate_gradients(self._response, target, torch.zeros_like(target), self.inside, K["steps"])
        return self.smooth(torch.cat(self._push(pressure), 1))

    def _push(self, pressure: Tensor) -> list[Tensor]:
        return [float(ease) * each.transposed(pressure) for ease, each in zip(self.ease, self.derivatives, strict=True)]

    def _response(self, pressure: Tensor) -> Tensor:
        """The divergence that a pressure brings about in the tissue."""
        parts = [each(push) for each, push in zip(self.derivatives, self._push(pressure), strict=True)]
        return self.inside * (parts[0] + parts[1] + parts[2]) + K["give"] * pressure


def _derivative(smooth: Separable, axis: int) -> Separable:
    """The smoothing, and then the differences along one axis that `jacobian_determinant` takes."""
    bands, matrix = list(smooth.bands), smooth.bands[axis].matrix
    bands[axis] = Band(np.gradient(matrix, axis=0) if len(matrix) > 1 else np.zeros_like(matrix))
    return Separable(bands)
