"""Becomes `sitecustomize` under Wine, and hides where that differs from Windows."""

import _winapi
import asyncio
import time

# Wine 8 aborts on this call, which shutil makes only if it is there.
vars(_winapi).pop("CopyFile2")

# dask.distributed waits for the clock to stand still, as that of Windows does between its ticks.
_exact = time.time
time.time = lambda: int(_exact() * 64) / 64

# With Wine's completion ports an event loop can sleep through a call from another thread.
asyncio.set_event_loop_policy(vars(asyncio)["WindowsSelectorEventLoopPolicy"]())
