"""The CSV file that lists a cohort's cases."""

import dataclasses
import difflib
import os
import re
import unicodedata
from pathlib import Path
from urllib.parse import quote

from rankreg.errors import InputError
from rankreg.io.files import FilePath
from rankreg.io.folders import case_name
from rankreg.io.tables import Table, read_table

MOST_CASES = 100_000
FILES = {
    "register": ("fixed", "moving", "moving_labels", "fixed_labels", "fixed_mask", "moving_mask", "initial"),
    "segment": ("target", "atlases", "labels"),
}
_NEEDED = {"register": ("fixed", "moving"), "segment": ("target",)}
_IDS = ("id", "case_id", "case", "name", "subject_id", "subject", "patient_id", "patient")
_LONGEST_FOLDER = 200


@dataclasses.dataclass(frozen=True)
class ListedCase:
    id: str
    task: str  # "register" or "segment"
    files: dict[str, str]  # absolute paths, by column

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
    if len(tasks) > 1:
        raise InputError(
            f"{path}: has fixed and moving columns, to register, and a target column, to segment; keep one"
        )
    if len(table.rows) > MOST_CASES:
        raise InputError(f"{path}: its {len(table.rows):,} cases are over the limit of {MOST_CASES:,}")
    [task] = tasks
    if atlases is not None and task != "segment":
        raise InputError(f"{path}: lists pairs to register, which need no --atlases")
    for key in table.titles.keys() - {*FILES[task], *_IDS}:
        if not any(re.search(r"[/\\]|\.[a-z]{3}", row[key]) for row in table.rows.values()):
            continue  # it holds no paths, so it is the user's own
        for meant in difflib.get_close_matches(
            key, [name for name in FILES[task] if name not in table.titles], 1, 0.85
        ):
            raise InputError(f"{path}: unknown column '{table.titles[key]}': did you mean '{meant}'?")
    cases: list[ListedCase] = []
    lines: dict[str, int] = {}
    for (line, row), name in zip(table.rows.items(), _ids(table, task), strict=True):
        files = {column: _resolved(row[column], table.path) for column in FILES[task] if row.get(column)}
        if atlases is not None:
            files.setdefault("atlases", str(Path(atlases).expanduser().absolute()))
        case = ListedCase(name, task, files)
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


def check_complete(case: ListedCase) -> None:
    """An empty cell fails its own case only."""
    for column in (column for column in _NEEDED[case.task] if column not in case.files):
        raise InputError(f"the {column} cell is empty")


def _ids(table: Table, task: str) -> list[str]:
    """From an id column; or else from the files' names if those differ, or the cases' order if they do not."""
    for column in (column for column in _IDS if column in table.titles):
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
    typed = cell.replace("\\", "/")
    spellings = dict.fromkeys([typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD"))])
    paths = [table.parent.resolve() / os.path.expanduser(each) for each in spellings]  # noqa: PTH111 (a name may start with ~)
    return str(next((path for path in paths if os.path.exists(path)), paths[0]))  # noqa: PTH110 (it may be too long)
