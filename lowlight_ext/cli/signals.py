"""Makes Ctrl-C and SIGTERM stop the command, wherever they find it."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}
_SECONDS_TO_LEAVE = 0.02  # A repeat that came while the hook still ran would be lost for good.


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Both raise an exception, which removes what is half written.

    Python drops an exception that is raised in a finaliser, and the libraries have many of those,
    so such a signal is repeated.
    """
    report, repeats = sys.unraisablehook, []

    def repeat_or_report(dropped: Any) -> None:
        if (number := _SIGNALS.get(dropped.exc_type)) is None:
            report(dropped)
        else:
            repeats.append(threading.Timer(_SECONDS_TO_LEAVE, _thread.interrupt_main, [number]))
            repeats[-1].start()

    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = repeat_or_report
    try:
        yield
    finally:
        for repeat in repeats:
            repeat.cancel()
        sys.unraisablehook = report
        signal.signal(signal.SIGTERM, previous)
