"""Writes shards on Apache Beam. Tasks and results travel through the output folder."""

import pickle
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.storage.manifest import Manifest
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.engine import Engine, Task, with_shard_names
from liquid_tf.writing.files import write_file
from liquid_tf.writing.shards import ShardResult
from liquid_tf.writing.staging import StagingPaths


def _write_shard(name: str, paths: StagingPaths, schema: Schema, threads: int | None) -> None:
    with closing(Engine(paths, threads, collect_errors=True)) as engine:
        engine.write_shard(pickle.loads(paths.task(name).read_bytes()), name, schema)
        engine.results()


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
    pipeline: Any, paths: StagingPaths, tasks: Iterable[Task], base: Manifest, threads: int | None
) -> list[ShardResult]:
    import apache_beam as beam

    names = []
    for task, name in with_shard_names(tasks, paths, base):
        # In the pipeline itself, the examples would pass the runners' limits on its size.
        write_file(paths.task(name), pickle.dumps(task))
        names.append(name)
    pipeline | beam.Create(names) | beam.Map(_write_shard, paths, base.schema, threads)
    try:
        pipeline.run().wait_until_finish()
    except Exception as error:  # Each runner has its own exception types.
        raise OSError(f"The Beam pipeline failed: {error}") from error
    return [ShardResult.from_json(paths.result(name).read_bytes()) for name in names]
