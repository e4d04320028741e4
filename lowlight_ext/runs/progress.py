"""Shows how much of a phase is done, as a bar or to a function."""

from collections.abc import Callable
from typing import Any

from tqdm.auto import tqdm

Progress = bool | Callable[[float], None] | None


class _Reported(tqdm):  # type: ignore[type-arg]
    """Draws nothing, and tells a function the share that is done."""

    def __init__(self, total: int, report: Callable[[float], None]) -> None:
        super().__init__(total=total, disable=True)
        self._report = report

    def update(self, n: float | None = 1) -> None:
        self.n += n or 0
        self._report(self.n / (self.total or 1))


def progress_bar(progress: Progress, total: int, doing: str) -> Any:
    if callable(progress):
        return _Reported(total, progress)
    disable, layout = (
        None if progress is None else not progress,
        "{l_bar}{bar}| {elapsed}<{remaining}",
    )
    return tqdm(total=total, desc=doing, disable=disable, bar_format=layout, leave=not doing)
