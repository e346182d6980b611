"""A small classifier for the voxels on which the atlases disagree, after the corrective learning of Wang et al. (2011).

Each warped atlas plays the target in turn: from its own intensities and the other atlases' votes, the classifier learns
its labels. So it learns how boundaries were drawn in this protocol, and where votes go wrong. It chooses among a
voxel's few candidates and not among all labels, so one classifier serves the whole image, and what one boundary teaches
serves the others.
"""

import functools
import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from rankreg.fusion.features import Examples, Features
from rankreg.fusion.patches import Patches
from rankreg.ops.voting import NO_LABEL

SEED = 0
_HIDDEN, _BATCH = 64, 512
_RATE, _WARM_UP_STEPS = 1e-2, 10
_EXAMPLES_A_STEP = 2000  # there is a step for this many disputed voxels of all atlases, within the limits below
_FEWEST_STEPS, _MOST_STEPS = 400, 1000  # with 200, hearts lose 0.003 Dice
_PASSES = 3  # over the examples. Describing one costs as much as learning from it several times
_LEAST_VOTE = 0.03  # added to the votes, so that a candidate which only the neighbours have can still win
_IMPOSSIBLE = -30.0  # the score of a place with no candidate


def classify(patches: Patches, candidates: Tensor) -> Tensor:
    """The probabilities of the disputed voxels' candidates."""
    atlases, generator = patches.atlases, torch.Generator().manual_seed(SEED)  # spares the caller's random state
    steps = int(np.clip(len(atlases.disputed) * atlases.count / _EXAMPLES_A_STEP, _FEWEST_STEPS, _MOST_STEPS))
    image_sum = functools.reduce(torch.add, map(atlases.image_of, range(atlases.count)))
    examples, answers = _lessons(patches, image_sum, steps * _BATCH // _PASSES, generator)
    perceptron = _Perceptron(examples, atlases.classes, generator)
    _train(perceptron, examples, answers, steps, generator)
    describe = Features(patches, image_sum)
    return atlases.in_chunks(lambda voxels, chosen: perceptron(describe(voxels, chosen)).softmax(1), candidates)


def _lessons(patches: Patches, image_sum: Tensor, count: int, generator: torch.Generator) -> tuple[Examples, Tensor]:
    """About `count` voxels of the atlases, and each candidate's true share of them."""
    atlases = patches.atlases
    examples, answers = [], []
    for index in range(atlases.count):
        chosen = torch.randint(len(atlases.disputed), (count // atlases.count + 1,), generator=generator).unique()
        voxels, others = atlases.disputed[chosen], atlases.voters(index)
        candidates = atlases.candidates(voxels, others)
        examples.append(Features(patches, image_sum, index)(voxels, candidates))
        # All zero, and so without effect, where the atlas does not reach.
        answers.append(atlases.votes(voxels, candidates, atlases.cube[:1], 1 - others)[:, 0])
    return Examples(*map(torch.cat, zip(*examples, strict=True))), torch.cat(answers)


class _Perceptron:
    """Two hidden layers, whose result corrects the logarithm of the vote. A layer's last row is its bias.

    Each class has two vectors of its own. One tells the first layer who the candidates are; the other reads its score.
    """

    def __init__(self, like: Examples, classes: int, generator: torch.Generator) -> None:
        sizes = [like.features.shape[1], _HIDDEN, _HIDDEN, like.candidates.shape[1]]
        self.layers = [
            ((2 * torch.rand(inputs + 1, outputs, generator=generator) - 1) * inputs**-0.5).to(like.features)
            for inputs, outputs in itertools.pairwise(sizes)
        ]
        self.class_inputs = like.features.new_zeros(classes, _HIDDEN)
        self.class_outputs = like.features.new_zeros(classes, _HIDDEN)
        self.parameters = [each.requires_grad_() for each in (*self.layers, self.class_inputs, self.class_outputs)]

    def __call__(self, examples: Examples) -> Tensor:
        first, second, last = self.layers
        classes = examples.candidates.clamp_min(0)
        votes = examples.votes.new_zeros(len(classes), len(self.class_inputs)).scatter_add_(1, classes, examples.votes)
        hidden = _affine(first, examples.features).addmm(votes, self.class_inputs).relu()
        hidden = _affine(second, hidden).relu()
        correction = _affine(last, hidden) + functional.linear(hidden, self.class_outputs).gather(1, classes)
        scores = (examples.votes + _LEAST_VOTE).log() + correction
        return scores.masked_fill(examples.candidates == NO_LABEL, _IMPOSSIBLE)


def _affine(layer: Tensor, inputs: Tensor) -> Tensor:
    return torch.addmm(layer[-1], inputs, layer[:-1])


def _train(
    perceptron: _Perceptron, examples: Examples, answers: Tensor, steps: int, generator: torch.Generator
) -> None:
    """With Adam's function and not its class, whose first use imports torch's compiler: a second, for nothing."""
    parameters = perceptron.parameters
    means, squares = [torch.zeros_like(each) for each in parameters], [torch.zeros_like(each) for each in parameters]
    counters = [each.new_zeros(()) for each in parameters]
    batches = torch.randint(len(answers), (steps, _BATCH), generator=generator).to(answers.device)
    for step, batch in enumerate(batches):
        with torch.enable_grad():
            scores = perceptron(Examples(*(part.index_select(0, batch) for part in examples)))
            gradients = torch.autograd.grad(functional.cross_entropy(scores, answers[batch]), parameters)
        rate = _RATE * min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / steps)
        adam(
            parameters,
            list(gradients),
            means,
            squares,
            [],
            counters,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
