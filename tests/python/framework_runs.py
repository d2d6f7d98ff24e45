"""Runs under Lightning, Accelerate and Trainer that hold on any number of ranks.

test_frameworks.py calls each on one rank, and has torchrun run this file for two.
"""

import contextlib
import json
import logging
import os
import random
import sys
import traceback
import warnings
from pathlib import Path

import accelerate
import lightning
import numpy as np
import pytest
import ringfeed
import ringfeed.transformers
import torch
import transformers

WORLD = int(os.environ.get("WORLD_SIZE", 1))
SAMPLES, EPOCHS = 45, 3
RUNS = {}

# Under these, the epochs differ in length.
ORDERS = {
    "fixed": dict(batch_size=12 // WORLD, pad=0),
    "packed": dict(batch_size=2, packing=True, seq_len=(80, 36)[WORLD - 1], window=16),
    "rolled": dict(batch_size=12 // WORLD, pad=0, last_batch="rollover"),
}

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


def run(*cases):
    def register(function):
        for case in cases or [()]:
            case = case if isinstance(case, tuple) else (case,)
            RUNS["-".join([function.__name__, *map(str, case)])] = function, case

    return register


def write_data(folder):
    """Sample i has `x` i, and `input_ids` of its own length."""
    lengths = random.Random(0).choices(range(2, 20), k=SAMPLES)
    rows = ({"x": i, "input_ids": [i] * n} for i, n in enumerate(lengths))
    (folder / "rows.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))


def loader_of(folder, **options):
    return ringfeed.Loader(folder.parent / "rows.jsonl", workers=0, **options)


def training_loader(folder, order):
    return loader_of(folder, shuffle=True, sample_seeds=True, **ORDERS[order])


def summary(batch):
    """The seeds stand for whatever is random in a sample."""
    seeds = batch["__seed__"]
    return batch["input_ids"].tolist(), [it.tolist() for it in seeds]


def plain_epochs(folder, order):
    loader = training_loader(folder, order)
    epochs = [[summary(it) for it in loader] for _ in range(EPOCHS)]
    assert order == "fixed" or len({len(it) for it in epochs}) > 1
    assert epochs[0] != epochs[1]
    return epochs


def barrier():
    if WORLD > 1:
        torch.distributed.barrier()


class Module(lightning.LightningModule):
    def __init__(self, loader=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen, self.validated, self.loader = [], [], loader

    def on_train_epoch_start(self):
        if self.loader:
            self.loader.set_epoch(self.current_epoch)

    def training_step(self, batch, index):
        assert isinstance(batch["input_ids"], torch.Tensor)
        self.seen.append((self.current_epoch, index, summary(batch)))
        return self.weight.sum()

    def validation_step(self, batch, index):
        if not index and not self.trainer.sanity_checking:
            self.validated.append(self.current_epoch)
        self.log("x", batch["x"].double().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class SaveEverywhere(lightning.Callback):
    """Notes how many batches each checkpoint comes after."""

    def __init__(self, folder, hooks):
        self.folder, self.hooks, self.saved = folder, hooks, {}

    def save(self, hook, trainer, module):
        if hook in self.hooks and not trainer.sanity_checking:
            path = self.folder / f"{hook}-{trainer.global_step}.ckpt"
            trainer.save_checkpoint(path)
            self.saved[path] = trainer.global_step

    def on_train_epoch_start(self, *objects):
        self.save("epoch_start", *objects)

    def on_train_batch_start(self, *objects):
        self.save("batch_start", *objects[:2])

    def on_train_batch_end(self, *objects):
        self.save("batch_end", *objects[:2])

    def on_validation_end(self, *objects):
        self.save("validation_end", *objects)

    def on_train_epoch_end(self, *objects):
        self.save("epoch_end", *objects)


HOOKS = ("epoch_start", "batch_start", "batch_end", "validation_end", "epoch_end")


def lightning_trainer(folder, **options):
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    options = {"enable_checkpointing": False, "devices": WORLD} | options
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **options)


def fit(folder, order, checkpoint=None, sets_epoch=False, **options):
    loader = training_loader(folder, order)
    module = Module(loader if sets_epoch else None)
    trainer = lightning_trainer(folder, **options)
    trainer.fit(module, loader, loader_of(folder, batch_size=11, fields="x"), ckpt_path=checkpoint)
    barrier()
    return module, trainer


def numbered(epochs, limit=None):
    return [(e, i, it) for e, epoch in enumerate(epochs) for i, it in enumerate(epoch[:limit])]


@run(("fixed", "epochs"), ("fixed", "limit"), ("packed", "steps"), ("rolled", "epochs"))
def lightning_resumes_from_any_checkpoint(folder, order, bound):
    expected = numbered(plain_epochs(folder, order), 2 if bound == "limit" else None)
    options = {"max_steps": len(expected)} if bound == "steps" else {"max_epochs": EPOCHS}
    options |= {"limit_train_batches": 2, "sets_epoch": True} if bound == "limit" else {}
    saver = SaveEverywhere(folder, HOOKS)
    whole, _ = fit(folder, order, callbacks=saver, **options)
    assert whole.seen == expected
    assert whole.validated == list(range(EPOCHS))
    assert {it.name.split("-")[0] for it in saver.saved} == set(HOOKS)
    second = [step for step, (epoch, *_) in enumerate(expected) if epoch == 1]
    places = {second[1], second[-1] + 1} | ({0, second[-1], len(expected)} if WORLD == 1 else set())
    for path, done in saver.saved.items():
        if done in places:
            assert fit(folder, order, path, **options)[0].seen == expected[done:], path.name


@run(("fixed", "max_epochs"), ("packed", "max_epochs"), ("fixed", "max_steps"))
def lightning_goes_on_job_after_job(folder, order, bound):
    """From its default checkpoint, after each epoch or after every third step."""
    expected = numbered(plain_epochs(folder, order))
    ends = range(1, EPOCHS + 1) if bound == "max_epochs" else range(3, len(expected) + 1, 3)
    seen, checkpoint = [], None
    for end in ends:
        module, trainer = fit(folder, order, checkpoint, enable_checkpointing=True, **{bound: end})
        seen += module.seen
        checkpoint = trainer.strategy.broadcast(trainer.checkpoint_callback.best_model_path)
    assert seen == expected


@run()
def lightning_goes_on_after_being_told_to_stop(folder):
    class Stop(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == 6

    first, trainer = fit(folder, "fixed", max_epochs=EPOCHS, callbacks=Stop())
    trainer.save_checkpoint(folder / "stopped.ckpt")
    second, _ = fit(folder, "fixed", folder / "stopped.ckpt", max_epochs=EPOCHS)
    assert len(first.seen) == 6
    assert first.seen + second.seen == numbered(plain_epochs(folder, "fixed"))


@run()
def lightning_places_loaders_that_are_made_each_epoch(folder):
    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            return training_loader(folder, "packed")

    module = Module()
    trainer = lightning_trainer(folder, max_epochs=EPOCHS, reload_dataloaders_every_n_epochs=1)
    trainer.fit(module, Data())
    assert module.seen == numbered(plain_epochs(folder, "packed"))


@run()
def lightning_counts_each_sample_once(folder):
    loader = loader_of(folder, batch_size=11, fields="x", shuffle=True)
    (result,) = lightning_trainer(folder).validate(Module(), loader, verbose=False)
    assert result["x"] == pytest.approx((SAMPLES - 1) / 2)


def accelerate_job(folder, order, steps, resumes):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = torch.nn.Linear(1, 1)
    model, loader = accelerator.prepare(model, training_loader(folder, order))
    if resumes:
        accelerator.load_state(folder / "state")
        # These steps sync nothing, so one rank could save over what the other is still loading.
        accelerator.wait_for_everyone()
    seen = []
    for epoch in range(loader.epoch, EPOCHS):
        for batch in loader:
            with accelerator.accumulate(model):
                seen.append((epoch, summary(batch), accelerator.sync_gradients))
            if len(seen) == steps:
                accelerator.save_state(folder / "state")
                accelerator.wait_for_everyone()
                return seen
    return seen


@run("fixed", "packed")
def accelerate_resumes_anywhere(folder, order):
    epochs = plain_epochs(folder, order)
    expected = [
        (number, batch, step % 3 == 0 or step == len(epoch))
        for number, epoch in enumerate(epochs)
        for step, batch in enumerate(epoch, 1)
    ]
    assert accelerate_job(folder, order, None, False) == expected
    lengths = [len(it) for it in epochs]
    for jobs in (lengths, [1, lengths[0], None]):
        seen = [
            it for n, steps in enumerate(jobs) for it in accelerate_job(folder, order, steps, n)
        ]
        assert seen == expected


@run()
def accelerate_ends_a_schedule_on_the_last_step(folder):
    accelerator, loader = accelerate.Accelerator(cpu=True), training_loader(folder, "fixed")
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 1)
    steps = len(loader) * accelerator.num_processes
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    if WORLD > 1:
        with pytest.raises(ValueError, match="prepare the loader first"):
            accelerator.prepare(loader, schedule)
    loader = accelerator.prepare(loader)
    optimizer, schedule = accelerator.prepare(optimizer, schedule)
    for _ in loader:
        schedule.step()
    assert schedule.get_last_lr() == [0]


EVALUATIONS = {
    "keep": dict(batch_size=4),
    "pad": dict(batch_size=4, last_batch="pad"),
    "single": dict(batch_size=1, last_batch="pad"),
    "buckets": dict(batch_size=4, last_batch="pad", buckets=3),
    "max_tokens": dict(max_tokens=50),
}


@run(*EVALUATIONS)
def accelerate_gathers_each_sample_once(folder, kind):
    accelerator = accelerate.Accelerator(cpu=True)
    numbers, pairs, names = [], [], []
    for batch in accelerator.prepare(loader_of(folder, pad=0, **EVALUATIONS[kind])):
        x = batch["x"]
        numbers += accelerator.gather_for_metrics(x).tolist()
        pairs += zip(*accelerator.gather_for_metrics((x, x[:, None] * 2)), strict=True)
        names += accelerator.gather_for_metrics([str(it) for it in x.tolist()])
    assert sorted(numbers) == list(range(SAMPLES))
    assert [(int(x), int(twice)) for x, twice in pairs] == [(x, 2 * x) for x in numbers]
    assert names == [str(it) for it in numbers]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen = []

    def forward(self, input_ids, __seed__=None, x=None, labels=None):
        if self.training:
            self.seen.append(summary({"input_ids": input_ids, "__seed__": __seed__}))
            return {"loss": ((self.weight - input_ids.float().mean()) ** 2 * torch.rand(1)).sum()}
        return {"loss": x.double().mean(), "logits": x}


def hub_trainer(folder, model, settings=(), **objects):
    quiet = dict(report_to=[], disable_tqdm=True, logging_strategy="no")
    settings = dict(use_cpu=True, learning_rate=0.1, optim="sgd", **quiet) | dict(settings)
    arguments = transformers.TrainingArguments(folder, **settings)
    trainer = ringfeed.transformers.Trainer(model, arguments, **objects)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


@run(("fixed", 1, "steps"), ("packed", 2, "steps"), ("packed", 1, "epoch"), ("rolled", 1, "epoch"))
def trainer_resumes_from_any_checkpoint(folder, order, accumulation, strategy):
    def train(output, checkpoint=None):
        settings = dict(num_train_epochs=EPOCHS, gradient_accumulation_steps=accumulation)
        settings |= dict(save_strategy="no" if checkpoint else strategy, save_steps=1)
        model = Model()
        trainer = hub_trainer(output, model, settings, train_dataset=training_loader(folder, order))
        trainer.train(checkpoint)
        barrier()
        return model, trainer.state

    epochs = plain_epochs(folder, order)
    batches = [it for epoch in epochs for it in epoch]
    starts = np.cumsum([0, *map(len, epochs)])
    done_at = [
        starts[n] + min(end, len(epoch))
        for n, epoch in enumerate(epochs)
        for end in range(accumulation, len(epoch) + accumulation, accumulation)
    ]
    whole, state = train(folder)
    assert whole.seen == batches
    assert (state.epoch, state.global_step, state.max_steps) == (EPOCHS, len(done_at), len(done_at))
    checkpoints = sorted(folder.glob("checkpoint-*"))
    assert len(checkpoints) == (EPOCHS if strategy == "epoch" else len(done_at))
    for checkpoint in checkpoints:
        resumed, _ = train(folder / "again", str(checkpoint))
        assert resumed.seen == batches[done_at[int(checkpoint.name.split("-")[1]) - 1] :]
        assert torch.equal(resumed.weight, whole.weight)


@run(*EVALUATIONS)
def trainer_evaluates_each_sample_once(folder, kind):
    def metrics(outcome):
        assert outcome.predictions.tolist() == outcome.label_ids.tolist()
        return {"seen": sorted(outcome.predictions.tolist())}

    loader = loader_of(folder, pad=0, **EVALUATIONS[kind])
    settings = dict(label_names=["x"])
    trainer = hub_trainer(folder, Model(), settings, eval_dataset=loader, compute_metrics=metrics)
    for _ in range(2):
        result = trainer.evaluate()
        assert result["eval_seen"] == list(range(SAMPLES))
        assert result["eval_loss"] == pytest.approx((SAMPLES - 1) / 2)


def perform(name, folder):
    function, case = RUNS[name]
    (folder / name).mkdir(exist_ok=True)
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore")
        function(folder / name, *case)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    for name in sys.argv[2:] or RUNS:
        try:
            perform(name, Path(sys.argv[1]))
        except BaseException:
            traceback.print_exc()
            sys.exit(f"{name} failed")
        barrier()
        os.write(1, f"{name}\n".encode())
    torch.distributed.destroy_process_group()
