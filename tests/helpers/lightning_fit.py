"""DATA FOLDER RANKS: notes each batch's labels under Lightning. One rank then also resumes."""

import json
import sys
from pathlib import Path

import pytorch_lightning as lightning
import torch

import liquid_tf


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.trained = torch.nn.Linear(48, 1), []

    def training_step(self, batch, _):
        self.trained.append(batch[1].tolist())
        return self.layer(batch[0].flatten(1) / 255).mean()

    def validation_step(self, batch, _):
        self.log("label", batch[1].float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def fit(checkpoint=None):
    saver = lightning.callbacks.ModelCheckpoint(
        folder, "{step}", every_n_train_steps=1, save_top_k=0 if checkpoint else -1
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=int(ranks),
        max_epochs=3,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    train, val = (liquid_tf.Loader(data, framework="torch", batch_size=20, seed=7) for _ in "ab")
    trainer.fit(model := Recorder(), train, val, ckpt_path=checkpoint)
    return trainer.global_rank, model.trained


data, folder, ranks = sys.argv[1:]
rank, whole = fit()
resumed = [fit(f"{folder}/step={step}.ckpt")[1] for step in range(1, 8) if ranks == "1"]
Path(folder, f"{rank}.json").write_text(json.dumps([whole, *resumed]))
