"""Which model "auto" means: for one image, or for a set, which can tell what one cannot."""

from collections.abc import Iterator, Sequence

from lowlight_ext.image.axes import Layout, Source
from lowlight_ext.image.cells import Cell
from lowlight_ext.methods import automatic, stains
from lowlight_ext.pipeline import sampling


def choose_model(image: Source, layout: Layout) -> str:
    return automatic(is_photo=layout.colour and not stains.shows_stains(_cells(image, layout)))


def evidence_in(image: Source, layout: Layout, *, from_camera: bool = False) -> float:
    """Return how much an RGB image speaks for stains, or if negative for a photo.

    A grey one speaks only by coming `from_camera`.
    """
    if not layout.colour:
        return -float(from_camera)
    return stains.evidence_of(list(_cells(image, layout)), from_camera=from_camera)


def model_for(evidence: Sequence[float], *, colour: bool, company: float = 0.0) -> str:
    """Choose for images of one kind. `company` sums the evidence of the others in their run."""
    is_photo = not stains.are_stains(evidence, company) if colour else sum(evidence) < 0
    return automatic(is_photo=is_photo)


def is_grey(image: Source, layout: Layout) -> bool:
    """Return whether an RGB image holds one channel three times."""
    return not any((cell.pixels != cell.pixels[0]).any() for cell in _cells(image, layout))


def _cells(image: Source, layout: Layout) -> Iterator[Cell]:
    return sampling.sample(image, layout, 1, most=12)
