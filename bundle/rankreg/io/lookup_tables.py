"""The names of labels, from a table as a spreadsheet, FreeSurfer, 3D Slicer or ITK-SNAP saves it."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rankreg.errors import InputError
from rankreg.io.paths import FilePath
from rankreg.io.tables import key_of, read_table, read_text

# The titles that a column may have, likeliest first. 'label' can mean either; beside another, it means what is left.
_ID_TITLES = ("index", "id", "idx", "label_id", "label_value", "labelvalue", "value", "number", "label")
_NAME_TITLES = ("name", "label_name", "labelname", "structure", "region", "description", "label")
_LAYOUTS = [pair for pair in itertools.product(_ID_TITLES, _NAME_TITLES) if pair[0] != pair[1]]
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0*)?", re.ASCII)  # a spreadsheet may show 17 as 17.0
_ITK_SNAP = re.compile(r'(\d+)(?:\s+[\d.]+){6}\s+"(.*)"')  # id, colour, opacity, two switches, and "name"
_FREESURFER = re.compile(r"(\d+)\s+(\S.*?)(?:\s+\d+){4}(?:\s*#.*)?")  # id, name, colour and opacity
_TWO_COLUMNS = re.compile(r'"?(\d+)"?\s*?([,;\t ])\s*(.+)')


class _Entry(NamedTuple):
    line: int
    label: int
    name: str


def read_label_names(path: FilePath, labels: Collection[int]) -> dict[int, str]:
    """The names that a table gives to any of `labels`."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line.strip(",;") and not line.startswith("#")]
    if not lines:
        raise InputError(f"{path}: holds no labels")
    has_header = not lines[0][1].lstrip('"')[:1].isdigit()
    entries = _under_header(path, lines) if has_header else (_entry(path, *line) for line in lines)
    names: dict[int, str] = {}
    for line, label, name in entries:
        if label in labels and name and names.setdefault(label, name) != name:
            raise InputError(f"{path}, line {line}: label {label} is '{name}' here and '{names[label]}' above")
    return names


def _under_header(path: FilePath, lines: list[tuple[int, str]]) -> Iterator[_Entry]:
    titles = {key_of(title) for _, line in lines for title in re.split(r"[,;\t|]", line)}
    if not any(titles.issuperset(layout) for layout in _LAYOUTS):
        raise InputError(f"{path}: no header row names a column of ids and one of names, such as 'label,name'")
    table = read_table(path, _LAYOUTS)
    id_column, name_column = next(layout for layout in _LAYOUTS if table.titles.keys() >= set(layout))
    if "label" in table.titles and all(_WHOLE_NUMBER.fullmatch(row["label"]) for row in table.rows.values()):
        id_column = "label"  # an index beside it only counts the rows
    for line, row in table.rows.items():
        number = _WHOLE_NUMBER.fullmatch(row[id_column])
        if number is None:
            title = table.titles[id_column]
            raise InputError(f"{path}, line {line}: {title} must be a whole number, not '{row[id_column]}'")
        yield _Entry(line, int(number[1]), " ".join(row[name_column].split()))


def _entry(path: FilePath, line: int, text: str) -> _Entry:
    if match := _ITK_SNAP.fullmatch(text) or _FREESURFER.fullmatch(text):
        return _Entry(line, int(match[1]), match[2].strip())
    match = _TWO_COLUMNS.fullmatch(text)
    if match is None:
        raise InputError(f"{path}, line {line}: '{text}' is not a label's id followed by its name")
    label, delimiter, rest = match.groups()
    cells = [rest] if delimiter == " " else next(csv.reader([rest], delimiter=delimiter))
    if any(cells[1:]):
        raise InputError(f"{path}, line {line}: with more than two columns, add a header that names 'label' and 'name'")
    return _Entry(line, int(label), cells[0].strip())
