"""A plan gives each example its format, as a pure function of its position and its image."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from liquid_tf.pictures import Decoded
from liquid_tf.planning.candidates import Candidates
from liquid_tf.writing.mix import AUTO, deal

_AUTO_GROWTH = 1.25


@dataclass(frozen=True)
class Plan:
    shares: dict[str, float]
    size: int | None = None  # The predicted bytes of the dataset, where the examples are known.
    description: str = ""  # For people.

    def choose(
        self, position: int, data: bytes | np.ndarray, decoded: Decoded
    ) -> tuple[str, bytes]:
        """The format and the payload of the example that is stored at `position` of its split."""
        image, format = Candidates(data, decoded), deal(self.shares, position)
        if format == AUTO:
            grows = len(image.payload("packed")) > _AUTO_GROWTH * len(data)
            format = "source" if grows and image.has_source else "packed"
        elif format == "source" and not image.has_source:
            format = "dense"
        return format, image.payload(format)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        return cls(**json.loads(text))
