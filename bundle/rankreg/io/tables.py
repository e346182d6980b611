"""CSV tables, read as spreadsheets save them, and written so that a spreadsheet runs nothing in them."""

import csv
import dataclasses
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from rankreg.errors import InputError
from rankreg.io.atomic import replacing
from rankreg.io.files import reading
from rankreg.io.paths import FilePath, path_of

MAX_TEXT_BYTES = 2**25
_DELIMITERS, _MOST_ABOVE_HEADER = ",;\t|", 30
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    titles: dict[str, str]  # each column's key, and its title as it was typed
    rows: dict[int, dict[str, str]]  # by line number
    delimiter: str

    def number(self, line: int, column: str) -> float:
        text = self.rows[line][column]
        plain = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if self.delimiter == "," and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
            raise InputError(f"{self.path}, line {line}: the comma in '{text}' may mark decimals or thousands")
        if not _NUMBER.fullmatch(plain) or abs(float(plain)) > 1e30:
            raise InputError(f"{self.path}, line {line}: {self.titles[column]} must be a number, not '{text}'")
        return float(plain)


def read_text(source: FilePath) -> str:
    with reading(source) as path:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file")
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path}: not a text file; from a spreadsheet, save it as CSV")
    return text


def key_of(title: str) -> str:
    """'Moving Labels' is moving_labels, and 'X (mm)' is x."""
    return re.sub(r"[\W_]+", "_", title.casefold()).strip("_").removesuffix("_mm")


def read_table(source: FilePath, layouts: Sequence[Collection[str]], delimiters: str = _DELIMITERS) -> Table:
    """The table under the first row that holds all the columns of one of `layouts`."""
    path, text = path_of(source), read_text(source)
    for delimiter in delimiters:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
        lines = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)  # noqa: B023
        header = None
        try:
            for line, cells in lines:
                if any(set(map(key_of, cells)).issuperset(layout) for layout in layouts):
                    header = cells
                    return _table(path, header, lines, delimiter)
                if line > _MOST_ABOVE_HEADER:
                    break
        except csv.Error as error:
            if header:
                raise InputError(
                    f"{path}, line {reader.line_num}: a quotation mark is out of place ({error})"
                ) from None
    raise InputError(f"{path}: no header row names the columns {'; or '.join(map(', '.join, layouts))}")


def _table(path: Path, header: list[str], lines: Iterable[tuple[int, list[str]]], delimiter: str) -> Table:
    keys, rows = [key_of(title) for title in header], {}
    if repeated := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"{path}: two columns are named {repeated[0]}")
    width = max(index for index, key in enumerate(keys) if key) + 1
    for line, cells in lines:
        if any(cells[width:]):
            raise InputError(f"{path}, line {line}: more cells than columns; put quotes around text with '{delimiter}'")
        if any(cells) and cells != header:
            rows[line] = {key: cell for key, cell in zip(keys, cells + [""] * len(keys), strict=False) if key}
    if not rows:
        raise InputError(f"{path}: holds no rows under its header")
    if (last := next(iter(rows[max(rows)].values()))).casefold() in ("total", "sum", "mean", "average"):
        raise InputError(f"{path}, line {max(rows)}: '{last}' looks like a spreadsheet's summary; remove or rename it")
    return Table(path, {key: title for key, title in zip(keys, header, strict=True) if key}, rows, delimiter)


def write_table(
    path: FilePath, rows: Sequence[Mapping[str, Any]], columns: Iterable[str] = (), delimiter: str = ","
) -> None:
    """Columns come in the order of `columns` and then as they first appear. None is an empty cell."""
    titles = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8", errors="replace") as file:
        lines: list[list[Any]] = [titles, *([row.get(title) for title in titles] for row in rows)]
        csv.writer(file, delimiter=delimiter).writerows([_inert(cell) for cell in line] for line in lines)


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
