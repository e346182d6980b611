"""The experiments of Regnet-LRR on any data folder: its tables, its rank × noise figure, and its projection picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.transforms import Compose

from rankreg.errors import unknown
from rankreg.geometry.image import Image
from rankreg.io.atomic import write_text
from rankreg.io.folders import list_cases
from rankreg.io.output import held
from rankreg.losses import LowRankLoss
from rankreg.preprocessing.scan import Scan
from rankreg.studies.figures import lines_figure, pictures_figure
from rankreg.studies.tables import comparison_table
from rankreg.studies.trials import Trial, Trials, check_folders
from rankreg.training.transforms import NOISES, AddNoised, Normalised

_OVERLAYS = {"MSE": "mse", "NCC": "ncc", "LRR": None}
_TUNING_NOISE = "rician", 0.1


class LowRankStudy:
    """Tunes λ for each loss on scans held out of `dataset_dir`, trains each condition, and scores on `test_dir`.

    Args:
        configs: train.json, then any overlays that every run shares, such as a task's.
        bending_weights: the values of λ to try, for each of MSE, NCC and LRR.
        noises, sigmas: the table's conditions; "none" is the clean row.
        ranks, rank_sigmas: the figure's axes. With no ranks there is no figure.
        max_voxels: the network's largest grid, in place of the configs'.
    """

    def __init__(
        self,
        dataset_dir: Path | None,
        test_dir: Path | None,
        output_dir: Path | None,
        configs: Sequence[Path],
        steps: int,
        pairs: int,
        workers: int,
        bending_weights: Mapping[str, Sequence[float]],
        noises: Sequence[str],
        sigmas: Sequence[float],
        ranks: Sequence[float],
        rank_sigmas: Sequence[float],
        max_voxels: int | None = None,
    ) -> None:
        dataset_dir, test_dir, self.folder = check_folders(dataset_dir, test_dir, output_dir)
        if strange := sorted(set(noises) - set(NOISES)):
            raise unknown("noise", strange[0], NOISES)
        training, test = ({"dataset_dir": str(folder)} for folder in (dataset_dir, test_dir))
        grid = {"max_voxels": max_voxels} if max_voxels else {}
        self.trials = Trials(self.folder, configs, {**training, **grid}, test, steps, pairs, workers)
        self.test_cases, self.steps, self.candidates = list_cases(test_dir), steps, bending_weights
        self.conditions = [(noise, sigma) for noise in noises for sigma in ([0] if noise == "none" else sigmas)]
        self.ranks, self.rank_sigmas = ranks, rank_sigmas
        self.weights: dict[str, float] = {}

    def run(self) -> None:
        with held(self.folder):
            sections = [self._tune(), self._compare(), *([self._sweep()] if self.ranks else []), self._project()]
            write_text(self.folder / "results.md", "\n\n".join(["# Regnet-LRR study", *sections]) + "\n")
        print(f"The tables and figures are in {self.folder / 'results.md'}")

    def _trial(self, loss: str, noise: str, sigma: float, **options: Any) -> Trial:
        degraded = {"noise": noise, "noise_sigma": sigma} if sigma else {"noise": "none"}
        return Trial(_OVERLAYS[loss], {"bending_weight": self.weights.get(loss), **degraded, **options})

    def _tune(self) -> str:
        trials = {
            loss: {weight: self._trial(loss, *_TUNING_NOISE, bending_weight=weight) for weight in self.candidates[loss]}
            for loss in _OVERLAYS
        }
        self.trials.run((trial for each in trials.values() for trial in each.values()), "tuning λ", tested=False)
        lines = ["## λ", "", "Validation score at {} noise of σ {}.".format(*_TUNING_NOISE), ""]
        for loss, each in trials.items():
            scores = {weight: self.trials.validation_score(trial) for weight, trial in each.items()}
            self.weights[loss] = max(scores, key=scores.__getitem__)
            tried = ", ".join(f"{score:.3f} at {weight:g}" for weight, score in scores.items())
            lines.append(f"- {loss}: λ = {self.weights[loss]:g} ({tried})")
        return "\n".join(lines)

    def _compare(self) -> str:
        trials = {
            f"{noise.capitalize()} {sigma:g}" if sigma else "clean": {
                loss: self._trial(loss, noise, sigma) for loss in _OVERLAYS
            }
            for noise, sigma in self.conditions
        }
        self.trials.run((trial for each in trials.values() for trial in each.values()), "table")
        blocks = {name: {loss: self.trials.test_scores(t) for loss, t in each.items()} for name, each in trials.items()}
        caption = (
            f"Dice in %, mean (SD) over targets, after {self.steps} steps. "
            "A star marks where LRR beats both other losses at p < 0.05 (Wilcoxon's signed-rank test)."
        )
        return "\n\n".join(["## Losses", caption, comparison_table(blocks, "LRR")])

    def _sweep(self) -> str:
        trials = {
            sigma: [self._trial("LRR", "gaussian", sigma, rank=rank) for rank in self.ranks]
            for sigma in self.rank_sigmas
        }
        self.trials.run((trial for each in trials.values() for trial in each), "ranks")
        dice = {
            f"Gaussian σ = {sigma:g}": [self.trials.test_scores(trial)["dice"].mean() for trial in each]
            for sigma, each in trials.items()
        }
        lines_figure(self.folder / "rank_noise.png", "rank, as a fraction of the slice's side", self.ranks, dice)
        return "## Rank and noise\n\n![Dice against rank, for each level of noise](rank_noise.png)"

    def _project(self) -> str:
        scan = Scan.of([Image.read(next(iter(self.test_cases.values())).image)])
        axis = scan.grid.slice_axis
        clean = Image(scan.values[0, 0], scan.grid)
        noisy = Compose([Normalised("image"), AddNoised("image", "gaussian", 0.1)])({"image": clean, "seed": 0})[
            "image"
        ]
        slices = (image.values.select(axis, scan.grid.shape[axis] // 2) for image in (clean, noisy))
        panels = dict(zip(("clean", "noisy"), slices, strict=True))
        for loss in map(LowRankLoss, (0.125, 0.25, 0.5)):  # the noisy slice as the loss sees it
            panels[f"rank {loss.rank_for(panels['noisy'].shape)}"] = loss.approximation(panels["noisy"][None, None])[
                0, 0
            ]
        pictures_figure(self.folder / "projection.png", panels)
        return "## Low-rank projection\n\n![A noisy slice at three ranks](projection.png)"
