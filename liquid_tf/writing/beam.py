"""Writes shards on Apache Beam.

The examples would exceed the runners' limits on a pipeline's size, so each shard's list of them
travels through the output folder. Others may be able to read or write there. So the list is plain
JSON without credentials, and the pipeline carries its digest.
"""

import base64
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, printable
from liquid_tf.base.remote import RemotePath
from liquid_tf.base.urls import Url
from liquid_tf.images.shrinking import Shrink
from liquid_tf.sources.files import LocalFile, Span, ZipMember
from liquid_tf.sources.layouts.masks import ColourMap, ColourMask
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.parts import Image, Map, Points
from liquid_tf.storage.schema import Example, Schema, as_arrays
from liquid_tf.writing.engine import Engine, with_shard_names
from liquid_tf.writing.files import write_file
from liquid_tf.writing.shards import Encode, Item, ShardResult, Task
from liquid_tf.writing.staging import Staging, StagingPaths

# The only classes that a worker builds from a task.
_ALLOWED: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Item, Example, Shrink, LocalFile, Span, ZipMember, ColourMask, ColourMap)
} | {cls.__name__: cls for cls in (Image, Map, Points)}


@dataclasses.dataclass
class TaskCodec:
    """Turns items into JSON and back. It keeps the URLs' logins and queries, and numbers them."""

    credentials: dict[tuple[str, str], int] = dataclasses.field(default_factory=dict)

    def dump(self, items: Sequence[Item]) -> bytes:
        return json.dumps([self._to_plain(item) for item in items]).encode()

    def load(self, text: bytes) -> list[Item]:
        credentials = list(self.credentials)
        return [_from_plain(item, credentials) for item in json.loads(text)]

    def _to_plain(self, value: Any) -> Any:
        """Returns a number, a string or None as it is, and all else as [kind, *contents]."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes):
            return ["bytes", base64.b64encode(value).decode()]
        if isinstance(value, Path):
            return ["path", str(value)]
        if isinstance(value, RemotePath):
            url = Url.parse(value.url)
            number = self.credentials.setdefault((url.login, url.query), len(self.credentials))
            return ["url", url.scheme, url.path, number]
        if isinstance(value, np.ndarray):
            data = value.ravel().tolist() if value.dtype == object else value.tobytes()
            return ["array", value.dtype.str, value.shape, self._to_plain(data)]
        if isinstance(value, list | tuple):
            return ["list", *map(self._to_plain, value)]
        if isinstance(value, dict):
            return ["dict", {key: self._to_plain(each) for key, each in value.items()}]
        if type(value) not in _ALLOWED.values():
            raise TypeError(f"A {type(value).__name__} cannot be sent to Beam's workers.")
        if isinstance(value, Example) and value.features is not None:
            features = {**as_arrays(value.features, value.name), **value.extra_parts}
            value = dataclasses.replace(value, features=features)
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return [type(value).__name__, *map(self._to_plain, fields)]


def _from_plain(plain: Any, credentials: list[tuple[str, str]]) -> Any:
    match plain:
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["path", text]:
            return Path(text)
        case ["url", scheme, path, number]:
            login, query = credentials[number]
            return RemotePath(Url(scheme, login, path, query).whole)
        case ["array", dtype, shape, data]:
            data = _from_plain(data, credentials)
            flat = np.frombuffer(data, dtype) if isinstance(data, bytes) else np.array(data, object)
            return flat.reshape(shape)
        case ["list", *values]:
            return [_from_plain(value, credentials) for value in values]
        case ["dict", values]:
            return {key: _from_plain(value, credentials) for key, value in values.items()}
        case [kind, *values]:
            if kind not in _ALLOWED:
                raise InputError(f"A task for Beam holds a {kind!r}, which is not allowed.")
            named = zip(dataclasses.fields(_ALLOWED[kind]), values, strict=False)
            return _ALLOWED[kind](**{f.name: _from_plain(each, credentials) for f, each in named})
    return plain


@dataclasses.dataclass(frozen=True)
class _Worker:
    """What all shards share. It travels in the pipeline."""

    paths: StagingPaths
    schema: Schema
    encode: Encode
    codec: TaskCodec
    threads: int | None

    def write(self, shard: tuple[str, str, str]) -> None:
        name, split, digest = shard
        text = self.paths.task(name).read_bytes()
        if hashlib.sha256(text).hexdigest() != digest:
            raise InputError(f"{self.paths.task(name)} was changed after this job wrote it.")
        with closing(Engine(self.paths, self.threads, collect_errors=True)) as engine:
            engine.write_shard(Task(split, self.codec.load(text), self.encode), name, self.schema)
            engine.results()


def make_pipeline(runner: Any, options: Sequence[str]) -> Any:
    """Refuses a wrong runner or option before any work is done."""
    try:
        import apache_beam as beam
    except ImportError:
        raise InputError("runner needs Apache Beam: pip install 'liquid_tf[beam]'") from None
    if isinstance(options, str):
        raise InputError('beam_options must be a list of flags, such as ["--project=mine"].')
    try:
        return beam.Pipeline(runner, beam.options.pipeline_options.PipelineOptions(list(options)))
    except (ValueError, TypeError, ImportError) as error:
        raise InputError(f"Beam refuses the runner or its options. {error}") from None


def write_shards(
    pipeline: Any, staging: Staging, tasks: Iterable[Task], base: Manifest, threads: int | None
) -> list[ShardResult]:
    """There must be at least one task, and all must have the same `encode`."""
    import apache_beam as beam

    paths, codec, shards = staging.paths, TaskCodec(), []
    for task, name in with_shard_names(tasks, staging, base):
        text = codec.dump(task.items)
        write_file(paths.task(name), text)
        shards.append((name, task.split, hashlib.sha256(text).hexdigest()))
    worker = _Worker(paths, base.schema, task.encode, codec, threads)
    pipeline | beam.Create(shards) | beam.Map(worker.write)
    try:
        pipeline.run().wait_until_finish()
    except Exception as error:  # Each runner has its own exception types.
        raise OSError(printable(f"The Beam pipeline failed: {error}")) from error
    results = (ShardResult.from_json(paths.result(name).read_bytes()) for name, _, _ in shards)
    # The names that go into the manifest are ours, whatever the files in the output say.
    return [
        dataclasses.replace(result, name=name, split=split)
        for result, (name, split, _) in zip(results, shards, strict=True)
    ]
