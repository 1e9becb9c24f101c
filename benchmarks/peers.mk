# `make peers` sets up the environment in which the benchmarks run the other loaders. FFCV builds
# with pkg-config and Debian's libturbojpeg0-dev and libopencv-dev, and SPDL needs its ffmpeg.

PEERS_ENV ?= build/peers
PEERS_INSTALL = $(PEERS_ENV)/bin/python -m pip install --quiet

.PHONY: peers
peers: $(INSTALLED) $(PEERS_ENV)/.installed

# Wheels only, since DALI's source package is a stub that downloads from elsewhere. FFCV has no
# wheel, and imports PyTorch and Numba.
$(PEERS_ENV)/.installed: benchmarks/peers.mk
	python3 -m venv $(PEERS_ENV)
	$(PEERS_INSTALL) --only-binary=:all: torchvision==0.29.1 nvidia-dali-cuda130==2.4.0 numba \
		albumentations==2.0.8 turboloader==2.39.0 spdl==0.8.0 grain==0.2.19 litdata==0.2.78
	$(PEERS_INSTALL) ffcv==1.0.2
	touch $@
