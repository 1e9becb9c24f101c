workspace(name = "liquid_tf")

load("//bazel:tensorflow.bzl", "tensorflow_headers")

tensorflow_headers(name = "tensorflow")
