"""Pairs with a known truth from each data set, for `failures.py`."""

import dataclasses
import itertools

import numpy as np
import rankreg
import torch
from rankreg import Image, LabelMap, Transform
from rankreg.geometry.grid import Grid
from rankreg.geometry.transform import translation
from rankreg.metrics.overlap import dice
from rankreg.preprocessing.normalisation import normalised
from rankreg.registration import rotations
from rankreg.training.transforms import Noise
from scipy import ndimage

FAILED_MM = 5
FAILED_SHARE = 0.02  # of a section's diagonal, as 5 mm is of a head's


@dataclasses.dataclass(frozen=True)
class Pair:
    """The truth is two label maps, or fixed points with their indices in the moving image. No header changes it."""

    fixed: Image
    moving: Image
    labels: tuple[LabelMap, LabelMap] | None = None
    points: tuple[np.ndarray, np.ndarray] | None = None
    transform: str = "deformable"
    failed_mm: float = FAILED_MM

    def register(self, **options):
        return rankreg.register(self.fixed, self.moving, check=False, **(options or {"transform": self.transform}))

    def score(self, transform):
        """Mean Dice, or the mean error as a share of the one that counts as failure; None if there is no truth."""
        if not (self.labels or self.points):
            return None
        if self.labels:
            warped = transform.warp(dataclasses.replace(self.labels[1], grid=self.moving.grid))
            return np.mean(list(dice(self.labels[0], warped).values()))
        errors = transform(self.points[0]) - self.moving.grid.points_at(self.points[1])
        return np.linalg.norm(errors, axis=1).mean() / self.failed_mm

    def placed(self, matrix):
        """The same pair, with the moving scan's header changed by a matrix."""
        grid = Grid(self.moving.grid.shape, matrix @ self.moving.grid.affine).like(self.moving.grid)
        return dataclasses.replace(self, moving=dataclasses.replace(self.moving, grid=grid))


def motion(grid, degrees, shift_mm, random):
    """A turn about the grid's centre and a shift, in random directions. A 2-D image stays in its plane."""
    axis, heading = random.normal(size=(2, 3))
    if grid.ndim == 2:
        axis[:2], heading[2] = 0, 0
    shift = shift_mm * heading / np.linalg.norm(heading)
    return translation(grid.centre_mm + shift) @ rotations.about(axis, degrees)[0] @ translation(-grid.centre_mm)


def noisy(image, sigma, random):
    generator = torch.Generator().manual_seed(int(random.integers(2**31)))
    return dataclasses.replace(image, values=Noise("rician", sigma)(normalised(image.values), generator))


def in_another_contrast(image):
    values = np.interp(normalised(image.values), [0, 0.3, 0.65, 1], [0.4, 1, 0, 0.3])
    return dataclasses.replace(image, values=torch.from_numpy(values).float())


def middle_slice(image):
    """Across the slices, as a 2-D image."""
    axis, field = image.grid.slice_axis, "classes" if isinstance(image, LabelMap) else "values"
    plane = getattr(image, field).select(axis, image.grid.shape[axis] // 2)[None].contiguous()
    height, width = np.delete(image.grid.spacing_mm, axis)
    grid = Grid.centred(plane.shape, np.diag([width, height, min(height, width)])[:, ::-1], np.zeros(3))
    flat = Grid(grid.shape, grid.affine, grid.affine[:, [2, 1, 0, 3]])
    return dataclasses.replace(image, grid=flat, **{field: plane})


def labelled(fixed, moving):
    labels = tuple(LabelMap.read(path.parents[1] / "labels" / path.name) for path in (fixed, moving))
    return Pair(Image.read(fixed), Image.read(moving), labels)


def two_people(folder, n, random):
    """Half are left as they are. The others get noise, or another contrast."""
    pair = labelled(*random.choice(sorted((folder / "images").iterdir()), 2, replace=False))
    if n % 4 == 1:
        sigma = random.uniform(0.05, 0.3)
        return dataclasses.replace(
            pair, fixed=noisy(pair.fixed, sigma, random), moving=noisy(pair.moving, sigma, random)
        )
    if n % 4 == 3:
        return dataclasses.replace(pair, moving=in_another_contrast(pair.moving))
    return pair


def two_heads(folder, n, random):
    """In half of the pairs one scan is stripped, as a template is."""
    pair = labelled(*random.choice(sorted((folder / "images").iterdir()), 2, replace=False))
    if n % 4 == 1:
        return dataclasses.replace(pair, fixed=stripped(pair.fixed, pair.labels[0]))
    if n % 4 == 3:
        return dataclasses.replace(pair, moving=stripped(pair.moving, pair.labels[1]))
    return pair


def stripped(image, labels):
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(labels.array > 0, iterations=2))
    return dataclasses.replace(image, values=image.values * torch.from_numpy(brain))


