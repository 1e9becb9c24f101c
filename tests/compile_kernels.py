"""Compiles the kernels for every GPU that NVRTC knows. Fails on a register spill."""

import runpy
from pathlib import Path

kernels = runpy.run_path(str(Path(__file__).parents[1] / "liquid_tf/loading/kernels.py"))
known = [n for n in kernels["known_architectures"]() if n >= kernels["OLDEST_ARCHITECTURE"]]
assert max(known) >= 120, "Blackwell needs a later NVRTC."
checks = ("warn-on-spills", "warn-on-local-memory-usage", "warning-as-error")
strict = [f"--ptxas-options=--{check}" for check in checks]
for architecture in [*known, max(known) + 10]:
    image = kernels["compile_for"](architecture, *strict)
    assert image.startswith(b"\x7fELF") == (architecture in known)
    print(f"ok sm_{architecture}", flush=True)
