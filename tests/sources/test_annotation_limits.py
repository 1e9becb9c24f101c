"""Annotation files past a limit are refused in little time and memory."""

import io
import multiprocessing
import resource
import time
from pathlib import Path

import numpy as np
import pytest
from inputs import complaints, tarred, write, zipped

BOX = "0 .5 .5 .2 .2"
YOLO = {"a.png": 1, "a.txt": BOX}
ALIASES = "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 10}]\n" for i in range(1, 10))
ENTITIES = "".join(f'<!ENTITY a{i} "{f"&a{i - 1};" * 10}">' for i in range(1, 10))


def npy(descr, shape):
    file = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def sample(end, content):
    return {"a.tar": tarred({"k.png": 1, "k.cls": "0", f"k.{end}": content})}


def capped_complaints(path):
    """In a process that may grow by 500 MB, and use 10 seconds of CPU time."""
    receiver, sender = multiprocessing.Pipe(False)

    def run():
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (500 << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
        sender.send(complaints(path)[:1000])

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == 0
    return receiver.recv()


CASES = {
    "aliases": ({**YOLO, "data.yaml": f"names: [x]\na0: &a0 [x]\n{ALIASES}nc: *a9"}, "aliases"),
    "deep YAML": ({**YOLO, "data.yaml": "names: " + "[" * 500 + "]" * 500}, "32 levels"),
    "entities": (
        {
            "a.png": 1,
            "a.xml": f'<!DOCTYPE a [<!ENTITY a0 "x">{ENTITIES}]><annotation>&a9;</annotation>',
        },
        "DOCTYPE",
    ),
    "deep XML": ({"a.png": 1, "a.xml": "<annotation>" + "<a>" * 10**6}, "32 levels"),
    "deep JSON": ({"a.png": 1, "b.json": '{"images": [{"a":' + "[" * 10**6}, "nested too deeply"),
    "deep keys": (sample("json", '{"a":' * 40 + "1" + "}" * 40), "32 levels"),
    "large array": (sample("npy", npy("<f8", (10**6, 10**6))), "k.npy cannot be read"),
    "empty items": (sample("npy", npy("|V0", (10**12,))), "k.npy cannot be read"),
    "zipped labels": ({"a.zip": zipped({**YOLO, "a.txt": BOX + "\n" * 10**6})}, "100 times"),
    "zipped CSV": ({"a.zip": zipped({"a.png": 1, "b.csv": "a,x\n" * 10**6})}, "100 times"),
    "wide CSV": (
        {"a.png": 1, "b.csv": "a,x\n" * 10**4 + "a" + ",x" * 10**4},
        "cells for each byte",
    ),
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("case", CASES)
def test_a_file_that_would_expand_is_refused(tmp_path, case):
    files, message = CASES[case]
    assert message in capped_complaints(write(tmp_path, files))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("a.txt", f"{BOX}\n", 4),
        ("a.xml", "<annotation>", 4),
        ("data.yaml", "names: [x]\n", 4),
        ("b.json", '{"images": []', 4096),
        ("b.csv", "id,label\na,x\n", 4096),
        ("metadata.jsonl", "", 4096),
    ],
)
def test_a_file_that_is_too_large_is_refused(tmp_path, name, start, limit):
    with (write(tmp_path, {"a.png": 1, name: start}) / name).open("ab") as file:
        file.truncate((limit << 20) + 1)  # The hole takes no room.
    assert f"{name} has {(limit << 20) + 1} bytes, past the limit" in capped_complaints(tmp_path)
