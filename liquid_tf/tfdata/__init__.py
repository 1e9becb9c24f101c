"""The engine as a `tf.data.Dataset`, on the CPU and the GPU, and its Keras callback."""
