"""The `lowlight` command. It imports torch only once the arguments have been parsed."""

import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from lowlight_ext.cli.arguments import parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    # An exception, unlike the default action, removes what is half written.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        from lowlight_ext.cli import commands

        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = _show_warning
            getattr(commands, options.pop("command"))(**options)
    except (OSError, TypeError, ValueError, FloatingPointError, MemoryError) as error:
        print(f"lowlight: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lowlight: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"lowlight: note: {message}", file=sys.stderr)
