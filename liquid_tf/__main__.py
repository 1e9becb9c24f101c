from liquid_tf.cli.main import run

run()
