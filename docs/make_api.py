"""Writes docs/api.md from the docstrings. Usage: python docs/make_api.py"""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

import rankreg

HEADING = """# Python API

Each function is `rankreg.NAME`, and raises `InputError`, a `ValueError`, for input that it cannot use.
`python docs/make_api.py` makes this page from the docstrings.
"""
# What users may rely on. The classes' other members serve the package itself.
MEMBERS = {
    "Registration": "transform warped warp linear log_jacobian halfway correlation measurements plan findings doubts "
    "summary save",
    "Group": "template transforms between doubts summary save",
    "CorrectedSeries": "corrected transforms motion labels volumes doubts summary save",
    "Segmentation": "labels uncertainty probability volumes confidence doubts summary save",
    "Evaluation": "scores landmarks jacobian summary save",
    "Transform": "__call__ warp inverse then save",
    "Image": "values grid array read save",
    "LabelMap": "ids names grid array read save",
    "Stack": "frames timing array read_series save",
    "Structures": "grid names mask save",
    "Points": "ras_mm labels read save",
    "Plan": "transform stages read",
}


def signature(name, function):
    """Without the types, of which most would be `Any`."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature([each for each in parameters if each.name != 'self'])}"


def table(titles, rows):
    lines = [f"| `{name}` | {' '.join(meaning.split())} |" for name, meaning in rows]
    return "\n".join([f"| {titles} |", "|---|---|", *lines])


def result_of(function):
    result = inspect.signature(function).return_annotation
    return result if dataclasses.is_dataclass(result) else None


def function_section(name, function):
    text, *parts = re.split(r"^(Args|Raises|Example):\n", inspect.getdoc(function), flags=re.MULTILINE)
    call = textwrap.fill(signature(name, function), 110, subsequent_indent="    ")
    paragraphs = [f"## {name}", f"```text\n{call}\n```", text.strip()]
    if result := result_of(function):
        paragraphs[-1] += f"\nIt returns [`{result.__name__}`](#{result.__name__.lower()})."
    if "Args" in parts:
        entries = re.split(r"\n(?=\S)", textwrap.dedent(parts[parts.index("Args") + 1]).strip())
        paragraphs.append(table("argument | meaning", [entry.split(": ", 1) for entry in entries]))
    return paragraphs


def class_section(kind):
    paragraphs, fields, rows = [f"## {kind.__name__}"], [], []
    if not kind.__doc__.startswith(f"{kind.__name__}("):  # the stand-in that a dataclass makes for itself
        paragraphs.append(inspect.getdoc(kind))
    for name in MEMBERS[kind.__name__].split():
        if name in kind.__dataclass_fields__:
            fields.append(f"`{name}`")
            continue
        member, title = getattr(kind, name), kind.__name__.lower() if name == "__call__" else name
        if not member.__doc__:
            raise ValueError(f"{kind.__name__}.{name} needs a docstring")
        rows.append((signature(title, member) if callable(member) else title, member.__doc__))
    if fields:
        paragraphs.append(f"It holds {', '.join(fields)}.")
    return [*paragraphs, table("member | meaning", rows)]


def page():
    public = {name: getattr(rankreg, name) for name in sorted(rankreg.__all__)}
    functions = {name: each for name, each in public.items() if inspect.isfunction(each)}
    classes = {
        each for each in (*map(result_of, functions.values()), *public.values()) if dataclasses.is_dataclass(each)
    }
    sections = [function_section(name, function) for name, function in functions.items()]
    sections += [class_section(kind) for kind in sorted(classes, key=lambda kind: kind.__name__)]
    return "\n\n".join([HEADING.strip(), *(paragraph for section in sections for paragraph in section)]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
