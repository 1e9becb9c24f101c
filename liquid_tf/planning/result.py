"""`Profile`, which `profile` returns, and the text that describes profiles and plans."""

import importlib.util
import io
import os

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.units import show_bytes
from liquid_tf.images.formats import FORMATS
from liquid_tf.planning.conditions import Conditions
from liquid_tf.planning.model import Model, Prediction
from liquid_tf.planning.search import best_plan
from liquid_tf.writing.mix import AUTO, MixLike, parse_mix


def _mix(prediction: Prediction) -> str:
    shares = prediction.mix.items()
    return ", ".join(
        f"{name} {f'{share:.0%}' if share >= 0.005 else '<1%'}" for name, share in shares
    )


def _rate(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.10g}"


def _advice(best: Prediction, given: Conditions) -> list[str]:
    """The settings that the prediction counts on, or that would help."""
    lines = []
    cache = min(given.cache_bytes or 0, 1.1 * best.bytes)
    if cache > best.bytes / 20:
        lines.append(
            f"This counts on a cache of {min(cache / best.bytes, 1):.0%} of the dataset: load with "
            f"Options(cache_bytes={int(float(f'{cache:.2g}')):_})."
        )
    if {"latency", "client"} & set(best.binds) and given.timings.requests >= 1:
        lines.append('Try shuffle="blocks", which makes far fewer requests.')
    return lines


def describe_plan(prediction: Prediction, given: Conditions) -> str:
    lines = [f"Plan: {_mix(prediction)}. It takes about {show_bytes(prediction.bytes)}."]
    if given.timings.cpu:
        lines.append(
            f"Predicted for {given.timings.workload}: {_rate(prediction.rate)} examples a second, "
            f"limited by {' and '.join(prediction.binds)}."
        )
    return "\n".join(lines + _advice(prediction, given))


def _figures(model: Model) -> list[str]:
    given, sample = model.conditions, model.sample
    storage = f"{show_bytes(given.storage_rate)}/s" if given.storage_rate else "no limit"
    if given.storage_latency:
        storage += f", {1e3 * given.storage_latency:.2g} ms a request"
    cache = show_bytes(given.cache_bytes or 0)
    if given.page_cache_bytes:
        cache += f", and the page cache for a dataset of up to {show_bytes(given.page_cache_bytes)}"
    link = f", each behind {show_bytes(given.pcie_rate)}/s" if given.pcie_rate else ""
    return [
        f"examples: {sample.count}, of which {len(sample.pixels)} were sampled",
        f"loading:  {given.timings.workload}",
        f"storage:  {storage}",
        f"cache:    {cache}",
        f"cores:    {given.cores or 1:g}",
        f"GPUs:     {f'{given.gpus}{link}' if given.gpus else 'none'}",
    ]


def _table(predictions: dict[str, Prediction], model_rate: float | None) -> list[str]:
    rows = [["mix", "examples/s", "bottleneck", "on disk", "read", "CPU"]]
    if model_rate:
        rows[0] += ["needs", "cores"]
    for name, each in predictions.items():
        row = [name, _rate(each.rate), "+".join(each.binds), show_bytes(each.bytes)]
        row += [show_bytes(each.storage_bytes), f"{1e3 * each.cpu_seconds:.3g} ms"]
        if model_rate:
            row += [f"{show_bytes(model_rate * each.storage_bytes)}/s"]
            row += [f"{model_rate * each.cpu_seconds:.1f}"]
        rows.append(row)
    return [f"{name:<7}" + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows]


def _verdict(predictions: dict[str, Prediction], given: Conditions) -> list[str]:
    best = predictions[AUTO]
    rate, name = max((each.rate, name) for name, each in predictions.items() if name != AUTO)
    within = f" within {show_bytes(given.disk_budget)}" if given.disk_budget else ""
    lines = [
        f"The best mix{within} is {_mix(best)}: {best.rate / rate:.2f} times the speed of {name}, "
        "the fastest single format."
    ]
    if given.model_rate:
        state = (
            "feeds it"
            if best.rate >= given.model_rate
            else f"falls short in {' and '.join(best.binds)}"
        )
        lines.append(
            f"A model of {_rate(given.model_rate)} examples a second needs "
            f"{show_bytes(given.model_rate * best.storage_bytes)}/s and "
            f"{given.model_rate * best.cpu_seconds:.1f} cores with this mix. This machine {state}."
        )
    if best.bytes <= given.memory:
        lines.append("It fits in memory, so storage counts only in the first epoch.")
    return lines + _advice(best, given)


def describe_profile(model: Model, predictions: dict[str, Prediction]) -> str:
    given = model.conditions
    parts = (_figures(model), _table(predictions, given.model_rate), _verdict(predictions, given))
    return "\n\n".join("\n".join(lines) for lines in parts)


def plot_format(file: Location) -> str:
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError(f"Drawing {file} needs Matplotlib: pip install matplotlib")
    extension = file.name.rpartition(".")[2].lower()
    check_choice(f"The extension of {file}", extension, ("png", "svg", "pdf"))
    return extension


class Profile:
    """Describes how some images would load on some machine. Print it, or pass it to `convert`.

    Example:
        print(profile.predict("source:0.5,packed:0.5").rate)
        profile.save("profile.json")
        profile.plot("roofline.png")
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._frontier, self._place = best_plan(model)

    def predict(self, mix: MixLike = AUTO) -> Prediction:
        """Predicts the throughput, the bottleneck and the size of a mix as `convert` takes it."""
        shares = parse_mix(mix)
        use = (
            self._frontier.uses[self._place] if AUTO in shares else self._model.under_shares(shares)
        )
        return self._model.predict(use)

    def save(self, path: PathLike) -> None:
        """Writes the machine's figures as JSON, for `profile=` elsewhere."""
        self._model.conditions.save(path)

    def plot(self, path: PathLike) -> None:
        """Draws the roofline into a .png, .svg or .pdf file."""
        file, plot = locate(path), io.BytesIO()
        format = plot_format(file)
        from liquid_tf.planning.roofline import draw

        figure = draw(self._model, self._frontier, self._predictions())
        figure.savefig(plot, format=format)
        file.write_bytes(plot.getvalue())

    def _predictions(self) -> dict[str, Prediction]:
        each = {name: self.predict(name) for name in (*FORMATS, AUTO)}
        return {name: own for name, own in each.items() if name in (*own.mix, AUTO)}

    def __repr__(self) -> str:
        return describe_profile(self._model, self._predictions())


ProfileLike = Profile | PathLike | None


def conditions_of(profile: ProfileLike) -> Conditions:
    if profile is None:
        return Conditions()
    if isinstance(profile, Profile):
        return profile._model.conditions  # noqa: SLF001
    if isinstance(profile, str | os.PathLike):
        return Conditions.load(profile)
    raise InputError(
        f"profile must be a result of liquid_tf.profile, or a saved one's path, but is {profile!r}."
    )
