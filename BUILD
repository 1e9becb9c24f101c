# `bazel build //:_ops.so` makes the library that setup.py makes. `bazel test //...` tests its parts.

load(
    ":custom_ops/settings.bzl",
    "CODEC_SOURCES",
    "COMPILE_FLAGS",
    "GEOMETRY_SOURCES",
    "LINK_FLAGS",
    "OP_SOURCES",
    "STUBS",
    "TEST_ONLY_SOURCES",
)

cc_library(
    name = "codec",
    srcs = glob(
        CODEC_SOURCES,
        exclude = TEST_ONLY_SOURCES,
    ),
    hdrs = glob(["custom_ops/codec/*.h"]),
    copts = COMPILE_FLAGS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = ["@tensorflow//:headers"],
    alwayslink = True,
)

cc_library(
    name = "geometry",
    srcs = glob(GEOMETRY_SOURCES),
    hdrs = glob(["custom_ops/geometry/*.h"]),
    copts = COMPILE_FLAGS,
    linkstatic = True,
    deps = [
        ":codec",
        "@tensorflow//:headers",
    ],
    alwayslink = True,
)

[
    cc_binary(
        name = stub,
        linkopts = ["-Wl,-soname," + stub],
        linkshared = True,
    )
    for stub in STUBS
]

cc_binary(
    name = "_ops.so",
    srcs = glob(OP_SOURCES + [pattern.replace(".cc", ".h") for pattern in OP_SOURCES]),
    additional_linker_inputs = STUBS,
    copts = COMPILE_FLAGS,
    linkopts = LINK_FLAGS + ["$(execpath {})".format(stub) for stub in STUBS],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":codec",
        ":geometry",
        "@tensorflow//:headers",
    ],
)

# The native tests. They run the very objects of _ops.so, where make's run sanitized ones.

cc_library(
    name = "testing",
    testonly = True,
    srcs = TEST_ONLY_SOURCES,
    hdrs = glob(["tests/native/*.h"]),
    copts = COMPILE_FLAGS,
    linkstatic = True,
    deps = [
        ":codec",
        ":geometry",
    ],
)

cc_test(
    name = "codec_test",
    srcs = ["tests/native/codec_test.cc"],
    copts = COMPILE_FLAGS,
    deps = [":testing"],
)

# The kernels read shared memory through several types, with barriers between.
EMULATION_FLAGS = COMPILE_FLAGS + [
    "-O1",
    "-Wno-unknown-pragmas",
    "-fno-strict-aliasing",
    "-xc++",
]

cc_library(
    name = "cuda_emulation",
    testonly = True,
    hdrs = glob(["tests/native/cuda_emulation/*.h"]),
    includes = ["tests/native/cuda_emulation"],
    textual_hdrs = glob(["custom_ops/cuda/*.cuh"]),
)

SANITIZE = [
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
]

# It checks that the sanitizers see an emulated kernel's stray accesses.
cc_test(
    name = "cuda_emulation_test",
    srcs = [
        "tests/native/cuda_emulation/threads.cc",
        "tests/native/cuda_emulation_test.cc",
    ],
    copts = EMULATION_FLAGS + SANITIZE,
    linkopts = SANITIZE,
    deps = [
        ":cuda_emulation",
        ":testing",
    ],
)

cc_test(
    name = "cuda_test",
    srcs = glob([
        "benchmarks/gpu_encode.*",
        "custom_ops/cuda/*.cc",
        "custom_ops/cuda/*.cu",
        "custom_ops/cuda/*.h",
    ]) + [
        "tests/native/cuda_checks.cc",
        "tests/native/cuda_emulation/threads.cc",
        "tests/native/cuda_test.cc",
    ],
    copts = EMULATION_FLAGS,
    deps = [
        ":cuda_emulation",
        ":testing",
    ],
)
