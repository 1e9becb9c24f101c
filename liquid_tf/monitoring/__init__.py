"""Watches the input of a Keras `fit`: figures for TensorBoard, and advice."""
