# `bazel build //...` makes the libraries that setup.py makes. `bazel test //...` tests their parts.

load(
    ":custom_ops/settings.bzl",
    "CODEC_SOURCES",
    "COMPILE_FLAGS",
    "ENGINE_LINK_FLAGS",
    "ENGINE_SOURCES",
    "GEOMETRY_SOURCES",
    "OP_LINK_FLAGS",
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
    hdrs = glob([
        "custom_ops/base/*.h",
        "custom_ops/geometry/*.h",
    ]),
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

cc_library(
    name = "engine",
    srcs = glob(ENGINE_SOURCES),
    hdrs = glob([pattern.replace(".cc", ".h") for pattern in ENGINE_SOURCES]),
    copts = COMPILE_FLAGS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [
        ":codec",
        ":geometry",
    ],
    alwayslink = True,
)

cc_binary(
    name = "_engine.so",
    linkopts = ENGINE_LINK_FLAGS,
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":engine"],
)

OP_LIBRARIES = ["_engine.so"] + STUBS

cc_binary(
    name = "_ops.so",
    srcs = glob(OP_SOURCES + [
        "custom_ops/base/*.h",
        "custom_ops/engine/engine.h",
        "custom_ops/ops/*.h",
    ]),
    additional_linker_inputs = OP_LIBRARIES,
    copts = COMPILE_FLAGS,
    linkopts = OP_LINK_FLAGS + ["$(execpath {})".format(name) for name in OP_LIBRARIES],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = ["@tensorflow//:headers"],
)

# The native tests. They run the very objects of _engine.so, where make's run sanitized ones.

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
    srcs = [
        "tests/native/codec_test.cc",
        "tests/native/dct_checks.cc",
    ],
    copts = COMPILE_FLAGS,
    deps = [":testing"],
)

cc_test(
    name = "augment_test",
    srcs = ["tests/native/augment_test.cc"],
    copts = COMPILE_FLAGS,
    linkopts = ENGINE_LINK_FLAGS,
    deps = [
        ":engine",
        ":testing",
    ],
)

cc_test(
    name = "engine_test",
    srcs = ["tests/native/engine_test.cc"],
    copts = COMPILE_FLAGS,
    linkopts = ENGINE_LINK_FLAGS,
    deps = [
        ":engine",
        ":testing",
    ],
)
