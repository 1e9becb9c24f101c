"""All that a plan depends on besides the images. This is what a saved profile holds."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from liquid_tf.errors import InputError, check_choice, check_integer
from liquid_tf.locations import PathLike, locate
from liquid_tf.planning.costs import Timings
from liquid_tf.planning.units import as_bytes, as_number

_VERSION = 1


@dataclass(frozen=True)
class Conditions:
    """None is a figure that sets no limit, or has yet to be measured."""

    cores: float | None = None
    cache_bytes: float | None = None
    storage_rate: float | None = None
    storage_latency: float | None = None
    gpus: int | None = None
    pcie_rate: float | None = None
    model_rate: float | None = None
    disk_budget: float | None = None
    timings: Timings = field(default_factory=Timings)

    def with_figures(self, **figures: Any) -> "Conditions":
        """Checks the figures that are not None, and puts them in place of these."""
        for name in figures:
            check_choice("The name of a figure", name, [each.name for each in fields(self)[:-1]])
        given = {name: value for name, value in figures.items() if value is not None}
        for name, value in given.items():
            if name in ("cache_bytes", "storage_rate", "pcie_rate", "disk_budget"):
                given[name] = as_bytes(name, value, zero=name == "cache_bytes")
            elif name == "gpus":
                check_integer(name, value, 0)
                given[name] = int(value)
            else:
                given[name] = as_number(name, value, zero=name == "storage_latency")
        return replace(self, **given)

    def checked(self) -> "Conditions":
        """Once all figures are in."""
        as_number("cores", self.cores)
        if (self.gpus or self.pcie_rate) and not self.timings.gpu:
            raise InputError(
                "gpus and pcie_rate need a GPU's decoding speed, but no GPU was measured. Profile "
                "on a machine that has one."
            )
        return self

    def save(self, path: PathLike) -> None:
        content = {"profile_version": _VERSION, **asdict(self)}
        locate(path).write_bytes(json.dumps(content, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: PathLike) -> "Conditions":
        file = locate(path)
        remedy = "Make one with `liquid-tf profile IMAGES --save=FILE`."
        if not file.is_file():
            raise InputError(f"The profile {file} is not a file. {remedy}")
        try:
            content = json.loads(file.read_bytes())
            if (version := content.pop("profile_version")) != _VERSION:
                raise InputError(f"Its version is {version!r}, and not {_VERSION}.")
            return cls(timings=Timings(**content.pop("timings"))).with_figures(**content).checked()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"It lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(f"{file} is not a sound profile. {cause}. {remedy}") from None
