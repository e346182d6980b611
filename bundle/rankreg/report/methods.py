"""A paragraph for a paper's methods section, with references, made from what result.json says was run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Summary = Mapping[str, Any]
Stages = Sequence[Mapping[str, Any]]

REFERENCES = {
    "blocks": "Ourselin S, Roche A, Subsol G, Pennec X, Ayache N. Reconstructing a 3D structure from serial "
    "histological sections. Image Vis Comput 2001;19:25–31.",
    "cosines": "Ashburner J, Friston KJ. Nonlinear spatial normalization using basis functions. "
    "Hum Brain Mapp 1999;7:254–266.",
    "composition": "Vercauteren T, Pennec X, Perchant A, Ayache N. Diffeomorphic demons: efficient non-parametric "
    "image registration. NeuroImage 2009;45:S61–S72.",
    "correlation": "Avants BB, Epstein CL, Grossman M, Gee JC. Symmetric diffeomorphic image registration with "
    "cross-correlation: evaluating automated labeling of elderly and neurodegenerative brain. "
    "Med Image Anal 2008;12:26–41.",
    "mind": "Heinrich MP, Jenkinson M, Bhushan M, et al. MIND: modality independent neighbourhood descriptor for "
    "multi-modal deformable registration. Med Image Anal 2012;16:1423–1435.",
    "mi": "Maes F, Collignon A, Vandermeulen D, Marchal G, Suetens P. Multimodality image registration by "
    "maximization of mutual information. IEEE Trans Med Imaging 1997;16:187–198.",
    "low_rank": "Jia D, Gao S, Chen Q, Luo X, Zhuang X. A low-rank representation for unsupervised registration of "
    "medical images. arXiv preprint, 2021.",
    "mvmm": "Luo X, Zhuang X. MvMM-RegNet: a new image registration framework based on multivariate mixture model "
    "and neural network estimation. MICCAI 2020.",
    "template": "Joshi S, Davis B, Jomier M, Gerig G. Unbiased diffeomorphic atlas construction for computational "
    "anatomy. NeuroImage 2004;23:S151–S160.",
    "vote": "Heckemann RA, Hajnal JV, Aljabar P, Rueckert D, Hammers A. Automatic anatomical brain MRI segmentation "
    "combining label propagation and decision fusion. NeuroImage 2006;33:115–126.",
    "local": "Artaechevarria X, Muñoz-Barrutia A, Ortiz-de-Solórzano C. Combination strategies in multi-atlas image "
    "segmentation: application to brain MR data. IEEE Trans Med Imaging 2009;28:1266–1277.",
    "components": "Melbourne A, Atkinson D, White MJ, Collins D, Leach M, Hawkes D. Registration of dynamic "
    "contrast-enhanced MRI using a progressive principal component registration (PPCR). "
    "Phys Med Biol 2007;52:5147–5156.",
    "displacement": "Power JD, Barnes KA, Snyder AZ, Schlaggar BL, Petersen SE. Spurious but systematic correlations "
    "in functional connectivity MRI networks arise from subject motion. NeuroImage 2012;59:2142–2154.",
}
SIMILARITIES = {
    "correlation": "local cross-correlation",
    "mind": "the modality independent neighbourhood descriptor",
    "mi": "mutual information",
    "mse": "the mean squared difference",
    "low_rank": "a low-rank loss",
    "own": "a custom similarity",
}
_BY_INPUT = {
    "initial": "It started from a given transform.",
    "fixed_mask": "The fixed image counted only within a mask.",
    "moving_mask": "The moving image counted only within a mask.",
    "guide_labels": "Label maps of both images guided the alignment.",
    "guide_landmarks": "Corresponding landmarks guided the alignment.",
}
_BEFORE_THE_FIT = {
    "bias_correction": "A smooth bias field was removed from both images for the purpose of matching.",
    "histogram_matching": "The moving image's histogram was matched to the fixed image's, to compare the two.",
    "blank_mask": "The blank part of an image, as left by skull stripping or a limited field of view, was left out.",
    "missing_tissue": "Tissue with no counterpart in the other image was looked for, and left out.",
}
_LEARNED = {
    "denoised": "the images as a trained neural network had denoised them",
    "classes": "the structures that a trained neural network had found in each image",
}
_FUSIONS = {
    "vote": "majority voting",
    "local": "locally weighted voting",
    "learned": "locally weighted voting, corrected by a classifier that was trained on the warped atlases",
    "mvmm": "a multivariate mixture model",
}


class Methods:
    """Sentences, and the references that they cite, numbered in order of first mention."""

    def __init__(self) -> None:
        self.sentences: list[str] = []
        self.references: list[str] = []

    def add(self, sentence: str) -> None:
        self.sentences.append(sentence)

    def cite(self, key: str) -> str:
        if REFERENCES[key] not in self.references:
            self.references.append(REFERENCES[key])
        return f"[{self.references.index(REFERENCES[key]) + 1}]"


def methods_of(summary: Summary) -> Methods:
    """For the result.json of a pair, a group, a segmentation or a series."""
    methods, tool = Methods(), f"rankreg {summary['rankreg']}"
    if "fusion" in summary:
        _segmentation(methods, summary, tool)
    elif "frames" in summary:
        _series(methods, summary, tool)
    elif "members" in summary:
        count, reference = len(summary["members"]), methods.cite("template")
        methods.add(f"An unbiased template {reference} of {count} images was built with {tool}.")
        methods.add("After a linear start, each was registered to the group's mean, which was renewed at each level.")
        _registration(methods, summary)
    else:
        methods.add(f"The moving image was registered to the fixed image with {tool}.")
        _registration(methods, summary)
        methods.add("The moving image was resampled once, by linear interpolation.")
    return methods


def _segmentation(methods: Methods, summary: Summary, tool: str) -> None:
    count, fusion = len(summary["atlases"]), summary["fusion"]
    methods.add(f"The image was segmented from {_counted(count, 'atlas', 'atlases')} with {tool}.")
    methods.add("Each atlas was registered to it; the best-fitting one as follows.")
    _registration(methods, summary)
    if summary["refined_together"]:
        methods.add("Near the labels, the atlases were then registered further towards their consensus.")
    if fusion == "learned" and count < 3:  # too few to train on
        fusion = "local"
    reference = methods.cite("local" if fusion == "learned" else fusion)
    methods.add(f"The warped labels were fused by {_FUSIONS[fusion]} {reference}.")


def _series(methods: Methods, summary: Summary, tool: str) -> None:
    methods.add(
        f"Motion in {summary['frames']} frames was corrected with {tool}, by {summary['transform']} transforms."
    )
    stages = {stage["stage"]: stage for stage in summary["stages"]}  # the last of each kind
    if "ToLowRank" in stages:
        components = _counted(stages["ToLowRank"]["rank"], "principal component", "principal components")
        target = f"its projection on up to {components} of the other frames {methods.cite('components')}"
    elif "ToMean" in stages:
        target = "the mean of the aligned frames"
    else:
        target = f"frame {stages['ToFrame']['frame']}, counting from 0"
    methods.add(f"Each frame was registered to {target}.")
    levels = [stage["level"] for stage in summary["stages"] if "level" in stage]
    _levels(methods, [level | {"stage": level["stage"].lower()} for level in levels])
    if "VolumeKeeping" in stages:
        methods.add("The deformation was constrained to keep the volume of a given tissue.")
    if "TemporalSmoothing" in stages:
        sigma = stages["TemporalSmoothing"]["sigma_frames"]
        methods.add(f"The motion was smoothed over time by a Gaussian with a sigma of {sigma:g} frames.")
    methods.add(f"Framewise displacement {methods.cite('displacement')} was taken from each frame's rigid motion.")


def _registration(methods: Methods, summary: Summary) -> None:
    for name, sentence in _BY_INPUT.items():
        if name in summary["inputs"]:
            methods.add(sentence)
    if summary["plan"] is None:
        methods.add("A trained neural network predicted the transform, which was not refined.")
        return
    stages = summary["plan"]["stages"]
    is_started = bool({"initial", "guide_landmarks"} & summary["inputs"].keys())
    if not is_started and any(stage["search"] for stage in _named(stages, "initialization")):
        methods.add("The start was chosen from the headers' placement, matched centres and a coarse search.")
    for name, sentence in _BEFORE_THE_FIT.items():
        if _named(stages, name):
            methods.add(sentence)
    _levels(methods, stages)


def _levels(methods: Methods, stages: Stages) -> None:
    if levels := _named(stages, "linear"):
        methods.add(f"{_kind(levels)} was fitted by block matching {methods.cite('blocks')} {_sizes(levels)}.")
    if levels := _named(stages, "linear_descent"):
        methods.add(f"{_kind(levels)} was optimised for {_similarities(methods, levels)} {_sizes(levels)}.")
    if levels := _named(stages, "elastic"):
        basis, blocks = methods.cite("cosines"), methods.cite("blocks")
        methods.add(
            f"A smooth deformation in a cosine basis {basis} was fitted by block matching {blocks}, "
            f"under a penalty on bending, {_sizes(levels)}."
        )
    if _named(stages, "network"):
        methods.add("A trained neural network predicted a deformation, which was then refined.")
    if levels := _named(stages, "deformable"):
        methods.add(
            f"A dense displacement field was built by composing small Gaussian-smoothed steps "
            f"{methods.cite('composition')}, driven by {_similarities(methods, levels)}, {_sizes(levels)}."
        )
    if _named(stages, "focal_change"):
        methods.add("That field acted only about edges that the smooth deformation had left out of place.")
    for kind, what in _LEARNED.items():
        if levels := [level for level in _named(stages, "learned_alignment") if level["on"] == kind]:
            methods.add(f"The field was refined on {what}, {_sizes(levels)}.")
    if _named(stages, "correction"):
        methods.add("A trained neural network predicted the displacement that was left.")
    if _named(stages, "unfolding") and _named(stages, "elastic", "deformable", "correction"):
        methods.add("Wherever the field came close to folding, it was smoothed locally.")


def _named(stages: Stages, *names: str) -> Stages:
    return [stage for stage in stages if stage["stage"] in names]


def _kind(levels: Stages) -> str:
    return "An affine transform" if levels[-1]["transform"] == "affine" else "A rigid transform"


def _sizes(levels: Stages) -> str:
    sizes = sorted({float(f"{level['spacing_mm']:.2g}") for level in levels}, reverse=True)
    if len(sizes) == 1:
        return f"at a voxel size of {sizes[0]:g} mm"
    return f"at {len(sizes)} voxel sizes from {sizes[0]:g} to {sizes[-1]:g} mm"


def _similarities(methods: Methods, levels: Stages) -> str:
    names = dict.fromkeys(name for level in levels for name, weight in level["metrics"].items() if weight)
    return _listed(SIMILARITIES[name] + (f" {methods.cite(name)}" if name in REFERENCES else "") for name in names)


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"
