"""Plans: derived for any grids, replayed, edited, and migrated."""

import json
from pathlib import Path

import numpy as np
import pytest
import rankreg
from heads import GRID, head, motion, scanned
from rankreg import Plan
from rankreg.geometry.grid import Grid
from rankreg.registration.planning.constants import PRESETS
from rankreg.registration.planning.rules import Rules
from support import itk_phantom, smooth_warp

# What rankreg 0.3.0 planned for two phantoms, and where its result took a few points.
RELEASED = json.loads(Path(__file__).with_name("plans_of_0.3.0.json").read_text())


@pytest.mark.parametrize("seed", range(40))
def test_any_pair_of_grids_gets_a_plan_within_its_budget(seed):
    random = np.random.default_rng(seed)
    grids = []
    for _ in range(2):
        shape = [*([1] if seed % 4 == 0 else random.integers(3, 600, 1)), *random.integers(8, 600, 2)]
        grids.append(Grid.centred(shape, np.diag(10 ** random.uniform(-0.5, 0.5, 3)), np.zeros(3)))
    preset, same_contrast = PRESETS[random.choice(list(PRESETS))], bool(seed % 2)
    rules = Rules(*grids, random.uniform(0, 0.3), preset, detailed=seed % 3 == 0)
    free = rules.free(same_contrast)
    for stages in (free, rules.smooth(same_contrast), [*rules.best_rigid(), *rules.linear("rigid", same_contrast)]):
        spacings = [stage.spacing_mm for stage in stages]
        assert spacings == sorted(spacings, reverse=True)
        plan = Plan("deformable", same_contrast, tuple(stages))
        assert Plan.read(json.loads(json.dumps(plan.as_dict()))) == plan
    assert np.prod(grids[0].extent_mm[grids[0].spans] / free[-1].spacing_mm) <= 1.01 * preset.most_voxels


@pytest.mark.parametrize("kind", ["still", "warped", "contrasts", "people", "rigid", "affine"])
def test_a_plan_gives_its_result_again_without_the_trials(kind):
    moved = smooth_warp(GRID, 0, 8) if kind == "warped" else motion(8, 6)
    pair = scanned(head(), seed=1), scanned(head("T2" if kind == "contrasts" else "T1", int(kind == "people")), moved)
    first = rankreg.register(*pair, transform=kind if kind in ("rigid", "affine") else None)
    again = rankreg.register(*pair, plan=json.loads(json.dumps(first.summary())))
    assert again.transform.displacement_mm().equal(first.transform.displacement_mm())
    assert again.summary()["correlation"] == first.summary()["correlation"]


@pytest.mark.parametrize("kind", RELEASED)
def test_a_plan_of_the_last_release_gives_its_result(kind):
    released = RELEASED[kind]
    result = rankreg.register(itk_phantom(0)[0], itk_phantom(1)[0], plan={"format": 1, "plan": released["plan"]})
    np.testing.assert_allclose(result.transform(released["points"]), released["moved"], atol=0.2)
    levels = [stage for stage in result.plan.as_dict()["stages"] if stage["stage"] in ("linear_descent", "deformable")]
    assert [each["iterations"] for each in levels] == [
        each["iterations"] for each in (*released["plan"]["linear"], *released["plan"]["deformable"])
    ]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"format": 3}, "a newer rankreg"),
        ({"stages": [{"stage": "elastik"}]}, "did you mean 'elastic'"),
        ({"stages": [{"stage": "linear"}]}, "needs spacing_mm"),
        ({"stages": [{"stage": "linear", "spacing_mm": 4, "cubic": 1}]}, "cubic must be true or false"),
        ({"stages": [{"stage": "linear", "spacing_mm": 4, "transform": "rigd"}]}, "did you mean 'rigid'"),
        ({"stages": [{"stage": "unfolding"}]}, "moves the scan"),
        ({"stages": [{"stage": "swap"}, {"stage": "linear", "spacing_mm": 4}]}, "swaps the scans back"),
        ({"transform": "rigid"}, "cannot hold a stage that deforms"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(edit, message):
    plan = {"transform": "deformable", "same_contrast": True, "stages": [{"stage": "elastic", "spacing_mm": 4}]}
    with pytest.raises(rankreg.InputError, match=message):
        Plan.read(plan | edit)
