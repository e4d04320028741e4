"""The plan of a run: each input with its groups, its output, and what became of it."""

import contextlib
import enum
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import Document
from lowlight_ext.formats.text import printable
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import fingerprints
from lowlight_ext.runs.failures import RunError, naming
from lowlight_ext.runs.groups import ImageGroup, Traits
from lowlight_ext.workers import IN_TURN, Workers


@dataclass
class Entry:
    """What opening an input has shown. It can be sent to another process."""

    path: Path
    name: Path = Path()
    """Its place in the folder that it was found in."""
    suffix: str = ""
    """That of its result, unless the user names another."""
    files: tuple[Path, ...] = ()
    """All that its pixels lie in."""
    traits: tuple[Traits, ...] = ()
    """Of each series."""
    nbytes: int = 0
    """Of its pixels or of its result's, whichever is more."""
    digest: str = ""
    """Of its files, once they have been read for that."""
    loaded: Document | None = None
    """It stays in memory if opening it again would take a good part of the time."""
    is_video: bool = False
    """It is streamed, frame after frame, however short it is."""

    def fingerprint(self, workers: Workers = IN_TURN) -> str:
        self.digest = self.digest or fingerprints.of_files(self.files, workers)
        return self.digest

    def opened(self) -> AbstractContextManager[Document]:
        return contextlib.nullcontext(self.loaded) if self.loaded else dispatch.opened(self.path)


class Status(enum.Enum):
    PENDING = enum.auto()
    WRITTEN = enum.auto()
    KEPT = enum.auto()
    """Another run has finished it."""
    FAILED = enum.auto()


@dataclass(eq=False)
class Item:
    entry: Entry
    output: Path = Path()
    groups: dict[int, ImageGroup["Member"]] = field(default_factory=dict, repr=False)
    """That of each series, which has its model and any shared recipe."""
    status: Status = Status.PENDING
    error: Exception | None = None
    applied: list[Recipe] = field(default_factory=list)
    """The recipe of each series that was written."""

    @property
    def is_pending(self) -> bool:
        return self.status is Status.PENDING

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Whatever goes wrong meanwhile is this input's failure, and spares the others."""
        try:
            with naming(self.entry.path):
                yield
        except RunError:
            raise
        except (OSError, ValueError) as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.status, self.error = Status.FAILED, error
        # Its frames would hold the file's pixels to the end. Clearing them would close generators.
        cause: BaseException | None = error
        while cause is not None:
            cause.__traceback__ = None
            cause = cause.__cause__ or cause.__context__


class Member(NamedTuple):
    item: Item
    series: int

    @property
    def traits(self) -> Traits:
        return self.item.entry.traits[self.series]


Files = dict[Item, list[int]]
"""Each with the numbers of some of its series."""


def files_of(members: Iterable[Member]) -> Files:
    """Those that have failed are left out."""
    files: Files = defaultdict(list)
    for item, series in members:
        if item.is_pending:
            files[item].append(series)
    return dict(files)


@dataclass
class RunPlan:
    items: list[Item]
    groups: list[ImageGroup[Member]] = field(default_factory=list)
    recipe_files: dict[Path, bool] = field(default_factory=dict)
    """Where the shared recipes are saved, and whether each was there before."""

    def having(self, status: Status) -> list[Item]:
        return [item for item in self.items if item.status is status]

    def images(self) -> dict[Member, Traits]:
        """Return each series of the inputs that are still to be done."""
        return {
            Member(item, series): traits
            for item in self.having(Status.PENDING)
            for series, traits in enumerate(item.entry.traits)
        }

    def raise_failures(self) -> None:
        ordered = sorted(self.items, key=lambda item: item.entry.path)
        errors = [item.error for item in ordered if item.error]
        if len(errors) == len(self.items) == 1:
            raise errors[0]
        if errors:
            only_taken = all(isinstance(error, FileExistsError) for error in errors)
            lines = [f"{len(errors)} of {len(self.items)} files failed:"]
            lines += [printable(str(error)) for error in errors]
            raise (FileExistsError if only_taken else ValueError)("\n".join(lines))
