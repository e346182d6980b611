"""Lists of points: CSV tables, and 3D Slicer's markups (.mrk.json and .fcsv)."""

import copy
import csv
import dataclasses
import io
import json
import re
from typing import Any

import numpy as np

from rankreg.errors import InputError, is_number, unknown
from rankreg.io.atomic import write_text
from rankreg.io.paths import FilePath, has_suffix
from rankreg.io.tables import read_table, read_text, write_table

POINT_SUFFIXES = (".csv", ".tsv", ".json", ".fcsv")
_SIGNS = {"RAS": np.array([1, 1, 1]), "LPS": np.array([-1, -1, 1])}
_LAYOUTS = (("x", "y", "z"), ("r", "a", "s"), ("l", "p", "s"), ("x", "y"))
_SCHEMA = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"


@dataclasses.dataclass(frozen=True, eq=False)
class Points:
    """Positions (n, 3) in RAS millimetres. Saved in the format that they came in, they keep all else that it held."""

    ras_mm: np.ndarray
    labels: list[str]
    system: str = "RAS"  # that of the file
    axes: tuple[str, ...] = ("x", "y", "z")  # a table's columns of coordinates
    rows: list[dict[str, str]] | None = None
    markups: dict[str, Any] | None = None
    unplaced: list[str] = dataclasses.field(default_factory=list)  # the labels of points that were left out

    @classmethod
    def read(cls, path: FilePath, coordinates: str | None = None) -> "Points":
        """`coordinates`, "RAS" or "LPS", says what x, y and z columns mean. Other files say so themselves."""
        if coordinates is not None and coordinates.upper() not in _SIGNS:
            raise unknown("coordinate system", coordinates, _SIGNS)
        if has_suffix(path, (".json",)):
            return _read_markups(path)
        if has_suffix(path, (".fcsv",)):
            return _read_fcsv(path)
        return _read_csv(path, coordinates)

    @property
    def states_its_system(self) -> bool:
        """Whether its file said what its coordinates mean."""
        return not self.axes[0].casefold().startswith("x")

    def without(self, labels: list[str]) -> "Points":
        """The positions and labels of the points that have none of these labels."""
        gone = {label.casefold() for label in labels if label}
        kept = [index for index, label in enumerate(self.labels) if label.casefold() not in gone]
        return Points(self.ras_mm[kept], [self.labels[index] for index in kept], self.system, self.axes)

    def save(self, path: FilePath) -> None:
        """Write a table, a `.mrk.json` or a `.fcsv` file."""
        if has_suffix(path, (".json",)):
            write_text(path, json.dumps(self._as_markups(), indent=2))
        elif has_suffix(path, (".fcsv",)):
            write_text(path, self._as_fcsv())
        elif has_suffix(path, (".csv", ".tsv")):
            rows = self.rows or [{"label": label} for label in self.labels]
            placed = (dict(zip(self.axes, point, strict=False)) for point in self._in(self.system))
            write_table(
                path,
                [row | point for row, point in zip(rows, placed, strict=True)],
                (),
                "\t" if has_suffix(path, (".tsv",)) else ",",
            )
        else:
            raise InputError(f"{path}: points are written as .csv, .tsv, .mrk.json or .fcsv")

    def _in(self, system: str) -> list[list[float]]:
        return (self.ras_mm * _SIGNS[system] + 0.0).round(8).tolist()

    def _as_markups(self) -> dict[str, Any]:
        fresh = {"type": "Fiducial", "controlPoints": [{"label": label} for label in self.labels]}
        document = copy.deepcopy(self.markups) or {"@schema": _SCHEMA, "markups": [fresh]}
        positions = iter(self._in("LPS"))
        for markup in document["markups"]:
            markup.update(coordinateSystem="LPS", coordinateUnits="mm")
            markup.pop("measurements", None)  # lengths and angles have changed
            for point in _placed(markup):
                point["position"] = next(positions)
        return document

    def _as_fcsv(self) -> str:
        text = io.StringIO()
        text.write("# Markups fiducial file version = 4.11\n# CoordinateSystem = LPS\n")
        text.write("# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n")
        rows = enumerate(zip(self._in("LPS"), self.labels, strict=True), 1)
        csv.writer(text, lineterminator="\n").writerows(
            [n, *at, 0, 0, 0, 1, 1, 1, 0, label, "", ""] for n, (at, label) in rows
        )
        return text.getvalue()


