"""What is public stays. Taking a line from public_surface.txt needs an upgrade step."""

import argparse
import dataclasses
import inspect

from support import ROOT

import liquid_tf
from liquid_tf.cli.main import make_parser
from liquid_tf.planning.model import Prediction
from liquid_tf.planning.result import Profile
from liquid_tf.storage.info import Info
from liquid_tf.tfdata.batches import Batches


def arguments(name, function):
    """One line each. An argument that can be given by position has its number."""
    yield f"{name}()"
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for number, each in enumerate(given):
        place = f"{number}: " if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        if dataclasses.is_dataclass(each.default) and each.default == type(each.default)():
            yield f"{name}({place}{each.name}={type(each.default).__name__}())"
        else:
            yield f"{name}({place}{each.replace(annotation=each.empty)})"


def members(kind):
    fields = getattr(kind, "__dataclass_fields__", {})
    for name, member in (vars(kind) | fields).items():
        if name.startswith("_") or any(hasattr(base, name) for base in kind.__bases__):
            continue
        name = f"{kind.__name__}.{name}"
        yield from arguments(name, member) if inspect.isfunction(member) else [name]


def flags():
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        assert not parser.allow_abbrev
        yield f"liquid-tf {command}"
        for action in parser._actions[1:]:  # After --help.
            name = f"liquid-tf {command} {' '.join(action.option_strings) or action.dest.upper()}"
            has_default = action.default not in (None, argparse.SUPPRESS) and action.nargs != 0
            yield f"{name} (default {action.default})" if has_default else name
            yield from (f"{name}={choice}" for choice in action.choices or ())


def surface():
    for name in liquid_tf.__all__:
        exported = getattr(liquid_tf, name)
        is_error = inspect.isclass(exported) and issubclass(exported, Exception)
        yield from [name] if is_error else arguments(name, exported)
        yield from members(exported) if inspect.isclass(exported) else ()
    for name in liquid_tf.augment.__all__:
        yield from arguments(f"augment.{name}", getattr(liquid_tf.augment, name))
    for returned in (Batches, Info, Prediction, Profile):
        yield from members(returned)
    yield from flags()


def test_public_names_arguments_defaults_and_flags_are_the_listed_ones():
    listed, found = (
        set((ROOT / "tests/public_surface.txt").read_text().splitlines()),
        set(surface()),
    )
    assert not listed - found, "Users rely on these."
    assert not found - listed, "List these if they are meant to stay for ever."
