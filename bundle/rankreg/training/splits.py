"""Which scans are held out for validation. One subject's scans stay on one side."""

import re
from collections.abc import Sequence
from pathlib import Path

from rankreg.errors import InputError
from rankreg.io.folders import case_name
from rankreg.io.tables import read_table

_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.15, 2, 20
_FEWEST_TO_SPLIT = 6
_BIDS_SUBJECT = re.compile(r"(?:^|_)(sub-[a-zA-Z0-9]+)")


def subjects_of(names: Sequence[str], table: Path | None) -> dict[str, str]:
    """Each scan's subject: from a table with `scan` and `subject` columns, a BIDS name, or else the scan's own name."""
    if table is None:
        return {name: found[1] if (found := _BIDS_SUBJECT.search(name)) else name for name in names}
    listed: dict[str, str] = {}
    for line, row in read_table(table, [("scan", "subject")]).rows.items():
        name = row["scan"] if row["scan"] in names else case_name(row["scan"])
        if listed.setdefault(name, row["subject"]) != row["subject"]:
            raise InputError(f"{table}, line {line}: {name} is listed under two subjects")
    if missing := [name for name in names if not listed.get(name)]:
        raise InputError(f"{table}: gives no subject for {len(missing)} of the scans, such as {missing[0]}")
    return {name: listed[name] for name in names}


def held_out(subjects: dict[str, str]) -> list[str]:
    """The scans of the last subjects; none if too few would be left. Neighbours by name are often one person's."""
    order = list(dict.fromkeys(subjects.values()))
    wanted = min(max(round(_HELD_OUT_SHARE * len(subjects)), _FEWEST_HELD_OUT), _MOST_HELD_OUT)
    for count in range(_FEWEST_HELD_OUT, len(order) - 1):
        names = [name for name, subject in subjects.items() if subject in order[-count:]]
        if len(names) >= wanted:
            return names if len(subjects) >= _FEWEST_TO_SPLIT else []
    return []
