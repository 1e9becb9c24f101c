"""The steps of `convert`: list, join a dataset, split, plan, and write."""

from typing import Any

from tqdm import tqdm

from liquid_tf.errors import InputError
from liquid_tf.machine import cores
from liquid_tf.planning.plan import Plan
from liquid_tf.planning.planner import ProfileLike, make_plan
from liquid_tf.remote import CONNECTIONS
from liquid_tf.sources.listing import Listing, Reading
from liquid_tf.sources.read import read_input
from liquid_tf.storage.features import with_annotations
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import MANIFEST, Manifest, Schema, read_manifest
from liquid_tf.writing import append, beam
from liquid_tf.writing.faults import Faults, refusal, skipped_list
from liquid_tf.writing.files import read_if_there
from liquid_tf.writing.job import Job
from liquid_tf.writing.mix import MixLike
from liquid_tf.writing.placing import with_validation_split
from liquid_tf.writing.publish import SKIPPED, publish
from liquid_tf.writing.staging import Staging
from liquid_tf.writing.store import late_faults, progress_bar, write_here
from liquid_tf.writing.tasks import Crew

_NOTHING_LEFT = "No image is left to store."
# An image with fewer pixels decodes in less time than threads take to trade the interpreter's lock.
_FEW_PIXELS = 100 * 100


def schema_of(listing: Listing) -> Schema:
    labels = listing.examples[0].label is not None
    own = Schema(int(listing.channels), listing.dtype, listing.mask_dtype, labels)
    return with_annotations(own, listing.examples)


def _local_threads(listing: Listing) -> int | None:
    return 1 if listing.sizes[:, :2].prod(axis=1).mean() < _FEW_PIXELS else None


class Conversion:
    def __init__(
        self, staging: Staging, input: Any, reading: Reading, remote: bool, verbose: bool
    ) -> None:
        self._staging, self._output, self._reading = staging, staging.output, reading
        self._verbose = verbose
        self._listing = listing = read_input(input, reading, staging.scratch, verbose)
        if not listing.examples:
            raise refusal(listing.faults, _NOTHING_LEFT)
        self._threads = max(CONNECTIONS, cores()) if remote else _local_threads(listing)
        self._base = Manifest(schema_of(listing), listing.class_names, {}, listing.category_ids)
        self._first_numbers: dict[str, int] = {}
        self._listed: list[str] = []

    def _say(self, *lines: str) -> None:
        if self._verbose and any(lines):
            text = "\n".join(filter(None, lines))
            tqdm.write(text.encode(errors="backslashreplace").decode())

    def join_dataset(self) -> None:
        """Keeps only what the dataset in the output lacks, if there is one."""
        if not (self._output / MANIFEST).exists():
            return
        listing, old = self._listing, read_manifest(self._output)
        self._listed = [example.name for example in listing.examples]
        self._base = append.join(old, self._base.schema, listing, self._reading.channels)
        self._first_numbers = append.next_numbers(self._output, old)
        bar = progress_bar(len(listing.examples), self._verbose, "comparing")
        with bar, Crew(self._threads, bar.update) as crew:
            append.keep_new(listing, self._output, self._base, self._reading.exif, crew)

    def set_validation_aside(self, fraction: float) -> None:
        examples = self._listing.examples
        if any(example.split.startswith("val") for example in examples):
            raise InputError("The input has a validation folder already. Leave out val_fraction.")
        self._listing.examples = with_validation_split(examples, fraction)
        if not self._base.splits and all(e.split != "val" for e in self._listing.examples):
            count = sum(example.split == "train" for example in examples)
            raise InputError(
                f"val_fraction={fraction} of {count} training images leaves none to validate."
            )

    def plan(self, mix: MixLike, profile: ProfileLike, disk_budget: int | str | None) -> None:
        """A run that goes on takes the saved plan, as measuring again would give another."""
        examples, sizes, base = self._listing.examples, self._listing.sizes, self._base

        def anew() -> str:
            if not examples:
                return "null"
            given: dict[str, Any] = {
                "exif": self._reading.exif,
                "profile": profile,
                "disk_budget": disk_budget,
            }
            return make_plan(mix, examples, sizes, base.schema, self._output, **given).to_json()

        self._job = Job(examples, sizes, base)
        saved = self._staging.begin(self._job.fingerprint(self._listing.stamp), anew)
        self._plan = Plan.from_json(saved) if examples else None
        self._say(self._plan.description if self._plan else "", self._staging.note)

    def write(self, pipeline: Any, skip: bool) -> None:
        staging, listing, base = self._staging, self._listing, self._base
        if listing.faults and not skip and not self._job.is_small:
            self._say(listing.faults[0].message, "Reading on, to list all bad files.")
        receipts = []
        if self._plan:
            tasks = self._job.tasks(self._plan, self._reading.exif, self._first_numbers)
            if pipeline is None:
                bar = progress_bar(len(listing.examples), self._verbose)
                receipts = write_here(staging, tasks, base, self._threads, bar)
            else:
                receipts = beam.write_on_beam(pipeline, staging.shelf, tasks, base, self._threads)
        faults = sorted([*listing.faults, *late_faults(receipts)])
        added = sum(receipt.shard.records for receipt in receipts)
        if not added and not base.splits:
            staging.end()
            raise refusal(faults, _NOTHING_LEFT)
        if faults and not skip:
            raise self._refusal(faults)
        earlier = read_if_there(self._output / SKIPPED) if base.splits else b""
        manifest = publish(staging, base, receipts, skipped_list(faults, earlier, self._listed))
        self._report(manifest, added, faults)

    def _refusal(self, faults: Faults) -> InputError:
        remedy = (
            f'Bad files: {len(faults)}. Mend or remove them, or pass on_error="skip" '
            "(--on_error=skip) to leave them out."
        )
        if self._job.is_small:
            self._staging.end()
            return refusal(faults, remedy)
        return refusal(faults, f"{remedy} That goes on from the shards that are written.")

    def _report(self, manifest: Manifest, added: int, faults: Faults) -> None:
        notes = list(self._listing.notes)
        if others := self._listing.passed_over:
            notes.append(f"Passed over {len(others)} other files, such as {others[0]}")
        if faults:
            notes.append(f"Skipped {len(faults)} bad files, which {self._output / SKIPPED} lists")
        done = f"Added {added} examples to" if self._base.splits else "Wrote"
        self._say(f"{done} {self._output}", summary(manifest) + "\n" * bool(notes), *notes)
