"""Runs a script in a process of its own, forked from one that has imported TensorFlow already.

That saves seconds a process. What an import reads, such as KERAS_BACKEND, needs `support.run`.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tensorflow", "keras"])
_PATIENCE = 180


def _main(arguments, environment, folder):
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "errors")):
        os.dup2(os.open(folder / name, os.O_WRONLY), stream.fileno())
    os.environ.update(CUDA_VISIBLE_DEVICES="", **environment)
    sys.argv = arguments
    sys.path.insert(0, str(Path(arguments[0]).parent))
    runpy.run_path(arguments[0], run_name="__main__")


class Script:
    """Starts at once, and is killed at the end of a `with` block."""

    def __init__(self, *arguments, **environment):
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        self._out, self._errors = folder / "out", folder / "errors"
        self._out.touch()
        self._errors.touch()
        given = (list(map(str, arguments)), environment, folder)
        self._process = _FORKS.Process(target=_main, args=given)
        self._process.start()

    def first_line(self):
        for _ in range(10 * _PATIENCE):
            self._process.join(0.1)
            if "\n" in self._out.read_text() or not self._process.is_alive():
                break
        assert "\n" in self._out.read_text(), self._errors.read_text()
        return self._out.read_text().partition("\n")[0]

    def finish(self, status=0):
        """Waits for the end, and returns the output."""
        self._process.join(_PATIENCE)
        assert self._process.exitcode == status, self._out.read_text() + self._errors.read_text()
        return self._out.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._scratch.cleanup()


def run_script(*arguments, status=0, **environment):
    with Script(*arguments, **environment) as script:
        return script.finish(status)
