"""Trains a small classifier in PyTorch, on one device or under `torchrun --nproc-per-node=N`."""

import argparse
import os
import tempfile
from pathlib import Path

import torch
from shapes import convert_shapes
from torch import distributed, nn

import liquid_tf


def classifier(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, stride=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def main(data: Path, epochs: int) -> None:
    torch.manual_seed(0)
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    model = classifier(len(liquid_tf.info(data).class_names))
    model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    # Each rank gets its own share, on its own GPU.
    crop = liquid_tf.RandomResizedCrop(area=(0.6, 1))
    train = liquid_tf.Loader(
        data, framework="torch", image_size=32, crop=crop, flip=True, remainder="drop", seed=0
    )
    for _ in range(epochs):
        for images, labels in train:
            loss = nn.functional.cross_entropy(model(images / 127.5 - 1), labels.long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    # The padding weighs 0, so every example counts once on any number of ranks.
    val = liquid_tf.Loader(
        data, framework="torch", split="val", image_size=32, crop="center", remainder="pad"
    )
    counts = torch.zeros(2, device=device)
    with torch.no_grad():
        for images, labels, weights in val:
            right = model(images / 127.5 - 1).argmax(1) == labels
            counts += torch.stack([(right * weights).sum(), weights.sum()])
    if distributed.is_initialized():
        distributed.all_reduce(counts)
    print(f"validation accuracy: {counts[0] / counts[1]:.3f} on {counts[1]:.0f} examples")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="with splits train and val; by default, shapes")
    parser.add_argument("--epochs", type=int, default=8)
    flags = parser.parse_args()
    if "RANK" in os.environ:
        distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    with tempfile.TemporaryDirectory() as scratch:
        main(flags.data or convert_shapes(Path(scratch)), flags.epochs)
    if distributed.is_initialized():
        distributed.destroy_process_group()
