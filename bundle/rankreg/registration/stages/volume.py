"""A tissue that keeps its volume as it deforms, as muscle does."""

import dataclasses

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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

_LEAST_SHARE = 0.3  # of a node's cell; a node with this much tissue belongs to it
_SLACK = 0.1  # of log J. Muscle loses a few percent of its volume as it squeezes out blood, and a mask is never exact
_LONGEST_STEP = 0.5  # of log J; beyond it a flow's effect is no longer linear
_LEAST_JACOBIAN = 0.1  # stands in for that of a fold, which has no logarithm
_FLOW_SIGMA_NODES = 0.7  # central differences cannot see a chequered flow, so it is smoothed away
_GIVE = 0.01  # of the tissue under pressure; it keeps the system solvable
_SOLVER_STEPS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class VolumeKeeping(Stage):
    """Changes each field as little as it can, so that its Jacobian is near 1 within a tissue.

    A small flow v before the field multiplies the Jacobian J by 1 + div v. The least flow with div v = −log J in the
    tissue is the gradient of a pressure there, as in an incompressible fluid.
    """

    tissue: Image = dataclasses.field(repr=False)  # 1 within it, and 0 elsewhere
    frame: int  # on which it was drawn
    iterations: int = 3
    node_mm: float | None = None  # the fields first get nodes this far apart or, with 0, at each voxel of the frames

    def __call__(self, group: ScanGroup) -> ScanGroup:
        drawn = group.transforms[self.frame]
        nodes = self._nodes(group)
        fine = nodes.resized(np.maximum(nodes.shape, group.fixed.grid.shape))
        shares = drawn.resample(self.tissue.values[None, None].to(drawn.field), self.tissue.grid, fine)
        inside = filters.resize(fine.shape, nodes.shape)(shares.prod(1, keepdim=True)) > _LEAST_SHARE
        flows = _Flows(nodes, inside.float())
        return group.with_transforms(self._kept(each, flows) for each in group.transforms)

    def _nodes(self, group: ScanGroup) -> Grid:
        if self.node_mm is None:
            return group.transform.field_grid
        grid = group.fixed.grid
        return grid.resized(grid.shape_at(np.maximum(self.node_mm, grid.spacing_mm)))

    def _kept(self, transform: Transform, flows: "_Flows") -> Transform:
        if self.node_mm is not None:
            transform = dataclasses.replace(transform, field=transform.field_on(flows.nodes), field_grid=flows.nodes)
        for _ in range(self.iterations):
            growth = jacobian_determinant(transform).clamp_min(_LEAST_JACOBIAN).log()
            excess = functional.softshrink(growth, _SLACK).clamp_(-_LONGEST_STEP, _LONGEST_STEP)
            transform = dataclasses.replace(transform, field=compose(transform.field, flows.with_divergence(-excess)))
        return transform


class _Flows:
    """Smooth flows on a field's nodes, which a pressure within the tissue drives."""

    def __init__(self, nodes: Grid, inside: Tensor) -> None:
        self.nodes, self.inside = nodes, inside
        finest_mm = nodes.spacing_mm[nodes.spans].min()
        self.ease = (finest_mm / nodes.spacing_mm) ** 2  # a flow's size counts in millimetres
        self.smooth = filters.gaussian(nodes.shape, filters.rounded(_FLOW_SIGMA_NODES * finest_mm / nodes.spacing_mm))
        self.derivatives = [_derivative(self.smooth, axis) for axis in range(3)]

    def with_divergence(self, wanted: Tensor) -> Tensor:
        target = self.inside * wanted
        pressure = conjugate_gradients(self._response, target, torch.zeros_like(target), self.inside, _SOLVER_STEPS)
        return self.smooth(torch.cat(self._push(pressure), 1))

    def _push(self, pressure: Tensor) -> list[Tensor]:
        return [float(ease) * each.transposed(pressure) for ease, each in zip(self.ease, self.derivatives, strict=True)]

    def _response(self, pressure: Tensor) -> Tensor:
        """The divergence that a pressure brings about in the tissue."""
        parts = [each(push) for each, push in zip(self.derivatives, self._push(pressure), strict=True)]
        return self.inside * (parts[0] + parts[1] + parts[2]) + _GIVE * pressure


def _derivative(smooth: Separable, axis: int) -> Separable:
    """The smoothing, and then the differences along one axis that `jacobian_determinant` takes."""
    bands, matrix = list(smooth.bands), smooth.bands[axis].matrix
    bands[axis] = Band(np.gradient(matrix, axis=0) if len(matrix) > 1 else np.zeros_like(matrix))
    return Separable(bands)
