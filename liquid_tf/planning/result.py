"""What `profile` returns."""

import importlib.util
import io
import os

from liquid_tf.errors import InputError, check_choice
from liquid_tf.locations import Location, PathLike, locate
from liquid_tf.native import FORMATS
from liquid_tf.planning import report
from liquid_tf.planning.conditions import Conditions
from liquid_tf.planning.model import Model, Prediction
from liquid_tf.planning.search import best_plan
from liquid_tf.writing.mix import AUTO, MixLike, parse_mix


def picture_format(file: Location) -> str:
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError(f"Drawing {file} needs Matplotlib: pip install matplotlib")
    extension = file.name.rpartition(".")[2].lower()
    check_choice(f"The extension of {file}", extension, ("png", "svg", "pdf"))
    return extension


class Profile:
    """How some images would load on some machine. Print it, or pass it to `convert`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._frontier, self._place = best_plan(model)

    def predict(self, mix: MixLike = AUTO) -> Prediction:
        """The shares, speed, binding resource and size under a mix, as `convert` takes it."""
        shares = parse_mix(mix)
        use = self._frontier.uses[self._place] if AUTO in shares else self._model.dealt(shares)
        return self._model.predict(use)

    def save(self, path: PathLike) -> None:
        """Writes the machine's figures as JSON, for `profile=` elsewhere."""
        self._model.conditions.save(path)

    def plot(self, path: PathLike) -> None:
        """Draws the roofline into a .png, .svg or .pdf file."""
        file, picture = locate(path), io.BytesIO()
        format = picture_format(file)
        from liquid_tf.planning.roofline import draw  # Matplotlib is optional.

        figure = draw(self._model, self._frontier, self._predictions())
        figure.savefig(picture, format=format)
        file.write_bytes(picture.getvalue())

    def _predictions(self) -> dict[str, Prediction]:
        each = {name: self.predict(name) for name in (*FORMATS, AUTO)}
        return {name: own for name, own in each.items() if name in (*own.mix, AUTO)}

    def __repr__(self) -> str:
        return report.describe_profile(self._model, self._predictions())


ProfileLike = Profile | PathLike | None


def conditions_of(profile: ProfileLike) -> Conditions:
    if profile is None:
        return Conditions()
    if isinstance(profile, Profile):
        return profile._model.conditions
    if isinstance(profile, str | os.PathLike):
        return Conditions.load(profile)
    raise InputError(
        f"profile must be a result of liquid_tf.profile, or a saved one's path, but is {profile!r}."
    )