def end_of(image, direction, share):
    """That share of the image, at its end in a direction."""
    along = direction @ image.grid.direction * image.grid.spans
    axis = int(abs(along).argmax())
    side = image.grid.shape[axis]
    box = [slice(0, each) for each in image.grid.shape]
    box[axis] = slice(side - int(share * side), side) if along[axis] > 0 else slice(0, int(share * side))
    grid = image.grid.cropped(tuple(box)).like(image.grid)
    return dataclasses.replace(image, values=image.values[tuple(box)].contiguous(), grid=grid)


def heart_phases(data, split, random):
    fixed = random.choice(sorted((data / "heart_ed" / split / "images").iterdir()))
    return labelled(fixed, data / "heart_es" / split / "images" / fixed.name)


def as_slices(pair):
    return Pair(middle_slice(pair.fixed), middle_slice(pair.moving), tuple(map(middle_slice, pair.labels)))


def aligned_scans(folder, names, random):
    subjects = [each for each in sorted(folder.iterdir()) if all((each / f"{n}.nii.gz").exists() for n in names)]
    subject = random.choice(subjects)
    return [Image.read(subject / f"{name}.nii.gz") for name in names]


def through_known_map(fixed, aligned, random, transform, degrees=10, warp_mm=0, keep=(1, 1, 1)):
    """One patient's aligned scans, with the second resampled through a turn, a shift and a smooth warp."""
    whole = aligned.grid
    sides = np.maximum(np.round(np.multiply(keep, whole.shape)), 1).astype(int)
    first = (whole.shape - sides) // 2
    grid = whole.cropped(whole.box(first, first + sides - 1)).like(whole)
    nodes = whole.resized(whole.shape_at(5))
    waves = ndimage.gaussian_filter(random.normal(size=(3, *nodes.shape)), (0, 4, 4, 4), mode="wrap")
    waves *= nodes.spans[:, None, None, None] * warp_mm / 5 / np.linalg.norm(waves, axis=0).mean()
    matrix = motion(whole, degrees, 1.5 * degrees, random)
    to_aligned = Transform(grid, whole, matrix, torch.from_numpy(waves).float()[None], nodes)
    moving = to_aligned.warp(aligned, "cubic")
    values = moving.values.numpy()
    indices = random.choice(np.argwhere(values > (np.percentile(values, 5) + values.mean()) / 2), 2000)
    points = to_aligned(grid.points_at(indices))
    inside = (abs(fixed.grid.indices_of(points) + 0.5 - np.divide(fixed.grid.shape, 2)) * 2 < fixed.grid.shape).all(1)
    return Pair(fixed, moving, points=(points[inside], indices[inside]), transform=transform)


