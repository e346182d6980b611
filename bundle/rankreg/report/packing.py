"""Volumes, made small enough to go into a page. templates/volumes.js unpacks them."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
from isal import isal_zlib

_QUALITIES = (92, 80, 60, 30)  # of JPEG; the best is taken that stays within the bytes
_MOST_BYTES_A_VOXEL, _FEW_VOXELS = 0.4, 300_000  # few voxels are shown large, so that any loss would show


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """Of grey or RGB bytes. Colour keeps its full resolution, or thin lines would smear."""
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "jpeg", quality=quality, subsampling=0)
    return file.getvalue()


def coded(channels: Sequence[np.ndarray], centre: float, width: float) -> tuple[np.ndarray, dict[str, float]]:
    """Bytes (z, y, x, channel) for values of any range, and the tone curve that gives the values back.

    The curve is t / (1 + |t|), with t = (value - centre) / width. It keeps both the soft tissue and the bone of a CT,
    and both the body and the hot spots of a PET, which no straight line of 256 steps can.
    """
    tones = np.stack(channels, -1)
    tones -= centre
    if not math.isfinite(tones.sum()):
        finite = np.isfinite(tones)
        tones[~finite] = tones.min(where=finite, initial=0)
    divisor = np.abs(tones)
    divisor += width
    tones /= divisor
    low, high = float(tones.min()), float(tones.max())
    tones -= low
    tones *= 255 / (high - low or 1)
    return tones.round(out=tones).astype(np.uint8), {"centre": centre, "width": width, "low": low, "high": high}


def as_mosaic(codes: np.ndarray) -> dict[str, Any]:
    """Bytes (z, y, x, channel) as one JPEG picture, with the slices side by side in rows."""
    depth, height, width, channels = codes.shape
    columns = min(math.ceil(math.sqrt(depth * height / width)), depth)
    slices = np.pad(codes, [(0, -depth % columns), (0, 0), (0, 0), (0, 0)])
    mosaic = slices.reshape(-1, columns, height, width, channels).swapaxes(1, 2).reshape(-1, columns * width, channels)
    for quality in _QUALITIES if codes.size > _FEW_VOXELS else (100,):
        content = jpeg(mosaic[..., 0] if channels == 1 else mosaic, quality)
        if len(content) <= max(_MOST_BYTES_A_VOXEL * codes.size, _FEW_VOXELS):
            break
    return {"shape": codes.shape[:3], "channels": channels, "jpeg": data_uri(content, "jpeg")}


def as_exact(codes: np.ndarray) -> dict[str, Any]:
    """Whole numbers (z, y, x) of one or two bytes, with no loss."""
    content = isal_zlib.compress(codes.astype(f"<u{codes.itemsize}", copy=False).tobytes(), 1)
    return {"shape": codes.shape[:3], "bytes": codes.itemsize, "deflated": base64.b64encode(content).decode()}
