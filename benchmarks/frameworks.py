"""`Loader` against `dataset`, against torchvision's `DataLoader`, and feeding a model.

host: frames, crops and imagenet as `packed`, and the time that the command line takes to start.
cores: imagenet on one core and on 16.
resnet: ResNet-50 in PyTorch with two cores for loading, beside one batch that is kept in memory.
recipe: the recipe of recipes.py, from `dct`, decoded and augmented on the GPU.

Each rival runs in a process of its own. Only `dataset` imports TensorFlow.
"""

import argparse
import importlib.util
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from figures import Ratio, at_least, verdict
from job import BATCH_SIZES, CROP, RESIZED
from PIL import Image
from recipe_loaders.with_liquid_tf import ARGUMENTS

import liquid_tf
from liquid_tf.base.threads import cores

_GEOMETRY: dict[str, dict[str, Any]] = {
    "frames": {},
    "crops": {"image_size": CROP, "crop": "random"},
    "imagenet": {"image_size": RESIZED, "crop": "random_resized", "flip": True},
    "recipe": ARGUMENTS["recipe"],
}
_MOST_CORES, _LOADING_CORES = 16, 2
_RECIPE_TARGET = 50_000  # Examples a second, on an H100.
_LEAST_BATCHES = 4  # In a turn.


@dataclass(frozen=True)
class Rival:
    kind: str  # "dataset", "numpy", "torch", "torchvision", or "kept" for one batch in memory.
    path: str
    workload: str = "imagenet"
    batch_size: int = BATCH_SIZES["imagenet"]
    antialias: bool = False
    threads: int = cores()  # Or the DataLoader's workers.
    cores: int = cores()
    trains_on: str | None = None  # A device of PyTorch's.
    device: str = "cpu"  # Where we decode.


# A rival's own process.


def _torchvision_batches(rival: Rival) -> Iterator[Any]:
    """They are uint8 as ours are, which spares it the usual conversion to floats."""
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(RESIZED), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    images = datasets.ImageFolder(rival.path, v2.Compose(steps))
    loader = torch.utils.data.DataLoader(
        images,
        rival.batch_size,
        sampler=torch.utils.data.RandomSampler(images, num_samples=10**9),
        num_workers=rival.threads,
        pin_memory=rival.trains_on == "cuda",
    )
    return iter(loader)


def _batches(rival: Rival) -> Iterator[Any]:
    if rival.kind == "torchvision":
        return _torchvision_batches(rival)
    arguments: dict[str, Any] = {
        "batch_size": rival.batch_size,
        "epochs": None,
        "remainder": "drop",
        "seed": 0,
        "antialias": rival.antialias,
        "device": rival.device,
        "options": liquid_tf.Options(threads=rival.threads),
        **_GEOMETRY[rival.workload],
    }
    if rival.kind == "dataset":
        return iter(liquid_tf.dataset(rival.path, **arguments))
    framework = "numpy" if rival.kind == "numpy" else "torch"
    batches = iter(liquid_tf.Loader(rival.path, framework=framework, **arguments))
    return itertools.repeat(next(batches)) if rival.kind == "kept" else batches


