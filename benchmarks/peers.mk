# `make peers` sets up the environment in which benchmarks/peers.py runs DALI and FFCV. FFCV builds
# with pkg-config and Debian's libturbojpeg0-dev and libopencv-dev.

PEERS_ENV ?= build/peers
PEERS_INSTALL = $(PEERS_ENV)/bin/python -m pip install --quiet

.PHONY: peers
peers: $(INSTALLED) $(PEERS_ENV)/.installed

# Wheels only, since DALI's source package is a stub that downloads from elsewhere. FFCV imports
# PyTorch, whose CPU build is enough, and Numba and Pillow.
$(PEERS_ENV)/.installed: benchmarks/peers.mk
	python3 -m venv $(PEERS_ENV)
	$(PEERS_INSTALL) --only-binary=:all: torch==2.13.0 nvidia-dali-cuda130==2.4.0 numba pillow
	$(PEERS_INSTALL) ffcv==1.0.2
	touch $@

# `make recipe-peers` does the same for benchmarks/recipes.py.
RECIPE_PEERS_ENV ?= build/recipe-peers

.PHONY: recipe-peers
recipe-peers: $(INSTALLED) $(RECIPE_PEERS_ENV)/.installed

$(RECIPE_PEERS_ENV)/.installed: benchmarks/peers.mk
	python3 -m venv $(RECIPE_PEERS_ENV)
	$(RECIPE_PEERS_ENV)/bin/python -m pip install --quiet --only-binary=:all: torchvision==0.29.1 \
		albumentations==2.0.8 nvidia-dali-cuda130==2.4.0 turboloader==2.39.0
	touch $@
