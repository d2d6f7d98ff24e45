"""Runs a page's Python in a fork of one interpreter, so that torch is imported only once."""

import multiprocessing
import os
import runpy
import sys
from pathlib import Path

SLOW_IMPORTS = ["torch", "torch._dynamo", "transformers.modeling_utils"]


def become(script, environment):
    multiprocessing.set_start_method(None, force=True)
    os.environ.clear()
    os.environ.update(environment)
    for stream, suffix in ((sys.stdout, ".out"), (sys.stderr, ".err")):
        with script.with_suffix(suffix).open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    runpy.run_path(str(script), run_name="__main__")


def run_forked(script):
    """Returns what it printed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(SLOW_IMPORTS)
    script = Path(script).resolve()
    process = context.Process(target=become, args=(script, dict(os.environ)))
    process.start()
    try:
        process.join()
    finally:
        process.kill()
    output, errors = (script.with_suffix(it).read_text() for it in (".out", ".err"))
    assert process.exitcode == 0, f"{script.name}\n{output[-2000:]}{errors}"
    return output
