"""The headers of an installed TensorFlow: its C API's, and Highway's."""

load("//:custom_ops/settings.bzl", "INCLUDE_FOLDERS")

_FIND = "import importlib.util as u; print(u.find_spec('tensorflow').submodule_search_locations[0])"

_BUILD = """
cc_library(
    name = "headers",
    hdrs = glob([
        "include/external/highway/hwy/**/*.h",
        "include/tensorflow/c/**/*.h",
        "include/tensorflow/core/common_runtime/next_pluggable_device/c/*.h",
        "include/tensorflow/core/platform/*.h",
        "include/tsl/platform/*.h",
        "include/xla/tsl/c/*.h",
    ]),
    includes = {},
    visibility = ["//visibility:public"],
)
"""

def _tensorflow_headers(context):
    venv = context.workspace_root.get_child(".venv/bin/python")
    python = context.getenv("PYTHON_BIN_PATH") or (venv if venv.exists else "python3")
    found = context.execute([python, "-c", _FIND])
    if found.return_code:
        fail("{} has no TensorFlow. Install the one that pyproject.toml builds with, ".format(python) +
             "or set PYTHON_BIN_PATH to a Python that has it.")
    context.symlink(found.stdout.strip() + "/include", "include")
    context.file("BUILD", _BUILD.format(INCLUDE_FOLDERS))

tensorflow_headers = repository_rule(_tensorflow_headers, local = True)
