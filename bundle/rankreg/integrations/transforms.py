"""Dictionary transforms for any MONAI `Compose`. They take and give channel-first `MetaTensor`s."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import convert_to_dst_type, ensure_tuple

from rankreg.geometry.image import Image, LabelMap
from rankreg.preprocessing.normalisation import normalised
from rankreg.training.transforms import Noise
from rankreg.workflows.register.run import register


class Registerd(MapTransform):
    """Register `moving_key` to `fixed_key`, and bring it, `keys` and `label_keys` onto the fixed image's grid.

    The first channels are registered, and all channels are warped.

    Args:
        keys, label_keys: further images and label maps in the moving image's space.
        transform_key: where to keep the `rankreg.Transform`, if anywhere. MONAI cannot collate one.
        options: those of `rankreg.register`, such as `model` or `transform`.
    """

    def __init__(
        self,
        fixed_key: Hashable,
        moving_key: Hashable,
        keys: KeysCollection = (),
        label_keys: KeysCollection = (),
        transform_key: Hashable | None = None,
        allow_missing_keys: bool = False,
        **options: Any,
    ) -> None:
        self.label_keys = ensure_tuple(label_keys)
        super().__init__(tuple(dict.fromkeys([moving_key, *ensure_tuple(keys), *self.label_keys])), allow_missing_keys)
        self.fixed_key, self.moving_key, self.transform_key, self.options = (
            fixed_key,
            moving_key,
            transform_key,
            options,
        )

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        fixed, result = data[self.fixed_key], dict(data)
        found = register(_channels(fixed)[0], _channels(data[self.moving_key])[0], **self.options)
        for key in self.key_iterator(result):
            if key in self.label_keys:
                planes = [
                    found.warp(LabelMap.read(part, str(key))).array.astype(np.int64) for part in _channels(data[key])
                ]
            else:
                planes = [found.warp(Image.read(part, str(key))).values.numpy() for part in _channels(data[key])]
            values = torch.from_numpy(np.stack([plane.T for plane in planes])).reshape(-1, *fixed.shape[1:])
            dtype = data[key].dtype if key in self.label_keys else torch.float32
            meta = data[key].meta | {name: fixed.meta[name] for name in _PLACEMENT if name in fixed.meta}
            result[key] = MetaTensor(values.to(data[key].device, dtype), meta=meta)
        return result if self.transform_key is None else result | {self.transform_key: found.transform}


_PLACEMENT = ("affine", "original_affine", "spatial_shape", "space")


def _channels(tensor: Any) -> list[torch.Tensor]:
    if not isinstance(tensor, MetaTensor):
        raise TypeError(f"registration needs a MetaTensor, which has a place in the world, not {type(tensor).__name__}")
    return [tensor[index : index + 1] for index in range(len(tensor))]


class RandScanNoised(RandomizableTransform, MapTransform):
    """The noise of Regnet-LRR: scale the 0.5–99.5 percentiles to [0, 1], then add noise of exactly `sigma`.

    Unlike MONAI's noise transforms, it always acts, and each key gets noise of its own.
    """

    def __init__(
        self, keys: KeysCollection, noise: str = "rician", sigma: float = 0.1, allow_missing_keys: bool = False
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        RandomizableTransform.__init__(self, 1.0)
        self.noise = Noise(noise, sigma)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            generator = torch.Generator().manual_seed(int(self.R.randint(2**31)))
            values = torch.stack(
                [normalised(part) for part in torch.as_tensor(data[key]).as_subclass(torch.Tensor).float().cpu()]
            )
            result[key] = convert_to_dst_type(self.noise(values, generator), data[key], torch.float32)[0]
        return result
