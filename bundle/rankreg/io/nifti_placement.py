"""Where a NIfTI header puts its voxels. ITK's rules are kept, so that a saved field lies where ITK finds the image."""

from typing import Any

import numpy as np

from rankreg.io.volume import check_axes, skew_of

SCANNER = 1
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's unit code: metres, microns
_ITK_SKEW, _SHEARED = 1e-4, 1e-3  # ITK drops an sform beyond the first; beyond the second the shear is real
_FORMS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)


def placement(header: Any, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """The affine in RAS millimetres, and notes on what had to be decided."""
    steps = np.array([float(step) or 1.0 for step in header["pixdim"][1:4]])
    spacing, ndim = abs(steps), min(int(header["dim"][0]), 3)
    sform, qform = _sform(header), _qform(header, spacing)
    notes = []
    if sform is not None:
        check_axes(sform[:3, :3], name)
        if _is_sheared(header, sform, qform):
            return _in_mm(sform, header), ()
        lengths = np.linalg.norm(sform[:3, :3], axis=0)
        if not np.allclose(lengths[:ndim], spacing[:ndim], rtol=1e-3):
            notes.append(f"{name}: the sform's voxel size differs from pixdim; pixdim is used, as in ITK")
        sform[:3, :3] *= spacing / lengths
    if sform is None:
        affine = np.diag([-spacing[0], -spacing[1], spacing[2], 1]) if qform is None else qform
    elif qform is None:
        affine = sform
    else:
        prefers_sform = header["sform_code"] == SCANNER and _row_skew(sform) <= _ITK_SKEW
        affine = sform if prefers_sform else qform
        if not np.allclose(sform, qform, atol=1e-2 * spacing.min()):
            used = "sform" if prefers_sform else "qform"
            notes.append(f"{name}: qform and sform disagree; the {used} is used, as in ITK")
    if (steps[:ndim] < 0).any():
        notes.append(f"{name}: pixdim is negative, which mirrors that axis, as in ITK")
        affine[:3, :ndim] *= np.sign(steps[:ndim])
    return _in_mm(affine, header), tuple(notes)


def stated_affine(header: Any) -> np.ndarray | None:
    """The sform, or else the qform: where FSL, NiftyReg and nibabel put the image."""
    sform = _sform(header)
    return _qform(header, abs(header["pixdim"][1:4])) if sform is None else sform


def is_plain(header: Any, affine: np.ndarray) -> bool:
    """Whether the header says no more than `affine` with scanner codes would."""
    forms = _sform(header), _qform(header, np.linalg.norm(affine[:3, :3], axis=0))
    agree = all(form is None or np.allclose(_in_mm(form, header), affine, atol=1e-3) for form in forms)
    return agree and max(header["sform_code"], header["qform_code"]) <= 2


def copy_forms(source: Any, header: Any) -> None:
    """Give `header` both forms of `source`, their codes and their units, so that every viewer overlays the two."""
    for key in _FORMS:
        header[key] = source[key]
    header["pixdim"][:4] = source["pixdim"][:4]
    header["xyzt_units"] = int(source["xyzt_units"]) % 8


def _sform(header: Any) -> np.ndarray | None:
    return header.get_sform() if header["sform_code"] > 0 else None


def _qform(header: Any, spacing: np.ndarray) -> np.ndarray | None:
    if header["qform_code"] <= 0:
        return None
    b, c, d = (float(header[f"quatern_{part}"]) for part in "bcd")
    rest = 1 - b * b - c * c - d * d
    a = np.sqrt(rest) if rest >= 1e-7 else 0.0  # the standard's own limit for a half turn
    cross = np.array([[0, -d, c], [d, 0, -b], [-c, b, 0]])
    rotation = np.eye(3) + 2 * (a * cross + cross @ cross) / (a * a + 1 - rest)
    affine = np.eye(4)
    affine[:3, :3] = rotation * spacing * [1, 1, -1 if header["pixdim"][0] < 0 else 1]
    affine[:3, 3] = [header[f"qoffset_{axis}"] for axis in "xyz"]
    return affine


def _is_sheared(header: Any, sform: np.ndarray, qform: np.ndarray | None) -> bool:
    """Whether the scan itself is sheared. An sform that leads to another space may be, beside a true qform."""
    if skew_of(sform[:3, :3]) <= _SHEARED:
        return False
    return qform is None or header["sform_code"] == SCANNER or np.allclose(sform[:3, 3], qform[:3, 3], atol=1e-2)


def _row_skew(affine: np.ndarray) -> float:
    direction = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return float(abs(direction @ direction.T - np.eye(3)).max())


def _in_mm(affine: np.ndarray, header: Any) -> np.ndarray:
    scale = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    return np.diag([scale, scale, scale, 1]) @ affine
