PYTHON = .venv/bin/python

include tests/native/native.mk
