"""Signs of whether two scans share a contrast: their edges, their histograms, and the curve between them."""

import numpy as np

from rankreg.registration.alignment import AlignmentScorer
from rankreg.registration.differences import counted
from rankreg.registration.group import ScanGroup
from rankreg.registration.planning import constants
from rankreg.registration.planning.measurements import Agreement

_QUANTILES = np.linspace(0.03, 0.97, 16)
_CURVE_BINS = 12


def least_polarity(pair: ScanGroup, agreement: Agreement, one_patient: bool, large_and_noisy: bool) -> float:
    """Of one contrast. The worse two such scans are aligned, the more of their edges are reversed by chance."""
    if pair.fixed.hounsfield != pair.moving.hounsfield:
        return constants.UNLIKE_POLARITY
    least = float(np.interp(agreement.mean, *constants.POLARITY_BY_AGREEMENT))
    if one_patient:
        least = constants.ALIGNED_POLARITY
    if large_and_noisy:
        least = max(least, constants.NOISY_POLARITY)
    # If both are CT, it is noise that turns the faint edges of soft tissue.
    return min(least, constants.CT_POLARITY) if pair.fixed.hounsfield else least


def edges_run_alike(pair: ScanGroup, spacing_mm: float) -> bool:
    """A first guess at one contrast: edges run the same way in both scans at every plausible start."""
    alignments = AlignmentScorer(pair.fixed, pair.moving, spacing_mm)(pair.transforms)
    least_score = constants.PLAUSIBLE * max(alignment.score(signed=False) for alignment in alignments)
    plausible = [alignment for alignment in alignments if alignment.score(signed=False) >= least_score]
    return min(alignment.polarity for alignment in plausible) > constants.GUESSED_POLARITY


def histogram_distance(pair: ScanGroup, spacing_mm: float) -> float:
    """The mean difference between the two bodies' quantiles of brightness. It needs no alignment."""
    quantiles = []
    for scan in (pair.fixed.at(spacing_mm), pair.moving.at(spacing_mm)):
        values, body = scan.values[0, 0].cpu().numpy(), scan.foreground[0, 0].cpu().numpy() > 0.5
        quantiles.append(np.quantile(values[body] if body.any() else values, _QUANTILES))
    return float(abs(quantiles[0] - quantiles[1]).mean())


def nonlinearity(pair: ScanGroup, spacing_mm: float) -> float:
    """How much better one scan's brightness predicts the other's by any curve than by a rising line.

    That is the correlation ratio (Roche et al., 1998) less the correlation. In one contrast it is near 0.
    """
    fixed, moving = (scan.reduced(spacing_mm) for scan in (pair.fixed, pair.moving))
    warped, inside = pair.transform.resample(moving.equalised.values[:, :1], moving.grid, fixed.grid)[0].cpu().numpy()
    body = inside * counted(fixed, moving, pair.transform, fixed.grid)[0, 0].cpu().numpy() > 0.5
    body &= fixed.foreground[0, 0].cpu().numpy() > 0.5
    first, second = fixed.equalised.values[0, 0].cpu().numpy()[body], warped[body]
    if len(first) < _CURVE_BINS or not (first.std() and second.std()):
        return 0
    ratio = max(_correlation_ratio(first, second), _correlation_ratio(second, first))
    return ratio - float(np.corrcoef(first, second)[0, 1])


def _correlation_ratio(given: np.ndarray, predicted: np.ndarray) -> float:
    bins = np.clip((given * _CURVE_BINS).astype(int), 0, _CURVE_BINS - 1)
    means = np.bincount(bins, predicted) / np.maximum(np.bincount(bins), 1)
    return float(means[bins].std() / predicted.std())
