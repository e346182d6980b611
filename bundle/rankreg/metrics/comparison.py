"""Whether one method beats another on the same cases."""

import numpy as np


def wilcoxon_p(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p of Wilcoxon's signed-rank test. Cases that tie are left out."""
    from scipy import stats  # slow to import, and few commands need it

    return 1.0 if np.array_equal(first, second) else float(stats.wilcoxon(first, second).pvalue)
