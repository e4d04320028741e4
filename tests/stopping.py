"""Runs the command in a process of its own, which gets a real signal part of the way through."""

import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from lowlight_ext.cli import main

_ON_FILES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree"}


def stopped(arguments, folder, number, moment):
    """Send the signal as a file in `folder` is touched for the `moment`th time.

    Return the exit status, and whether the run lasted long enough to get the signal.
    """
    context = multiprocessing.get_context("forkserver")  # So that torch is imported only once.
    context.set_forkserver_preload(["pytest", "lowlight_ext.runs.api", "tifffile", "imagecodecs"])
    mark = Path(folder).with_name("signalled")
    mark.unlink(missing_ok=True)
    process = context.Process(target=_run, args=(arguments, str(folder), number, moment, mark))
    process.start()
    process.join()
    return process.exitcode, mark.exists()


def _run(arguments, folder, number, moment, mark):
    touches = itertools.count()

    def watch(event, details):
        if event in _ON_FILES and str(details[0]).startswith(folder) and next(touches) == moment:
            mark.touch()
            os.kill(os.getpid(), number)

    if number == signal.SIGXFSZ:  # The system then kills it in the middle of its first image.
        import resource

        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.stdout = sys.stderr = sys.__stdout__
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        signal.signal(number, signal.SIG_DFL)
    else:
        sys.addaudithook(watch)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    sys.exit(main(arguments))
