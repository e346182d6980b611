"""The experiments of MvMM-RegNet on any labelled folders: Table 1, the appearance maps, a λ sweep, and N×t fusion."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rankreg.errors import InputError, count_of
from rankreg.geometry.transform import Transform
from rankreg.io.atomic import write_text
from rankreg.io.output import held
from rankreg.losses.appearance import APPEARANCES
from rankreg.metrics.structures import mean_of, score_structures
from rankreg.preprocessing.normalisation import normalised
from rankreg.preprocessing.scan import Scan
from rankreg.studies.figures import lines_figure, pictures_figure
from rankreg.studies.tables import baseline_table
from rankreg.studies.trials import Scores, Trial, Trials, check_folders
from rankreg.workflows.segment.atlases import list_atlases
from rankreg.workflows.segment.run import segment

_BASELINE, _PROPOSED = "WeaklyReg", "NCC"
_LOSSES = {
    _BASELINE: Trial("weakly", {}),
    **{name: Trial("mvmm", {"appearance": name.lower()}) for name in ("MOG", "Mask", "ECC", _PROPOSED)},
}
_AS_PRINTED = Trial("mvmm+labels_only", {})
_PAIR_NETWORK = Trial("cascade+mvmm+slices", {})  # only in the paper's own form do members see each other
_GROUP_NETWORK = Trial("cascade+mvmm+slices", {"members": 5, "batch_size": 2})
_REMAP = [0, 0.3, 0.65, 1], [0.4, 1, 0, 0.3]  # not monotonic, so that it stands in for another modality


class MvMMStudy:
    """Trains on the first folder of each pair, and scores on the second.

    Args:
        volumes: the training and test folders for Table 1 and the λ sweep, in 3-D.
        slices: those for the N×t figure, in 2-D. By default they are the same.
        atlases: how many vote in the last row of Table 1.
        group_sizes, rounds: the values of N and t.
    """

    def __init__(
        self,
        volumes: Sequence[Path | None],
        slices: Sequence[Path | None],
        output_dir: Path | None,
        config_dir: Path,
        steps: int,
        pairs: int,
        workers: int,
        bending_weights: Sequence[float],
        atlases: int,
        group_sizes: Sequence[int],
        rounds: Sequence[int],
    ) -> None:
        *self.volumes, self.folder = check_folders(volumes[0], volumes[1], output_dir)
        self.slices = check_folders(slices[0], slices[1], output_dir)[:2] if any(slices) else self.volumes
        self.configs, self.sizes = [config_dir / "train.json"], (steps, pairs, workers)
        self.bending_weights, self.atlases = bending_weights, count_of("atlases", atlases, 1)
        self.group_sizes, self.rounds = group_sizes, rounds
        if (needed := max(group_sizes) * max(rounds)) > len(list_atlases(self.slices[0])):
            raise InputError(f"{self.slices[0]}: N×t needs {needed} atlases; lower --group_sizes or --rounds")

    def run(self) -> None:
        with held(self.folder):
            same, across = self._trials("same", self.volumes, False), self._trials("across", self.volumes, True)
            sections = [self._table(same, across), self._sweep(same), self._maps(), self._groups()]
            write_text(self.folder / "results.md", "\n\n".join(["# MvMM-RegNet study", *sections]) + "\n")
        print(f"The tables and figures are in {self.folder / 'results.md'}")

    def _trials(self, name: str, folders: Sequence[Path], remap: bool) -> Trials:
        training, test = ({"dataset_dir": str(folder)} for folder in folders)
        if remap:
            training["moving_dataset_dir"] = str(_remapped(folders[0], self.folder / name / "train"))
            test["moving_dataset_dir"] = str(_remapped(folders[1], self.folder / name / "test"))
        return Trials(self.folder / name, self.configs, training, test, *self.sizes)

    def _table(self, same: Trials, across: Trials) -> str:
        same.run([*_LOSSES.values(), _AS_PRINTED], "one contrast")
        across.run(_LOSSES.values(), "across contrasts")
        blocks = {}
        for title, trials in (("one contrast", same), ("across contrasts", across)):
            blocks[title] = {name: trials.test_scores(trial) for name, trial in _LOSSES.items()}
            blocks[title]["majority vote"] = _segmented(trials, _LOSSES[_PROPOSED], self.atlases, 1, "vote")
        blocks["one contrast"]["NCC, labels only"] = same.test_scores(_AS_PRINTED)
        caption = (
            f"Mean (SD) over targets, after {self.sizes[0]} steps. The vote is among {self.atlases} atlases, "
            f"registered by the {_PROPOSED} network. p is Wilcoxon's, on Dice, against {_BASELINE}."
        )
        return "\n\n".join(["## Losses", caption, baseline_table(blocks, _BASELINE)])

    def _sweep(self, trials: Trials) -> str:
        sweep = [Trial("mvmm", {"appearance": "ncc", "bending_weight": weight}) for weight in self.bending_weights]
        trials.run(sweep, "λ", tested=False)
        scores = (f"{trials.validation_score(trial):.3f} at {trial.options['bending_weight']:g}" for trial in sweep)
        return f"## λ\n\nValidation Dice of the {_PROPOSED} network: {', '.join(scores)}."

    def _maps(self) -> str:
        image, labels = list_atlases(self.volumes[1])[0].read()
        scan = Scan.of([image])
        shares = Transform.linear(scan.grid, scan.grid).resample_shares(labels, labels.ids, scan.grid)[:, :-1]
        axis = scan.grid.slice_axis
        index = int(shares[0, 0].movedim(axis, 0).sum((1, 2)).argmin())
        maps = {"image": scan.values} | {
            name: model(scan.values, shares, (2, 2, 2)) for name, model in APPEARANCES.items()
        }
        pictures_figure(
            self.folder / "appearance.png",
            {name: normalised(each[0, 0]).select(axis, index) for name, each in maps.items()},
        )
        return "## Appearance models\n\n![The background's weight under each model](appearance.png)"

    def _groups(self) -> str:
        trials = self._trials("slices", self.slices, False)
        trials.run([_PAIR_NETWORK, _GROUP_NETWORK], "2-D", tested=False)
        single = _segmented(trials, _PAIR_NETWORK, 1, 1, "vote")["dice"].mean()
        dice = {
            f"t = {t}": [_segmented(trials, _GROUP_NETWORK, n * t, n, "mvmm")["dice"].mean() for n in self.group_sizes]
            for t in self.rounds
        }
        lines = dice | {"one atlas, pairwise": [single] * len(self.group_sizes)}
        lines_figure(self.folder / "groups.png", "N, the atlases in each group", self.group_sizes, lines)
        listed = (f"- {name}: {', '.join(f'{value:.3f}' for value in values)}" for name, values in lines.items())
        return "\n".join(
            [f"## N×t atlases\n\n![Dice against N](groups.png)\n\nDice for N in {self.group_sizes}:\n", *listed]
        )


def _segmented(trials: Trials, network: Trial, atlases: int, group_size: int, fusion: str) -> Scores:
    """Each test scan, segmented by a network alone from atlases drawn at random."""

    def measure() -> dict[str, Any]:
        sources = list_atlases(trials.shared.get("moving_dataset_dir", trials.shared["dataset_dir"]))
        options: dict[str, Any] = {"fusion": fusion, "most_atlases": atlases, "group_size": group_size, "refine": False}
        scores = []
        for seed, target in enumerate(list_atlases(trials.test["dataset_dir"])):
            drawn = [sources[index] for index in np.random.default_rng(seed).permutation(len(sources))[:atlases]]
            image, truth = target.read()
            scores.append(score_structures(truth, segment(image, drawn, trials.place(network), **options).labels))
        return {name: [mean_of(each, name) for each in scores] for name in ("dice", "hausdorff_mm")}

    found = trials.remembered(f"{network.name}-{fusion}-{atlases}-in-{group_size}", measure)
    return {name: np.array(values, float) for name, values in found.items()}


def _remapped(source: Path, copy: Path) -> Path:
    """A copy of a data folder in another contrast."""
    for atlas in list_atlases(source):
        if not (copy / "labels" / f"{atlas.name}.nii.gz").exists():
            image, labels = atlas.read()
            values = torch.from_numpy(np.interp(normalised(image.values), *_REMAP)).float()
            dataclasses.replace(image, values=values).save(copy / "images" / f"{atlas.name}.nii.gz")
            labels.save(copy / "labels" / f"{atlas.name}.nii.gz")
    return copy