def _read_csv(path: FilePath, coordinates: str | None) -> Points:
    table = read_table(path, _LAYOUTS)
    axes = next(layout for layout in _LAYOUTS if table.titles.keys() >= set(layout))
    if axes[0] == "x" and "t" in table.titles and not coordinates:
        raise InputError(f"{path}: x, y, z and t are the columns of ANTs, which means LPS; say so with --coordinates")
    system = (coordinates or "RAS").upper() if axes[0] == "x" else "".join(axes).upper()
    label = next((key for key in ("label", "name", "id") if key in table.titles), "")
    placed = {line: row for line, row in table.rows.items() if row.get("defined") != "0"}  # a column of Slicer's
    if not placed:
        raise InputError(f"{path}: holds no placed points")
    unplaced = [row.get(label, "") for line, row in table.rows.items() if line not in placed]
    positions = np.array([[*(table.number(line, axis) for axis in axes), 0][:3] for line in placed])
    rows = [{table.titles[key]: cell for key, cell in row.items()} for row in placed.values()]
    labels = [row.get(label, "") for row in placed.values()]
    titles = tuple(table.titles[axis] for axis in axes)
    return Points(positions * _SIGNS[system], labels, system, titles, rows, unplaced=unplaced)


def _read_fcsv(path: FilePath) -> Points:
    text = read_text(path)
    declared = re.search(r"^#\s*CoordinateSystem\s*=\s*(RAS|LPS|0|1)\b", text, re.MULTILINE)
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline=None)) if any(row) and not row[0].startswith("#")]
        unplaced = ["".join(row[11:12]) for row in rows if _is_unplaced(row)]
        rows = [row for row in rows if not _is_unplaced(row)]
        positions = np.array([[float(row[column]) for column in (1, 2, 3)] for row in rows])
    except (csv.Error, ValueError, IndexError) as error:
        raise InputError(f"{path}: not a Slicer fiducial list, whose rows start with an id, x, y and z") from error
    if not declared or not rows or not (abs(positions) < 1e30).all():
        raise InputError(f"{path}: needs a CoordinateSystem of RAS or LPS, and one or more placed, finite points")
    signs = _SIGNS["RAS" if declared[1] in ("RAS", "0") else "LPS"]
    return Points(positions * signs, ["".join(row[11:12]) for row in rows], "LPS", ("l", "p", "s"), unplaced=unplaced)


def _is_unplaced(row: list[str]) -> bool:
    """Slicer's 15th column is 2 for a placed point. One that was skipped still has coordinates."""
    return len(row) > 14 and row[14].strip() in ("0", "1", "3")


def _read_markups(path: FilePath) -> Points:
    text, positions, labels, unplaced = read_text(path), [], [], []
    try:
        document = json.loads(text)
        for markup in document["markups"]:
            if markup.get("type") in ("ROI", "Plane"):
                raise ValueError(f"a {markup['type']} is more than its points")
            scale = (
                _SIGNS[markup.get("coordinateSystem", "LPS")]
                * {"mm": 1, "um": 1e-3}[markup.get("coordinateUnits", "mm")]
            )
            unplaced += [str(each.get("label", "")) for each in markup.get("controlPoints", []) if not _is_placed(each)]
            for point in _placed(markup):
                if len(point["position"]) != 3 or not all(is_number(x) and abs(x) < 1e30 for x in point["position"]):
                    raise ValueError("a position must be three numbers")
                positions.append(scale * np.array(point["position"], float))
                labels.append(str(point.get("label", "")))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a Slicer markups file of points ({type(error).__name__}: {error})") from error
    if not positions:
        raise InputError(f"{path}: holds no placed points")
    return Points(np.array(positions), labels, "LPS", ("l", "p", "s"), markups=document, unplaced=unplaced)


def _placed(markup: dict[str, Any]) -> list[dict[str, Any]]:
    return [point for point in markup.get("controlPoints", []) if _is_placed(point)]


def _is_placed(point: dict[str, Any]) -> bool:
    return point.get("positionStatus", "defined") == "defined"
