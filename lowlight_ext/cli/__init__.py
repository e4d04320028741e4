"""The `lowlight` command. It imports torch only once the arguments have been parsed."""

import contextlib
import gc
import importlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from lowlight_ext.cli.arguments import parser
from lowlight_ext.cli.signals import stoppable
from lowlight_ext.formats.text import printable


@stoppable()
def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has a code page, which lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(parser().parse_args(arguments))
    try:
        if arguments is None:
            _import_torch_for_good()
        from lowlight_ext.cli import commands

        with warnings.catch_warnings(action="default", category=UserWarning), _reporting():
            warnings.showwarning = _show_warning
            getattr(commands, options.pop("command"))(**options)
    except (OSError, TypeError, ValueError, FloatingPointError, MemoryError) as error:
        print(f"lowlight: error: {_in_words(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lowlight: interrupted", file=sys.stderr)
        return 130
    return 0


def _import_torch_for_good() -> None:
    """Searching its objects for garbage, as it loads and at exit, is a quarter of a short run."""
    gc.disable()
    importlib.import_module("torch")
    gc.freeze()
    gc.enable()


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """Print what the library logs, and not what decoders log of flaws that it checks itself."""
    own, root = logging.getLogger("lowlight_ext"), logging.getLogger()
    printer, sink, level = logging.StreamHandler(sys.stdout), logging.NullHandler(), own.level
    own.addHandler(printer)
    own.setLevel(logging.INFO)
    root.addHandler(sink)
    try:
        yield
    finally:
        own.removeHandler(printer)
        own.setLevel(level)
        root.removeHandler(sink)


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    return "\n".join(map(printable, str(error).split("\n"))) or "out of memory"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"lowlight: note: {printable(str(message))}", file=sys.stderr)
