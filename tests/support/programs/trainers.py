"""Trains, validates and resumes with Lightning, accelerate and transformers, on two ranks.

The ranks are forked once all is imported, since the imports take far longer than the training.
"""

import json
import multiprocessing
import os
import sys
import warnings
from pathlib import Path

import accelerate
import lightning
import pytest
import torch
import torch.distributed as dist
from torch_datasets import Files, augmenting, folder, labels_of
from transformers import Trainer, TrainingArguments

from headrace import fn, pipeline_def
from headrace.errors import ArgumentError, HeadraceWarning
from headrace.plugin import pytorch as plugin
from headrace.plugin.pytorch import DataLoader

place = Path(sys.argv[1])
root = place / "images"


def marks(images, labels):
    """Each sample's number, and a sign of its draws."""
    return [
        [label, round(total, 3)]
        for label, total in zip(labels.tolist(), images.sum((1, 2, 3)).tolist(), strict=True)
    ]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.trained, self.validated = torch.nn.Linear(3, 16), [], []

    def forward(self, pixel_values, labels):
        (self.trained if self.training else self.validated).extend(marks(pixel_values, labels))
        logits = self.layer(pixel_values.mean((2, 3)))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels)}

    def training_step(self, batch):
        return self(*batch)

    def validation_step(self, batch):
        self(*batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def with_lightning():
    def fit(saver=None, batch_size=2, exact_resume=True, **arguments):
        lightning.seed_everything(1)
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            max_epochs=2,
            num_sanity_val_steps=0,
            callbacks=saver,
            enable_checkpointing=bool(saver),
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        generator = torch.Generator().manual_seed(1)
        training = DataLoader(
            *(folder(root, augmenting()), batch_size, True),
            generator=generator,
            device="cpu",
            exact_resume=exact_resume,
        )
        trainer.fit(
            model := Model(), training, DataLoader(Files(root), 4, device="cpu"), **arguments
        )
        return model

    checkpoints = lightning.pytorch.callbacks.ModelCheckpoint
    whole = fit(checkpoints(place, "{step}", save_top_k=-1, every_n_train_steps=1))
    resumed = [fit(ckpt_path=place / f"step={step}.ckpt").trained for step in (1, 4, 6)]
    resized = fit(batch_size=4, ckpt_path=place / "step=4.ckpt").trained
    with pytest.raises(ArgumentError, match="exact_resume=False"):
        fit(batch_size=4, ckpt_path=place / "step=1.ckpt")
    with pytest.warns(HeadraceWarning, match="begins anew"):
        advised = fit(batch_size=4, exact_resume=False, ckpt_path=place / "step=1.ckpt").trained
    return {
        "trained": whole.trained,
        "validated": whole.validated,
        "resumed": resumed,
        "resized": resized,
        "advised": advised,
    }


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


@pipeline_def(batch_size=2)
def sharded():
    return fn.readers.file(file_root=root, shard_id="auto", name="Reader")[1]


def with_accelerate():
    accelerator = accelerate.Accelerator(cpu=True)
    generator = torch.Generator().manual_seed(1)
    loader = DataLoader(
        folder(root, augmenting()), 2, True, generator=generator, on_error="drop", device="cpu"
    )
    loader = accelerator.prepare(loader)
    assert loader.on_error == "drop"
    before = generator.get_state()
    trained = [mark for batch in loader for mark in marks(*batch)]
    generator.set_state(before)
    rest = accelerate.skip_first_batches(loader, 1)
    assert rest.explain().startswith("Headrace reads")
    resumed = [mark for batch in rest for mark in marks(*batch)]
    validation = accelerator.prepare(DataLoader(Files(root), 3, num_workers=1, device="cpu"))
    validated = labels_of(map(accelerator.gather_for_metrics, validation))
    assert "decoded and transformed" in validation.explain()

    sampler = torch.utils.data.DistributedSampler(range(16))
    with pytest.raises(ArgumentError, match="divides that shard again"):
        accelerator.prepare(DataLoader(folder(root), 2, sampler=sampler))
    iterator = plugin.DALIGenericIterator(sharded(), ["y"], reader_name="Reader")
    for batches in (iterator, plugin.image_loader(root, 2, size=4, device="cpu")):
        wrapped = accelerator.prepare(torch.utils.data.DataLoader(Wrapped(batches), None))
        if accelerator.is_main_process:  # which alone reads
            with pytest.raises(ArgumentError, match="num_shards=1"):
                next(iter(wrapped))
    whole = plugin.image_loader(root, 2, size=4, device="cpu", shard_id=0, num_shards=1)
    advised = labels_of(accelerator.prepare(torch.utils.data.DataLoader(Wrapped(whole), None)))
    return {"trained": trained, "resumed": resumed, "validated": validated, "advised": advised}


def as_features(transform, image, index):
    return {"pixel_values": transform(image), "labels": index}


def with_transformers():
    plugin.install_data_loader()

    def train(**arguments):
        settings = TrainingArguments(
            place / "trainer",
            per_device_train_batch_size=2,
            num_train_epochs=2,
            save_steps=1,
            use_cpu=True,
            ddp_backend="gloo",
            report_to=[],
            disable_tqdm=True,
            dataloader_num_workers=1,
        )
        training = Files(root, as_features, augmenting())
        trainer = Trainer(
            Model(), settings, train_dataset=training, eval_dataset=Files(root, as_features)
        )
        trainer.train(**arguments)
        trainer.evaluate()
        assert "decoded and transformed" in trainer.get_train_dataloader().explain()
        return trainer.model

    whole = train()
    dist.barrier()
    resumed = [
        train(resume_from_checkpoint=f"{place}/trainer/checkpoint-{n}").trained for n in (5, 1)
    ]
    return {"trained": whole.trained, "validated": whole.validated, "resumed": resumed}


def run(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    warnings.simplefilter("error", HeadraceWarning)
    dist.init_process_group("gloo", f"file://{place}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    alike = DataLoader(folder(root, augmenting()), 16, device="cpu")
    results = {
        "equal_seeds": marks(*next(iter(alike))),
        "lightning": with_lightning(),
        "accelerate": with_accelerate(),
        "transformers": with_transformers(),
    }
    (place / f"{rank}.json").write_text(json.dumps(results))
    dist.barrier()


ranks = [multiprocessing.get_context("fork").Process(target=run, args=[rank]) for rank in range(2)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(any(process.exitcode for process in ranks))