def _training(batches: Iterator[Any], device: str) -> Iterator[Any]:
    """Queues a step for each batch, in bfloat16 and channels-last memory."""
    import torch
    from torchvision.models import resnet50

    torch.backends.cudnn.benchmark = True
    model = resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    for batch in batches:
        images, labels = (each.to(device, non_blocking=True) for each in batch)
        images = images.contiguous(memory_format=torch.channels_last) / 127.5 - 1
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = torch.nn.functional.cross_entropy(model(images), labels.long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield batch


def serve(rival: Rival, seconds: float) -> None:
    """Gives a rate for each line of input."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: rival.cores])
    batches = _batches(rival)
    if rival.trains_on:
        batches = _training(batches, rival.trains_on)

    def turn(seconds: float) -> float:
        start, count = time.perf_counter(), 0
        while count < _LEAST_BATCHES or time.perf_counter() < start + seconds:
            next(batches)
            count += 1
        if rival.device != "cpu":
            sys.modules["torch"].cuda.synchronize()
        return count * rival.batch_size / (time.perf_counter() - start)

    assert len(next(batches)[0]) == rival.batch_size
    for _ in sys.stdin:
        turn(seconds / 4)  # What was prefetched before the turn does not count.
        print(turn(seconds), flush=True)


# The contest.


def _server(rival: Rival, seconds: float, stack: ExitStack) -> Callable[[], float]:
    flags = [f"--rival={json.dumps(asdict(rival))}", f"--seconds={seconds}"]
    process = stack.enter_context(
        subprocess.Popen(
            [sys.executable, __file__, "serve", *flags],
            env={"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", **os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=os.setpgrp,  # A DataLoader's workers then share its signals.
        )
    )

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)

    stack.callback(send, signal.SIGKILL)

    def rate() -> float:
        """It is frozen between its turns, or it would prefetch with its rival's cores."""
        assert process.stdin and process.stdout
        send(signal.SIGCONT)
        print(file=process.stdin, flush=True)
        answer = process.stdout.readline()
        send(signal.SIGSTOP)
        return float(answer or sys.exit(f"{rival} failed."))

    return rate


def race(title: str, rivals: dict[str, Rival], flags: argparse.Namespace) -> dict[str, list[float]]:
    with ExitStack() as stack:
        servers = [_server(rival, flags.seconds, stack) for rival in rivals.values()]
        rounds = [[rate() for rate in servers] for _ in range(1 + flags.rounds)][1:]
    rates = dict(zip(rivals, map(list, zip(*rounds, strict=True)), strict=True))
    print(title)
    for name, own in rates.items():
        print(f"  {name:<32}{statistics.median(own):>9.0f} a second", flush=True)
    return rates


def _packed(scratch: Path, images: Path, masks: Path | None = None) -> str:
    data = Path(tempfile.mkdtemp(dir=scratch))
    liquid_tf.convert(images, data, masks=masks, mix="packed", channels=3, verbose=False)
    return str(data)


def _start_times(data: str) -> None:
    for words in (["--help"], ["inspect", data]):
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            command = [sys.executable, "-m", "liquid_tf", *words]
            subprocess.run(command, check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
        median = statistics.median(seconds)
        print(verdict(median <= 1, f"liquid-tf {words[0]}: {median:.2f} s, target 1 s"))


def on_host(flags: argparse.Namespace, scratch: Path) -> None:
    paths = {"imagenet": _packed(scratch, flags.imagenet)}
    if flags.frames:
        frames = _packed(scratch, flags.frames / "images", flags.frames / "masks")
        paths = {"frames": frames, "crops": frames, **paths}
    for workload, path in paths.items():
        ours = Rival("numpy", path, workload, BATCH_SIZES[workload])
        rivals = {"dataset": replace(ours, kind="dataset"), "Loader": ours}
        if workload == "imagenet" and importlib.util.find_spec("torchvision"):
            rivals["Loader, torch"] = replace(ours, kind="torch")
            rivals["torchvision, on the JPEGs"] = Rival("torchvision", str(flags.imagenet))
            rivals["Loader, torch, antialias"] = replace(ours, kind="torch", antialias=True)
        rates = race(f"{workload}, packed", rivals, flags)
        print(at_least(1, "against dataset", Ratio.of(rates["Loader"], rates["dataset"])))
    if theirs := rates.get("torchvision, on the JPEGs"):
        print(at_least(8, "against torchvision", Ratio.of(rates["Loader, torch"], theirs)))
        smooth = Ratio.of(rates["Loader, torch, antialias"], theirs)
        print(at_least(8, "the same with antialias, which torchvision has", smooth))
    else:
        print("torchvision is not timed: it is not installed.")
    _start_times(paths["imagenet"])


def on_cores(flags: argparse.Namespace, scratch: Path) -> None:
    most, path = min(cores(), _MOST_CORES), _packed(scratch, flags.imagenet)
    rivals = {f"on {n} of the cores": Rival("numpy", path, threads=n, cores=n) for n in (1, most)}
    rates = list(race("Loader on the CPU: imagenet, packed", rivals, flags).values())
    what, ratio = f"from 1 to {most} cores", Ratio.of(rates[-1], rates[0])
    if most == _MOST_CORES:
        print(at_least(12, what, ratio))
    else:
        print(f"  {what}: {ratio}. The target needs {_MOST_CORES} cores.")


def _sees_gpu() -> bool:
    return importlib.import_module("torch").cuda.is_available()


def on_resnet(flags: argparse.Namespace, scratch: Path) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "torchvision"))):
        return print("ResNet-50 is not timed: it needs PyTorch and torchvision.")
    if flags.device == "cuda" and not _sees_gpu():
        return print("ResNet-50 is not timed: PyTorch sees no GPU.")
    ours = Rival(
        "torch",
        _packed(scratch, flags.imagenet),
        batch_size=flags.batch,
        threads=_LOADING_CORES,
        cores=_LOADING_CORES + 1,  # One more runs Python, which queues the steps.
        trains_on=flags.device,
        device="auto" if flags.device == "cuda" else "cpu",
    )
    rivals = {
        "one batch in memory": replace(ours, kind="kept"),
        "Loader, packed": ours,
        "torchvision, on the JPEGs": replace(ours, kind="torchvision", path=str(flags.imagenet)),
    }
    kept, loaded, theirs = race(f"ResNet-50, batch {flags.batch}", rivals, flags).values()
    print(at_least(0.97, "Loader against one batch in memory", Ratio.of(loaded, kept)))
    print(f"{'':10}torchvision against it: {Ratio.of(theirs, kept)}")


