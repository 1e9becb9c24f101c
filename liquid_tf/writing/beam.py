"""Runs `write_shard` on Apache Beam. Tasks and receipts travel through the output folder."""

import pickle
from collections.abc import Iterable, Sequence
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.files import put
from liquid_tf.writing.shards import ShardResult
from liquid_tf.writing.shelf import StagingPaths
from liquid_tf.writing.store import named
from liquid_tf.writing.tasks import EncoderPool, Task, write_shard


def _write_saved(name: str, shelf: StagingPaths, schema: Schema, threads: int | None) -> None:
    task = pickle.loads(shelf.task(name).read_bytes())
    with EncoderPool(threads) as crew:
        write_shard(task, name, shelf, schema, crew)


def make_pipeline(runner: Any, options: Sequence[str]) -> Any:
    """Refuses a wrong runner or option before any work is done."""
    try:
        import apache_beam as beam
    except ImportError:
        raise InputError("runner needs Apache Beam: pip install 'liquid_tf[beam]'") from None
    if isinstance(options, str):
        raise InputError(f"beam_options must be a list of flags, such as {options.split()}.")
    try:
        return beam.Pipeline(runner, beam.options.pipeline_options.PipelineOptions(list(options)))
    except (ValueError, TypeError, ImportError) as error:
        raise InputError(f"Beam refuses the runner or its options. {error}") from None


def write_on_beam(
    pipeline: Any, shelf: StagingPaths, tasks: Iterable[Task], base: Manifest, threads: int | None
) -> list[ShardResult]:
    import apache_beam as beam

    names = []
    for task, name in named(tasks, shelf, base):
        # In the pipeline itself, the examples would pass the runners' limits on its size.
        put(shelf.task(name), pickle.dumps(task))
        names.append(name)
    pipeline | beam.Create(names) | beam.Map(_write_saved, shelf, base.schema, threads)
    try:
        pipeline.run().wait_until_finish()
    except Exception as error:  # Each runner has kinds of its own.
        raise OSError(f"The Beam pipeline failed: {error}") from error
    return [ShardResult.from_json(shelf.receipt(name).read_bytes()) for name in names]
