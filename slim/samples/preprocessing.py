"""The user's word on how images, text and tables become a model's input."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slim.errors import InputError


class PixelScale(NamedTuple):
    """input = (pixel - mean) / std, for pixels in 0..255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False
    crop: float | None = None


PRESETS = {
    "imagenet": PixelScale((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), crop=0.875),
    "inception": PixelScale((127.5,), (127.5,), crop=0.875),
    "caffe": PixelScale((103.939, 116.779, 123.68), (1.0,), bgr=True, crop=0.875),
    "signed": PixelScale((127.5,), (127.5,)),
    "unit": PixelScale((0.0,), (255.0,)),
    "raw": PixelScale((0.0,), (1.0,)),
}


@dataclass(frozen=True)
class Preprocessing:
    preset: str | None = None
    mean: tuple[float, ...] = ()
    """One value, or one per channel in the model's order. For pixels in 0..1, unless a value of `mean`
    or `std` is above 1: then for pixels in 0..255."""
    std: tuple[float, ...] = ()
    bgr: bool = False
    crop: float | None = None
    """The part of an image's centre that is kept. None stretches the whole image to the model's size."""
    tokenizer: Path | str | None = None
    columns: tuple[str, ...] = ()
    label_column: str | None = None
    label_offset: int = 0

    def __post_init__(self) -> None:
        if self.preset is not None and self.preset not in PRESETS:
            raise InputError(f"there is no preset {self.preset!r}; choose one of {', '.join(PRESETS)}")
        if self.preset and (self.mean or self.std):
            raise InputError("--preset already sets the mean and std; give either it or --mean and --std")
        if not all(map(math.isfinite, (*self.mean, *self.std))) or min(self.std, default=1) <= 0:
            raise InputError("--mean and --std must be finite, and --std above 0")
        if self.crop is not None and not 0 < self.crop <= 1:
            raise InputError(f"--crop {self.crop} is not a part of the image; give one such as 0.875")

    @property
    def pixel_scale(self) -> PixelScale | None:
        """None if the user did not say how pixels are scaled."""
        if self.preset:
            preset = PRESETS[self.preset]
            return preset._replace(bgr=preset.bgr or self.bgr, crop=self.crop or preset.crop)
        if not (self.mean or self.std):
            return None
        unit = 1 if max((*self.mean, *self.std)) > 1 else 255
        mean, std = (tuple(unit * n for n in values) for values in (self.mean or (0,), self.std or (1,)))
        return PixelScale(mean, std, self.bgr, self.crop)
