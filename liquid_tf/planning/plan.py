"""A plan gives each example its format, as a pure function of its position and its image."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from liquid_tf.pictures import Decoded
from liquid_tf.planning.candidates import Candidates
from liquid_tf.planning.rule import Rule
from liquid_tf.writing.mix import AUTO, deal

# With no sample to plan from, an image is packed if that takes at most this many times the bytes
# of its file. Photos in PNG come to about 1, and JPEGs and screenshots to 2 or more.
_BLIND_GROWTH = 1.25


@dataclass(frozen=True)
class Plan:
    shares: dict[str, float]  # As they were asked for.
    rule: Rule | None = None  # Under "auto", where there was a sample.
    size: int | None = None  # The predicted bytes of the dataset.
    description: str = ""

    def format_for(self, position: int, image: Candidates) -> str:
        if self.rule is not None:
            return self.rule.format_for(image)
        if AUTO not in self.shares:
            return image.nearest(deal(self.shares, position))
        limit = _BLIND_GROWTH * len(image.payload("source")) if image.has_source else np.inf
        return "source" if len(image.payload("packed")) > limit else "packed"

    def choose(
        self, position: int, data: bytes | np.ndarray, decoded: Decoded
    ) -> tuple[str, bytes]:
        """The format and the payload of the example that is stored at `position` of its split."""
        image = Candidates(data, decoded)
        format = self.format_for(position, image)
        return format, image.payload(format)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        content = json.loads(text)
        return cls(**content | {"rule": content["rule"] and Rule(**content["rule"])})
