import json

import numpy as np
import pytest
import torch
from rankreg import Plan
from rankreg.geometry.grid import Grid
from rankreg.preprocessing.scan import Scan
from rankreg.registration.planning.rules import PRESETS, derive_plan


@pytest.mark.parametrize("seed", range(40))
def test_any_pair_of_grids_gets_a_plan_within_its_budget(seed):
    """A plan reads only a scan's grid and noise, so a few voxels stand in for images of any size."""
    random = np.random.default_rng(seed)
    scans = []
    for _ in range(2):
        shape = [*([1] if seed % 4 == 0 else random.integers(3, 600, 1)), *random.integers(8, 600, 2)]
        grid = Grid.centred(shape, np.diag(10 ** random.uniform(-0.5, 0.5, 3)), np.zeros(3))
        scans.append(Scan(torch.rand(1, 1, 4, 4, 4), grid, grid))
    preset, kind = random.choice(list(PRESETS)), random.choice(["rigid", "deformable", "deformable"])
    plan = derive_plan(*scans, bool(seed % 2), str(kind), str(preset))
    spacings, grid = [level.spacing_mm for level in plan.deformable or plan.linear], scans[0].grid
    assert spacings == sorted(spacings, reverse=True)
    assert np.prod(grid.extent_mm[grid.spans] / spacings[-1]) <= 1.01 * PRESETS[preset].most_voxels
    assert Plan.read(json.loads(json.dumps(plan.as_dict()))) == plan
