"""What the two libraries are made of, and how. BUILD loads this file, and setup.py runs it."""

# _engine.so, which knows no TensorFlow.
CODEC_SOURCES = ["custom_ops/codec/*.cc"]
GEOMETRY_SOURCES = ["custom_ops/geometry/*.cc"]
ENGINE_SOURCES = [
    "custom_ops/augment/*.cc",
    "custom_ops/base/*.cc",
    "custom_ops/cuda/*.cc",
    "custom_ops/engine/*.cc",
    "custom_ops/io/*.cc",
    "custom_ops/order/*.cc",
    "custom_ops/source/*.cc",
]
TEST_ONLY_SOURCES = ["custom_ops/codec/dct_reference.cc", "custom_ops/codec/reference.cc"]
ENGINE_LINK_FLAGS = ["-pthread", "-Wl,-soname,_engine.so", "-ljpeg", "-lpng", "-lz", "-ldl"]

# _ops.so, its binding to TensorFlow. The engine and the stubs follow these flags.
OP_SOURCES = ["custom_ops/ops/*.cc"]
OP_LINK_FLAGS = ["-pthread", "-Wl,-soname,_ops.so", "-ldl", "-Wl,--no-as-needed"]

# Empty libraries. Linking the real ones would add a symbol version that older TensorFlows lack.
STUBS = ["libtensorflow_framework.so.2", "libtensorflow_cc.so.2"]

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
