"""The classes that a loss on labels sees: the labels themselves or, if they are many, groups of them."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from scipy.cluster import hierarchy
from torch import Tensor

from rankreg.errors import InputError
from rankreg.geometry.image import LabelMap
from rankreg.training.cohort import Cohort
from rankreg.training.options import number

_ENOUGH_SCANS = 8  # to tell what a label looks like


class Classes:
    """At most `most` classes, the background included, so that the cost of a step does not grow with the labels.

    Labels that look alike are merged: the cortex's regions become one class, and the white matter's another.
    """

    def __init__(self, cohort: Cohort, moving_cohort: Cohort, most: int = 8) -> None:
        if number("most_classes", most, whole=True) < 2:
            raise InputError(f"most_classes counts the background too, so it must be at least 2, not {most}")
        for each in (cohort, moving_cohort):
            if len(each.labelled_names) < 2 or not each.label_ids:
                raise InputError(f"{each.folder}: this loss needs labels for two or more of the training scans")
        self.ids = np.union1d([0, *cohort.label_ids], moving_cohort.label_ids).astype(np.int64)
        self.table = np.arange(len(self.ids))
        if len(self.ids) > most:
            tree = hierarchy.linkage(self._looks(cohort)[1:], "ward")
            self.table[1:] = 1 + hierarchy.cut_tree(tree, most - 1)[:, 0]
        self.count, self.are_merged = int(self.table.max()) + 1, len(self.ids) > most

    def of(self, labels: LabelMap, table: np.ndarray | None = None) -> LabelMap:
        classes = (self.table if table is None else table)[np.searchsorted(self.ids, labels.ids)].astype(np.int16)
        return LabelMap(torch.from_numpy(classes[labels.classes.numpy()]), np.arange(self.count), labels.grid)

    def shares(self, members: Sequence[LabelMap], random: np.random.Generator | None = None) -> Tensor:
        """(member, class, z, y, x). With `random`, labels are merged by chance, so that any boundary may count."""
        table = None if random is None else np.append(0, random.integers(1, self.count, len(self.ids) - 1))
        return torch.cat([self.of(labels, table).one_hot(np.arange(self.count)) for labels in members])

    def _looks(self, cohort: Cohort) -> np.ndarray:
        """The mean and the spread of each label's intensities."""
        totals, counts = np.zeros((len(self.ids), 2)), np.zeros((len(self.ids), 1))
        for name in cohort.labelled_names[:_ENOUGH_SCANS]:
            values, labels = cohort.images[name].values.numpy(), cohort.labels[name]
            classes = labels.classes.numpy()
            present = np.unique(classes)
            places = np.searchsorted(self.ids, labels.ids[present])
            totals[places, 0] += ndimage.mean(values, classes, present)
            totals[places, 1] += ndimage.standard_deviation(values, classes, present)
            counts[places] += 1
        return totals / np.maximum(counts, 1)
