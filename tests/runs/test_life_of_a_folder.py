"""A folder goes through runs, kills, interrupts, bad files and changes, in any order."""

import contextlib
import io
import itertools
import signal
import sys
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from scenes import cells
from stopping import stopped

from lowlight_ext import read_record, workers
from lowlight_ext.cli import main

if sys.platform == "win32":
    pytest.skip("needs signals and fork", allow_module_level=True)

SHAPE = (256, 264)
LARGE = "a-large.tif"  # It is alone of its kind, and first decoded while others are written.
FIRST = ["a_w1.tif", "b_w1.tif", "c_w1.tif", "a_w2.tif", "b_w2.tif", "photo.png"]
NAMES = st.sampled_from([*FIRST, "d_w1.tif", "c_w2.tif", LARGE])
SOME = st.none() | st.lists(NAMES, min_size=1, max_size=2, unique=True)
FLAGS = st.sampled_from([("--resume",), ("--overwrite",), ("--resume", "--overwrite"), ()])
STATUS = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -signal.SIGKILL}


def pixels_of(path):
    return tifffile.imread(path) if path.suffix == ".tif" else imagecodecs.imread(path)


def shape_of(name):
    return (768, 704) if name == LARGE else SHAPE


def channel_of(name):
    return name.partition("_")[2]


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.root = Path(self.scratch.name, "experiment")
        self.source = self.root / "in"
        self.source.mkdir(parents=True)
        self.seeds = itertools.count()
        self.originals = {}  # What each must hold, in the input and in the output folder.
        self.bad = set()
        self.damaged = {}  # What outputs held once they had been damaged.
        self.plate = set()  # The micrographs that have been through a run.
        self.ranges = {}  # Of each channel.

    def teardown(self):
        self.scratch.cleanup()

    @initialize(inside=st.booleans(), all_good=st.booleans())
    def start(self, inside, all_good):
        self.target = (self.source if inside else self.root) / "out"
        for number, name in enumerate(FIRST):
            self.add_or_change(name, 40 * (number + 1))
        if all_good:
            self.run(None, ())
        else:
            self.run_with_a_file_that_fails_late(())

    @rule(name=NAMES, photons=st.sampled_from([30, 100, 400]))
    def add_or_change(self, name, photons):
        self.write(self.source / name, photons)
        self.bad.discard(name)

    @rule(name=NAMES)
    def remove(self, name):
        if len(self.inputs(None)) > 1 and self.originals.pop(self.source / name, None):
            (self.source / name).unlink()

    @rule(flags=st.sampled_from([("--overwrite",), ("--resume", "--overwrite")]))
    def run_with_a_file_that_fails_late(self, flags):
        self.write(path := self.source / LARGE, 100)
        content = path.read_bytes()
        self.originals[path] = content[:-2000] + bytes(1000) + content[-1000:]
        path.write_bytes(self.originals[path])
        self.bad.add(LARGE)
        self.run(None, flags)

    @rule(name=NAMES)
    def cut_an_input(self, name):
        if (path := self.source / name).exists():
            self.originals[path] = path.read_bytes()[:3000]
            path.write_bytes(self.originals[path])
            self.bad.add(name)

    @rule(name=NAMES, keep=st.sampled_from([3000, 0, None]))
    def damage_or_delete_an_output(self, name, keep):
        if (path := self.target / name) in self.originals or not path.exists():
            return
        if keep is None:
            path.unlink()
        else:
            self.damaged[path] = path.read_bytes()[:keep]
            path.write_bytes(self.damaged[path])

    @rule(name=st.sampled_from(["c_w1.tif", "photo.png"]))
    def put_an_original_among_the_outputs(self, name):
        self.write(self.target / name, 50)

    @rule(some=SOME, flags=FLAGS)
    def run(self, some, flags):
        names, arguments = self.prepare(some, flags)
        taken = {name for name in names if (self.target / name).exists()}
        in_the_way = {name for name in taken if not self.is_result(self.target / name)}
        outdated = {name for name in taken - in_the_way - self.bad if not self.is_current(name)}
        with contextlib.redirect_stderr(said := io.StringIO()):
            status = main(arguments)
        error = said.getvalue().partition("lowlight: error: ")[2]
        assert status == bool(error)
        if "--resume" not in arguments and "--overwrite" not in arguments and taken - self.bad:
            assert "exists: pass --overwrite" in error
            return
        if "--overwrite" not in flags and "these options" in error and "failed" not in error:
            assert in_the_way or set(names) & self.bad
            return
        reported = {name for name in names if name in error}
        if "--overwrite" in flags:
            is_inside = self.target.is_relative_to(self.source)
            excused = {n for n in in_the_way if is_inside or self.target / n in self.originals}
        else:
            excused = in_the_way | outdated
        assert self.bad & set(names) <= reported <= self.bad | excused, error
        for name in set(names) - reported:
            assert self.is_result(self.target / name), name
            assert self.is_current(name), name
            self.plate |= {name} if channel_of(name) else set()

    @rule(flags=FLAGS)
    def run_all(self, flags):
        self.run(None, flags)

    @rule(flags=FLAGS, number=st.sampled_from(list(STATUS)), moment=st.sampled_from(range(5, 75)))
    def stop_a_run(self, flags, number, moment):
        _, arguments = self.prepare(None, flags or ("--resume",))
        status, was_signalled = stopped(arguments, self.root, number, moment)
        assert status in ([STATUS[number]] if was_signalled else [0, 1])

    @rule(flags=FLAGS)
    def kill_a_run_as_it_writes(self, flags):
        _, arguments = self.prepare(None, flags or ("--resume",))
        assert stopped(arguments, self.root, signal.SIGXFSZ, 0)[0] in (-signal.SIGXFSZ, 0, 1)

    @invariant()
    def no_original_has_changed(self):
        assert all(path.read_bytes() == content for path, content in self.originals.items())

    @invariant()
    def outputs_are_whole_and_each_channel_has_one_range(self):
        for path in self.target.glob("[!.]*.[tp]*"):
            if path.suffix != ".lowlight-old" and self.is_result(path):
                assert pixels_of(path).shape[:2] == shape_of(path.name)
                if channel := channel_of(path.name):
                    ranges = read_record(path)["ranges"]
                    assert self.ranges.setdefault(channel, ranges) == ranges, path.name

    def write(self, path, photons):
        rng = np.random.default_rng(seed := next(self.seeds))
        counts = rng.poisson(cells(shape_of(path.name), seed) * photons) + 100
        assert counts.size * 2 > workers._SMALLEST_BYTES  # Or files would not overlap.
        if path.suffix == ".tif":
            tifffile.imwrite(
                path, counts.astype(np.uint16), compression="zlib" * (path.name == LARGE) or None
            )
        else:
            imagecodecs.imwrite(path, np.dstack([counts // n for n in (4, 5, 6)]).astype(np.uint8))
        self.originals[path] = path.read_bytes()

    def inputs(self, some):
        present = sorted(path.name for path in self.source.glob("*.*"))
        return [name for name in some or () if name in present] or present

    def prepare(self, some, flags):
        names = self.inputs(some)
        usable = {n for n in names if n not in self.bad and self.target / n not in self.originals}
        if self.plate and not usable & self.plate and "--resume" not in flags:
            flags = (*flags, "--resume")  # They would count as another plate.
        if flags == ("--overwrite",) and usable >= self.plate:  # That asks for a new analysis.
            self.ranges = {}
        sources = [self.source] if some is None else [self.source / name for name in names]
        return names, [
            "enhance",
            *map(str, sources),
            "-o",
            str(self.target),
            "--no-denoise",
            *flags,
        ]

    def is_result(self, path):
        return path not in self.originals and path.read_bytes() != self.damaged.get(path)

    def is_current(self, name):
        before, after = (np.atleast_3d(pixels_of(f / name)) for f in (self.source, self.target))
        return np.corrcoef(before[::3, ::3, 0].ravel(), after[::3, ::3, 0].ravel())[0, 1] > 0.5


TestFolder = Folder.TestCase
# Shrinking would take hours, and where a signal finds the threads differs from run to run.
TestFolder.settings = settings(max_examples=7, stateful_step_count=20, phases=[Phase.generate])
