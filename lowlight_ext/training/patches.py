"""Random patches from a bounded pool of decoded images.

What a step draws depends on the seed and the step alone, so a resumed run draws the same.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.training.sources import ExampleSet, Picture

_POOL_IMAGES = 64
POOL_SIDE = 640  # Of larger images the pool holds a part, and another each time round.

Prepare = Callable[[Tensor], Tensor]


def to_tensor(pictures: Sequence[Picture], *, as_rgb: bool = True) -> Tensor:
    """Stack the channels of aligned pictures, from 0 to 1."""
    layers = []
    for picture in pictures:
        layer = torch.from_numpy(picture.pixels.astype(np.float32)).permute(2, 0, 1)
        layer = layer.div_(picture.white).clamp_(0, 1)
        layers.append(layer.expand(3, -1, -1) if as_rgb else layer)
    return torch.cat(layers)


class Patches:
    """Draws from a window that slides over a shuffled `source`.

    `prepare` sees each whole C×H×W example as it enters the pool, and may shrink it or add
    channels. The window moves `slowness` times more slowly for examples that are dear to make.
    """

    def __init__(
        self,
        source: ExampleSet,
        seed: Sequence[int],
        prepare: Prepare | None = None,
        *,
        as_rgb: bool = True,
        slowness: int = 1,
        size: int = _POOL_IMAGES,
    ) -> None:
        self._source, self._seed = source, list(seed)
        self._prepare, self._as_rgb = prepare, as_rgb
        self._order = np.random.default_rng(self._seed).permutation(len(source))
        self._size = min(len(source), size)
        # Larger files take longer to decode, so the window waits longer for each.
        self._steps_per_image = 4 * slowness * math.ceil((source.largest / POOL_SIDE) ** 2)
        self._pool: dict[int, Tensor] = {}

    def example(self, step: int, rng: np.random.Generator) -> Tensor:
        """Return a whole example from the pool, in half precision."""
        still = len(self._source) == self._size and self._source.largest <= POOL_SIDE
        first = 0 if still else step // self._steps_per_image
        window = range(first, first + self._size)
        for position in [position for position in self._pool if position not in window]:
            del self._pool[position]
        position = window[rng.integers(self._size)]
        if position not in self._pool:
            self._pool[position] = self._load(position)
        return self._pool[position]

    def draw(
        self, step: int, rng: np.random.Generator, count: int, side: int, zoom: float = 1
    ) -> Tensor:
        """Return `count` flipped and turned patches. Half are resized, by up to `zoom`."""
        patches = []
        for _ in range(count):
            scale = zoom ** rng.uniform(-1, 1) if zoom != 1 and rng.random() < 0.5 else 1
            patch = random_crop(self.example(step, rng), round(side * scale), rng).float()
            if patch.shape[1] != side:
                patch = F.interpolate(patch[None], (side, side), mode="nearest-exact")[0]
            patch = patch.rot90(int(rng.integers(4)), (1, 2))
            patches.append(patch.flip(2) if rng.random() < 0.5 else patch)
        return torch.stack(patches)

    def _load(self, position: int) -> Tensor:
        pictures = self._source[int(self._order[position % len(self._order)])]
        example = to_tensor(pictures, as_rgb=self._as_rgb)
        if self._prepare:
            with torch.no_grad():
                example = self._prepare(example)
        rng = np.random.default_rng([*self._seed, position])
        top, left = (rng.integers(max(size - POOL_SIDE, 0) + 1) for size in example.shape[1:])
        return example[:, top : top + POOL_SIDE, left : left + POOL_SIDE].half()


def random_crop(example: Tensor, side: int, rng: np.random.Generator) -> Tensor:
    for axis in (1, 2):
        while example.shape[axis] < side:
            # In float32, as a CPU's autocast refuses to join halves.
            example = torch.cat([example.float(), example.float().flip(axis)], dim=axis)
        example = example.narrow(axis, int(rng.integers(example.shape[axis] - side + 1)), side)
    return example
