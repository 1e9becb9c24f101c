"""Prints C for every CUDA function that the installed TensorFlow may look up: PREFIX RESULT.

Each does nothing, and returns RESULT. driver.cc overrides those that matter.
"""

import importlib.util
import mmap
import re
import sys
from pathlib import Path

prefix, result = sys.argv[1:]
package = Path(importlib.util.find_spec("tensorflow").origin).parent
with (package / "libtensorflow_framework.so.2").open("rb") as file:
    library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    names = set(re.findall(rb"\0(%s[A-Z]\w+)(?=\0)" % prefix.encode(), library))
for name in sorted(map(bytes.decode, names)):
    if name.endswith(("ErrorString", "ErrorName", "StatusString", "StatusName")):
        print(f'__attribute__((weak)) const char* {name}() {{ return "a stand-in"; }}')
    else:
        works = name.startswith(("nvmlInit", "nvmlShutdown"))
        print(f"__attribute__((weak)) int {name}() {{ return {0 if works else result}; }}")
