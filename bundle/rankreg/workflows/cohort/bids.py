"""A BIDS data set as the cases of a cohort, and their results as BIDS derivatives."""

import dataclasses
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import rankreg
from rankreg.errors import InputError
from rankreg.io.atomic import write_text
from rankreg.io.folders import case_name
from rankreg.io.paths import NIFTI_SUFFIXES, FilePath, has_suffix, path_of, split_choice
from rankreg.io.tables import read_table
from rankreg.workflows.cohort.case_list import MOST_CASES, ListedCase

DESCRIPTION = "dataset_description.json"
_NOT_BIDS = ("cases/", "index.html", "summary.csv", "cohort.json", "*_xfm.*")
_FILTER = re.compile(r"([a-z]+-[a-zA-Z0-9+]+_)*[a-zA-Z0-9]+")


@dataclasses.dataclass(frozen=True)
class _Scan:
    path: Path
    entities: dict[str, str]  # such as sub and ses, in the name's order
    suffix: str  # such as T1w

    @classmethod
    def of(cls, path: Path) -> "_Scan":
        *pairs, suffix = case_name(path).split("_")
        return cls(path, dict(pair.partition("-")[::2] for pair in pairs), suffix)

    def fits(self, wanted: "_Scan") -> bool:
        return self.suffix == wanted.suffix and wanted.entities.items() <= self.entities.items()

    def stem(self, **more: str) -> str:
        """Its entities, with these at the end."""
        kept = {key: value for key, value in self.entities.items() if key not in more}
        return "_".join(f"{key}-{value}" for key, value in (kept | more).items())


def read_bids(
    folder: FilePath, fixed: str | None, moving: str | None, target: str | None, atlases: FilePath | None
) -> list[ListedCase]:
    """A case for each scan that `moving` or `target` describes, as "T2w" or "ses-2_acq-fast_T2w" does.

    `fixed` describes another scan of the same subject in the same way, or is the path of a template.
    """
    root = path_of(folder).absolute()
    if not (root / DESCRIPTION).is_file():
        raise InputError(f"{folder}: a folder, but no BIDS data set, which has a {DESCRIPTION}")
    if [bool(option) for option in (fixed, moving, target, atlases)] not in ([1, 1, 0, 0], [0, 0, 1, 1]):
        raise InputError(f"{folder}: for a BIDS data set give --fixed and --moving, or --target and --atlases")
    paths = sorted([*root.glob("sub-*/*/sub-*"), *root.glob("sub-*/ses-*/*/sub-*")])
    scans = [_Scan.of(path) for path in paths if has_suffix(path, NIFTI_SUFFIXES)]
    chosen = _matching(scans, str(moving or target), root)
    if len(chosen) > MOST_CASES:
        raise InputError(f"{folder}: its {len(chosen):,} cases are over the limit of {MOST_CASES:,}")
    if fixed is None:
        cases = [_segmenting(scan, root, path_of(str(atlases)).absolute()) for scan in chosen]
    elif split_choice(fixed)[0].exists() or not _FILTER.fullmatch(fixed):
        cases = _onto_template(chosen, path_of(fixed).absolute(), root)
    else:
        cases = _within_subjects(chosen, _matching(scans, fixed, root), fixed, root)
    if not cases:
        raise InputError(f"{folder}: --fixed and --moving describe the same scans, so there is nothing to register")
    people = _participants(root)
    return [dataclasses.replace(case, columns=people.get(case.id.partition("_")[0], {})) for case in cases]


def _matching(scans: Sequence[_Scan], description: str, root: Path) -> list[_Scan]:
    wanted = _Scan.of(Path(description))
    found = [scan for scan in scans if scan.fits(wanted)]
    if not found:
        kinds = ", ".join(sorted({scan.suffix for scan in scans})) or "none"
        raise InputError(f"{root}: no scan is a {description}; its kinds are {kinds}")
    return found


def _participants(root: Path) -> dict[str, dict[str, str]]:
    if not (root / "participants.tsv").is_file():
        return {}
    table = read_table(root / "participants.tsv", [["participant_id"]], delimiters="\t")
    rows = table.rows.values()
    return {row["participant_id"]: {table.titles[key]: cell for key, cell in row.items()} for row in rows}


