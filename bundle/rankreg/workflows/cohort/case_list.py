"""The CSV file that lists a cohort's cases."""

import dataclasses
import difflib
import os
import re
import unicodedata
from pathlib import Path
from urllib.parse import quote

from rankreg.errors import InputError
from rankreg.io.folders import case_name
from rankreg.io.matrices import TOOLS
from rankreg.io.paths import FilePath, path_of
from rankreg.io.tables import Table, read_table

MOST_CASES = 100_000
FILES = {
    "register": ("fixed", "moving", "moving_labels", "fixed_labels", "fixed_mask", "moving_mask", "initial"),
    "segment": ("target", "atlases", "labels"),
    "motion": ("series", "reference", "labels", "keep_volume"),
}
_NEEDED = {"register": ("fixed", "moving"), "segment": ("target",), "motion": ("series",)}
_IDS = ("id", "case_id", "case", "name", "subject_id", "subject", "patient_id", "patient")
_LONGEST_FOLDER = 200


@dataclasses.dataclass(frozen=True)
class ListedCase:
    id: str
    task: str  # "register", "segment" or "motion"
    files: dict[str, str]  # absolute paths, by column
    columns: dict[str, str] = dataclasses.field(default_factory=dict)  # the user's own, such as age or group
    derivatives: dict[str, str] = dataclasses.field(default_factory=dict)  # the BIDS name of each of its results
    problem: str | None = None  # why it cannot be done

    @property
    def folder_name(self) -> str:
        """The id, with whatever a file system would misread written as %XX."""
        name = "".join(
            letter if letter.isalnum() or letter in " -_.,+=()" else quote(letter, safe="") for letter in self.id
        )
        return name.replace(".", "%2E") if name.startswith(".") or name.endswith(".") else name


def read_cases(path: FilePath, atlases: FilePath | None = None) -> list[ListedCase]:
    """Paths are taken from the list's own folder. `atlases` serves the rows that name none."""
    table = read_table(path, list(_NEEDED.values()))
    tasks = [task for task, columns in _NEEDED.items() if table.titles.keys() >= set(columns)]
    if len(tasks) > 1 and "motion" in tasks:  # beside other scans, a series column is the user's own
        tasks.remove("motion")
    if len(tasks) > 1:
        raise InputError(
            f"{path}: has fixed and moving columns, to register, and a target column, to segment; keep one"
        )
    if len(table.rows) > MOST_CASES:
        raise InputError(f"{path}: its {len(table.rows):,} cases are over the limit of {MOST_CASES:,}")
    [task] = tasks
    if atlases is not None and task != "segment":
        raise InputError(f"{path}: has no target column, so --atlases would have no effect")
    _check_spelling(table, task)
    others = [key for key in table.titles if key not in (*FILES[task], "id")]
    cases: list[ListedCase] = []
    lines: dict[str, int] = {}
    for (line, row), name in zip(table.rows.items(), _ids(table, task), strict=True):
        files = {column: _resolved(row[column], table.path) for column in FILES[task] if row.get(column)}
        if "reference" in files and row["reference"].isascii() and row["reference"].isdigit():  # a frame's number
            files["reference"] = row["reference"]
        if atlases is not None:
            files.setdefault("atlases", str(path_of(atlases).absolute()))
        case = ListedCase(name, task, files, {table.titles[key]: row[key] for key in others})
        if task == "segment" and "target" in files and "atlases" not in files:
            raise InputError(f"{path}, line {line}: no atlases; add an atlases column, or pass --atlases")
        if not name or len(case.folder_name.encode()) > _LONGEST_FOLDER:
            raise InputError(f"{path}, line {line}: the id is {'too long' if name else 'empty'}")
        if lines.setdefault(case.folder_name.casefold(), line) != line:
            raise InputError(
                f"{path}: lines {lines[case.folder_name.casefold()]} and {line} have the same id, '{name}'"
            )
        cases.append(case)
    return cases


def _check_spelling(table: Table, task: str) -> None:
    """A column of paths whose title is nearly one of ours is a slip, and not the user's own."""
    unused = [name for name in FILES[task] if name not in table.titles]
    for key in table.titles.keys() - {*FILES[task], *_IDS}:
        meant = difflib.get_close_matches(key, unused, 1, 0.85)
        if meant and any(re.search(r"[/\\]|\.[a-z]{3}", row[key]) for row in table.rows.values()):
            raise InputError(f"{table.path}: unknown column '{table.titles[key]}': did you mean '{meant[0]}'?")


def check_complete(case: ListedCase) -> None:
    """An empty cell fails its own case only."""
    if case.problem:
        raise InputError(case.problem)
    for column in _NEEDED[case.task]:
        if column not in case.files:
            raise InputError(f"the {column} cell is empty")


def _ids(table: Table, task: str) -> list[str]:
    """From an id column; or else from the files' names if those differ, or the cases' order if they do not."""
    for column in _IDS:
        if column not in table.titles:
            continue
        ids = [row[column] for row in table.rows.values()]
        if column in _IDS[:2] or len(set(ids)) == len(ids):  # a subject may have several visits
            return ids
    names = [
        "_to_".join(case_name(row[column].replace("\\", "/")) for column in _NEEDED[task][::-1])
        for row in table.rows.values()
    ]
    distinct = len({name.casefold() for name in names}) == len(names) and all(names)
    return names if distinct else [f"case_{number:04d}" for number in range(1, len(names) + 1)]


def _resolved(cell: str, table: Path) -> str:
    """A list that was typed on Windows, or on a Mac with its other spelling of accents, works on a cluster too."""
    if cell == "identity":
        return cell
    prefix, _, rest = cell.partition(":")
    if prefix in ("inverse", *TOOLS):  # of an initial transform
        return f"{prefix}:{_resolved(rest, table)}"
    typed = cell.replace("\\", "/")
    spellings = dict.fromkeys([typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD"))])
    paths = [table.parent.resolve() / path_of(each) for each in spellings]
    return str(next((path for path in paths if os.path.exists(path)), paths[0]))  # noqa: PTH110 (it may be too long)
