"""What _ops.so is made of, and how. BUILD loads this file, and setup.py runs it as Python."""

CODEC_SOURCES = ["custom_ops/codec/*.cc"]
GEOMETRY_SOURCES = ["custom_ops/geometry/*.cc"]
OP_SOURCES = ["custom_ops/reading/*.cc", "custom_ops/ops/*.cc"]
TEST_ONLY_SOURCES = ["custom_ops/codec/reference.cc"]

COMPILE_FLAGS = [
    "-std=c++17",
    "-O3",
    "-fPIC",
    "-fvisibility=hidden",
    # Contracted arithmetic would round windows differently from one CPU to another.
    "-ffp-contract=off",
    "-Wall",
    "-Wextra",
]

# Within the TensorFlow package.
INCLUDE_FOLDERS = ["include", "include/external/highway"]

# The stubs follow these.
LINK_FLAGS = ["-pthread", "-Wl,-soname,_ops.so", "-Wl,--no-as-needed"]

# Empty libraries. Linking the real ones would add a symbol version that older TensorFlows lack.
STUBS = ["libtensorflow_framework.so.2", "libtensorflow_cc.so.2"]
