"""Reports the files that cannot be stored: as one error, or as the list of those skipped."""

from collections.abc import Iterable, Sequence

from liquid_tf.base.errors import InputError

BadFiles = Sequence[tuple[str, str]]  # The name of each example, and a message that names its file.


def refusal(faults: BadFiles, remedy: str) -> InputError:
    messages = dict.fromkeys(message for _, message in faults)
    return InputError("\n".join([*messages, remedy]))


def _field(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def skipped_list(faults: BadFiles, earlier: bytes, listed: Iterable[str]) -> bytes:
    """A line for each fault. Those of an `earlier` list stay, unless they were `listed` again."""
    lines = earlier.decode(errors="replace").splitlines()
    if lines:
        again = {_field(name) for name in listed}
        lines = [line for line in lines if line.partition("\t")[0] not in again]
    lines += (f"{_field(name)}\t{_field(message)}" for name, message in faults)
    return "".join(f"{line}\n" for line in sorted(set(lines))).encode()