def _segmenting(scan: _Scan, root: Path, atlases: Path) -> ListedCase:
    name = scan.path.parent.relative_to(root) / f"{scan.stem(desc=f'{scan.suffix}atlases')}_dseg.nii.gz"
    files = {"target": str(scan.path), "atlases": str(atlases)}
    return ListedCase(case_name(scan.path), "segment", files, derivatives={"labels.nii.gz": name.as_posix()})


def _onto_template(scans: Sequence[_Scan], template: Path, root: Path) -> list[ListedCase]:
    if not split_choice(template)[0].exists():
        raise InputError(f"{template}: no such file")
    space = _Scan.of(template).entities.get("tpl") or re.sub(r"[^a-zA-Z0-9]", "", case_name(template)) or "template"
    return [_registering(scan, {"fixed": str(template)}, space, root) for scan in scans]


def _within_subjects(scans: Sequence[_Scan], fixed: Sequence[_Scan], description: str, root: Path) -> list[ListedCase]:
    """Each scan's fixed one is that of its session, or else its subject's only one."""
    by_subject: dict[str | None, list[_Scan]] = {}
    for each in fixed:
        by_subject.setdefault(each.entities.get("sub"), []).append(each)
    space, cases = re.sub(r"[^a-zA-Z0-9]", "", description), []
    for scan in scans:
        own = by_subject.get(scan.entities.get("sub"), [])
        found = [each for each in own if each.entities.get("ses") == scan.entities.get("ses")] or own
        if len(found) == 1 and found[0].path != scan.path:
            cases.append(_registering(scan, {"fixed": str(found[0].path)}, space, root))
        elif len(found) != 1:
            advice = ", so describe one more closely, as run-1_T1w does" * bool(found)
            problem = f"its subject has {len(found)} scans that are a {description}{advice}"
            cases.append(dataclasses.replace(_registering(scan, {}, space, root), problem=problem))
    return cases


def _registering(scan: _Scan, fixed: Mapping[str, str], space: str, root: Path) -> ListedCase:
    folder = scan.path.parent.relative_to(root).as_posix()
    names = {
        "warped.nii.gz": f"{scan.stem(space=space, desc='registered')}_{scan.suffix}.nii.gz",
        "field.nii.gz": f"{scan.stem()}_from-{scan.suffix}_to-{space}_mode-image_xfm.nii.gz",
        "inverse_field.nii.gz": f"{scan.stem()}_from-{space}_to-{scan.suffix}_mode-image_xfm.nii.gz",
    }
    derivatives = {file: f"{folder}/{name}" for file, name in names.items()}
    return ListedCase(case_name(scan.path), "register", {**fixed, "moving": str(scan.path)}, derivatives=derivatives)


def derivative_names(cases: Sequence[ListedCase]) -> list[str]:
    """All that `write_derivatives` may write. Nothing, for a cohort that is no BIDS data set."""
    images = [name for case in cases for name in case.derivatives.values()]
    return [*images, *map(_sidecar, images), DESCRIPTION, ".bidsignore"] if images else []


def write_derivatives(scratch: Path, done: Sequence[ListedCase], cases_folder: Path, dataset: FilePath) -> None:
    root = path_of(dataset).absolute()
    for case in done:
        sources = [Path(path) for path in case.files.values() if Path(path).is_relative_to(root)]
        facts: dict[str, object] = {"Sources": [f"bids:raw:{path.relative_to(root).as_posix()}" for path in sources]}
        if "fixed" in case.files:
            facts |= {"SpatialReference": Path(case.files["fixed"]).as_uri(), "SkullStripped": False}
        for file, name in case.derivatives.items():
            write_text(scratch / _sidecar(name), json.dumps(facts, indent=2))
            _share(cases_folder / case.folder_name / file, scratch / name)
    description = {
        "Name": "rankreg",
        "BIDSVersion": "1.9.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "rankreg", "Version": rankreg.__version__}],
        "DatasetLinks": {"raw": root.as_uri()},
    }
    write_text(scratch / DESCRIPTION, json.dumps(description, indent=2))
    write_text(scratch / ".bidsignore", "\n".join(_NOT_BIDS) + "\n")


def _sidecar(image: str) -> str:
    return f"{image.removesuffix('.nii.gz')}.json"


def _share(source: Path, copy: Path) -> None:
    """A second name for the file, where the drive allows it, so that it takes no more room."""
    try:
        copy.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, copy)