def head_contrasts(folder, n, random):
    names, settings = [
        (("FLAIR", "T1"), {"transform": "rigid"}),
        (("T1", "T1"), {"transform": "deformable", "warp_mm": 3}),
        (("T1", "T2"), {"transform": "rigid", "degrees": 4, "keep": (0.25, 1, 1)}),
        (("T1", "T2"), {"transform": "deformable", "warp_mm": 3}),
        (("FLAIR", "T2"), {"transform": "deformable"}),
    ][n % 5]
    fixed, aligned = (noisy(image, 0.02, random) for image in aligned_scans(folder, names, random))
    if n % 5 == 4:  # they overlap in part
        fixed, aligned = end_of(fixed, np.array([0, 1, 0]), 0.75), end_of(aligned, np.array([0, -1, 0]), 0.75)
    return through_known_map(fixed, aligned, random, **settings)


def head_slices(folder, n, random):
    flair, other = aligned_scans(folder, ("FLAIR", ("T1", "T2")[n % 2]), random)
    fixed, aligned = middle_slice(flair), middle_slice(Transform.linear(flair.grid, other.grid).warp(other))
    return through_known_map(fixed, aligned, random, "rigid" if n % 4 < 2 else "deformable")


def limbs(folder, other, random):
    return through_known_map(*aligned_scans(folder, ("CT", other), random), random, "rigid", 5, keep=[0.85] * 3)


def lung(folder, n):
    names = ("baseline", "followup") if n % 2 else ("followup", "baseline")
    fixed, moving = (Image.read(folder / f"{name}.nii.gz") for name in names)
    near, far = (np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1) * [-1, -1, 1] for name in names)
    return Pair(fixed, moving, points=(near, moving.grid.indices_of(far)))


def sections(folder, n):
    files = list(itertools.combinations(sorted(folder.glob("*.jpg")), 2))[n]
    fixed, moving = map(Image.read, files)
    tables = (np.loadtxt(file.with_suffix(".csv"), delimiter=",", skiprows=1) for file in files)
    near, far = (np.pad(table, ((0, 0), (0, 1)))[:, ::-1] for table in tables)
    failed_mm = FAILED_SHARE * np.linalg.norm(fixed.grid.extent_mm)
    return Pair(fixed, moving, points=(fixed.grid.points_at(near), far), failed_mm=failed_mm)


def sets(data, split):
    """For each set: how many pairs it gives, and a function of a pair's number and a generator that makes one."""

    def folder(name):
        return data / name / split

    def affine(pair):
        return dataclasses.replace(pair, transform="affine")

    found = {
        "hippocampi": (40, lambda n, random: two_people(folder("hippocampus"), n, random)),
        "hearts": (30, lambda n, random: two_people(folder("heart_ed"), n, random)),
        "heart phases": (20, lambda n, random: heart_phases(data, split, random)),
        "kidneys": (30, lambda n, random: two_people(folder(("kidney_left", "kidney_right")[n % 3 % 2]), n, random)),
        "heart slices": (10, lambda n, random: as_slices(two_people(folder("heart_ed"), 0, random))),
        "head slices": (10, lambda n, random: head_slices(folder("brain_contrasts"), n, random)),
        "head contrasts": (20, lambda n, random: head_contrasts(folder("brain_contrasts"), n, random)),
        "CT and PET": (10, lambda n, random: limbs(folder("pet_ct_mr"), "PET", random)),
        "CT and MR": (10, lambda n, random: limbs(folder("pet_ct_mr"), "MR", random)),
        "heads, affine": (10, lambda n, random: affine(two_heads(folder("brain"), n, random))),
        "heads": (10, lambda n, random: two_heads(folder("brain"), n, random)),
        "abdomens": (10, lambda n, random: two_people(folder("abdomen"), n, random)),
    }
    if split == "test":  # these have too few subjects to be split
        found["lung"] = 4, lambda n, random: lung(data / "lung", n)
        found["sections"] = 10, lambda n, random: sections(data / "sections", n)
        found["heads at 1 mm"] = 1, lambda n, random: labelled(*sorted((data / "brain_1mm/images").iterdir()))
    return found
