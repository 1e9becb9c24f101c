"""Runs a Python fuzz target under atheris: `run.py TARGET CORPUS [libFuzzer's flags]`."""

import logging
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

sys.path[:1] = (str(Path(__file__).parents[1] / folder) for folder in (".", "helpers"))
with atheris.instrument_imports(include=["liquid_tf"]):
    from fuzz import datasets, files

TARGETS = {
    "manifest": datasets.Manifest,
    "index": datasets.Index,
    "pictures": files.Pictures,
    "containers": files.Containers,
}

if __name__ == "__main__":
    kind, corpus = TARGETS[sys.argv.pop(1)], Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(kind.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("ignore")
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        target = kind(Path(scratch))

        def one_input(data):
            target(data)

        atheris.Setup(sys.argv, one_input)
        atheris.Fuzz()