def on_recipe(flags: argparse.Namespace, scratch: Path) -> None:
    if not (importlib.util.find_spec("torch") and _sees_gpu()):
        return print("The recipe is not timed: it needs PyTorch and a GPU.")
    data = str(scratch / "dct")
    liquid_tf.convert(flags.imagenet, data, mix="dct", channels=3, verbose=False)
    on_host = Rival("torch", data, "recipe", flags.batch, antialias=True)
    rivals = {"on the GPU": replace(on_host, device="gpu"), "on the CPU": on_host}
    rate = statistics.median(race(f"The recipe, batch {flags.batch}", rivals, flags)["on the GPU"])
    text = f"the recipe on the GPU: {rate:.0f} a second, target {_RECIPE_TARGET} on an H100"
    print(verdict(rate >= _RECIPE_TARGET, text))


def made_up_photos(folder: Path) -> Path:
    """Colour at two scales under some grain, in ImageNet's usual size."""
    random = np.random.default_rng(0)
    for number in range(512):
        layers = (random.integers(0, 128, (n, n, 3), dtype=np.uint8) for n in (6, 90))
        smooth = sum(np.asarray(Image.fromarray(each).resize((500, 375))) for each in layers)
        pixels = np.clip(smooth + random.normal(0, 5, (375, 500, 1)), 0, 255).astype(np.uint8)
        (folder / str(number % 8)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number % 8}/{number}.jpg", quality=90)
    return folder


def main() -> None:
    parts = {"host": on_host, "cores": on_cores, "resnet": on_resnet, "recipe": on_recipe}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=(*parts, "serve"))
    parser.add_argument("--imagenet", type=Path, help="class folders of JPEGs; default: made up")
    parser.add_argument("--frames", type=Path, help="with the folders images and masks")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, help="of a turn: 1.2, or 3 for resnet")
    parser.add_argument("--batch", type=int, default=256, help="for resnet and recipe")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="for resnet")
    parser.add_argument("--rival", type=json.loads, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    flags.seconds = flags.seconds or (3 if flags.part == "resnet" else 1.2)
    if flags.part == "serve":
        return serve(Rival(**flags.rival), flags.seconds)
    print(f"{cores()} cores; photos: {flags.imagenet or 'made up'}")
    with tempfile.TemporaryDirectory() as scratch:
        flags.imagenet = flags.imagenet or made_up_photos(Path(scratch, "photos"))
        parts[flags.part](flags, Path(scratch))


if __name__ == "__main__":
    main()
