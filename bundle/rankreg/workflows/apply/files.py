"""`rankreg apply`: from files to a file, or to a folder of DICOM slices."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rankreg.errors import InputError, refuse_unused, unknown
from rankreg.geometry.image import Image, LabelMap
from rankreg.geometry.stack import Stack
from rankreg.io.files import check_image_suffix, dicom_files, names_dicom
from rankreg.io.manifest import read_manifest
from rankreg.io.output import held, staged_file, staged_output
from rankreg.io.paths import MATRIX_SUFFIXES, FilePath, has_suffix
from rankreg.workflows.apply.run import apply, compose, is_structure_set
from rankreg.workflows.apply.spaces import files_of
from rankreg.workflows.exchange import write_dicom_registration

_DICOM_KINDS = ("seg", "rtstruct", "series")


def apply_to_file(
    transform: FilePath,
    source: FilePath,
    out: FilePath,
    *,
    overwrite: bool = False,
    dicom: str | None = None,
    **options: Any,
) -> None:
    """`dicom` makes a label map an "rtstruct" in place of a "seg", or an image a "series" in the folder `out`."""
    reference = options.get("reference")
    inputs = [source, *files_of([transform, *options.get("then", ())], reference, options.get("scan"))]
    if dicom not in (None, *_DICOM_KINDS):
        raise unknown("DICOM kind", dicom, _DICOM_KINDS)
    is_dicom = has_suffix(out, (".dcm",))
    if dicom in ("seg", "rtstruct") and not is_dicom:
        raise InputError(f"{out}: --dicom {dicom} writes a file whose name ends in .dcm")
    if is_dicom or dicom:
        _check_dicom_reference(reference)
    if dicom == "series":
        _apply_to_series(transform, source, out, overwrite, inputs, options)
        return
    if not is_dicom:
        check_image_suffix(out)
    if dicom == "seg" and is_structure_set(source):
        raise InputError(f"{source}: contours are written to DICOM as a structure set; leave out --dicom seg")
    if has_suffix(out, (".seg.nrrd",)) or dicom or (is_dicom and not names_dicom(source)):
        options["labels"] = True
    with staged_file(out, overwrite, inputs) as file:
        _save(apply(transform, source, **options), file, source, reference, dicom)


def compose_to_file(
    transform: FilePath,
    out: FilePath,
    *,
    overwrite: bool = False,
    inverse: bool = False,
    reference: FilePath | None = None,
    then: Sequence[FilePath] = (),
    scan: FilePath | None = None,
    **for_an_input: Any,
) -> None:
    """Save a chain as one field, matrix, composite `.h5`, or DICOM registration from --scan to --reference."""
    refuse_unused("--compose writes a transform", **for_an_input)
    is_dicom = has_suffix(out, (".dcm",))
    if is_dicom and not (names_dicom(reference) and names_dicom(scan)):
        raise InputError(f"{out}: a DICOM registration needs both series: --reference, the fixed one, and --scan")
    with staged_file(out, overwrite, files_of([transform, *then], reference, scan)) as file:
        whole = compose(transform, *then, inverse=inverse, reference=reference, scan=scan)
        if is_dicom:
            write_dicom_registration(file, whole, str(reference), str(scan))
        elif whole.fixed.voxels == 1 and not has_suffix(out, (*MATRIX_SUFFIXES, ".h5")):
            raise InputError(f"{out}: a linear transform needs --reference to become a field; or write a .tfm")
        else:
            whole.save(file)


def _check_dicom_reference(reference: Any) -> None:
    if reference is None:
        raise InputError("DICOM output needs --reference: the DICOM series that it should refer to")
    dicom_files(reference)


def _save(result: Any, file: Path, source: FilePath, reference: Any, dicom: str | None) -> None:
    if isinstance(result, LabelMap) and dicom == "rtstruct":
        from rankreg.geometry.structures import Structures

        result = Structures.of_labels(result)
    if isinstance(result, Image) and has_suffix(file, (".dcm",)):
        from rankreg.io.dicom.derived import write_dose

        write_dose(file, result.grid.volume(result.array[None]), reference, source)
    elif isinstance(result, Image | Stack):
        result.save(file)
    else:
        result.save(file, reference)
        if not isinstance(result, LabelMap) and not has_suffix(file, (".dcm", ".seg.nrrd")):
            legend = ", ".join(f"{label} {name}" for label, name in enumerate(result.names, 1))
            logging.getLogger("rankreg").warning(f"This format holds no names; the labels are {legend}")


def _apply_to_series(
    transform: FilePath, source: FilePath, out: FilePath, overwrite: bool, inputs: list[Any], options: dict[str, Any]
) -> None:
    from rankreg.io.dicom.derived import check_derivable, write_series

    check_derivable(source)
    if options.get("labels") or options.get("dtype"):
        raise InputError("a DICOM series holds a scan in 16 bits, so --labels and --dtype would have no effect")
    with held(out) as folder:
        earlier = [name for name in read_manifest(folder) if name.endswith(".dcm") and name[:-4].isdigit()]
        with staged_output(folder, [*sorted(earlier), "0001.dcm"], overwrite, inputs) as scratch:
            result: Any = apply(transform, source, **options)
            write_series(scratch, result.grid.volume(result.array[None]), options["reference"], source)
