"""`Profile`, which `profile` returns, and the text that describes profiles and plans."""

import importlib.util
import io
import os
import statistics
from collections.abc import Sequence
from dataclasses import replace

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.units import show_bytes
from liquid_tf.images.formats import FORMATS
from liquid_tf.planning.conditions import DECODERS, Conditions
from liquid_tf.planning.default import default_uses
from liquid_tf.planning.model import Model, Prediction
from liquid_tf.planning.search import best_plan
from liquid_tf.writing.mix import AUTO, MixLike, parse_mix

# The rows of a profile that are no mix to ask for: what a plain `convert` gives, and the dataset.
_DEFAULT, _AS_IT_IS = "default", "as it is"
# Predictions that are closer than this factor may be in either order.
_CLEARLY = 1.1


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
    return [f"{name:<8}" + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows]


def _verdict(predictions: dict[str, Prediction], given: Conditions) -> list[str]:
    best = predictions[AUTO]
    rate, name = max((each.rate, name) for name, each in predictions.items() if name in FORMATS)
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


def _original_files(model: Model) -> Prediction | None:
    """How the files that a dataset was made from would load."""
    files, timings = model.sample.originals, model.conditions.timings
    if files is None or files.stored is None:
        return None
    # A decoder that no image was left to time is taken to be as far from typical as the others.
    usual = statistics.median(timings.cpu.values() or [1.0])
    timings = replace(timings, cpu=dict.fromkeys(DECODERS, usual) | timings.cpu)
    as_files = Model(files, replace(model.conditions, timings=timings))
    return as_files.predict(as_files.total(files.stored))


def _on_dataset(model: Model, now: Prediction, best: Prediction) -> list[str]:
    lines = [f"The dataset as it is has {now.rate / best.rate:.0%} of the best mix's speed."]
    if (files := _original_files(model)) and files.rate > _CLEARLY * now.rate:
        lines.append(
            f"The original files, of about {show_bytes(files.bytes)}, would be faster than it: "
            f"{_rate(files.rate)} examples a second."
        )
        if files.rate > best.rate:
            lines[-1] += " No remix can match that, so convert them again with this profile."
    return lines


def _describe_profile(
    model: Model, predictions: dict[str, Prediction], notes: Sequence[str]
) -> str:
    given, verdict = model.conditions, _verdict(predictions, model.conditions)
    if model.sample.stored is None:
        row = {_DEFAULT: model.predict(default_uses(model))}
    else:
        row = {_AS_IT_IS: model.predict(model.total(model.sample.stored))}
        verdict += _on_dataset(model, row[_AS_IT_IS], predictions[AUTO])
    parts = (_figures(model), _table(row | predictions, given.model_rate), [*verdict, *notes])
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

    def __init__(self, model: Model, notes: Sequence[str] = ()) -> None:
        self._model, self._notes = model, notes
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
        return _describe_profile(self._model, self._predictions(), self._notes)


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
