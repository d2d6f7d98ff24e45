"""Short fits under training frameworks, each with one of ringfeed's workers killed on the way."""

import os
import signal
import subprocess
import sys
import textwrap

import accelerate
import datasets
import lightning
import numpy as np
import pytest
import ringfeed.torch
import torch
import transformers
from datasets_in_python import Calls
from trainers import run

pytestmark = pytest.mark.filterwarnings("error:ringfeed")

ROWS, BATCH = 96, 4


def sample(key):
    return {
        "x": torch.rand(3) + key / ROWS,
        "labels": torch.tensor([key / ROWS]),
        "pid": os.getpid(),
    }


class Model(torch.nn.Module):
    """At its fifth step it may kill the worker that made the batch."""

    def __init__(self, kills):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3, 1)
        self.kills = kills
        self.seen = []

    def forward(self, x, labels, pid):
        self.seen.append(labels.flatten().tolist())
        if self.kills and len(self.seen) == 5:
            with open(f"/proc/{pid[0]}/comm") as name:
                assert name.read() == "ringfeed-worker\n"
            os.kill(int(pid[0]), signal.SIGKILL)
        return {"loss": torch.nn.functional.mse_loss(self.layer(x), labels)}


class Module(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def lightning_trainer(folder, **options):
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **options)


def our_loader():
    return ringfeed.torch.DataLoader(Calls(ROWS, sample), BATCH, shuffle=True, num_workers=2)


def fit_with_lightning(model, folder):
    lightning_trainer(folder, max_epochs=2).fit(Module(model), our_loader())


def fit_with_accelerate(model, folder):
    accelerator = accelerate.Accelerator(cpu=True)
    stock = torch.utils.data.DataLoader(Calls(ROWS, sample), BATCH, shuffle=True, num_workers=2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, stock)
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()


def fit_with_trainer(model, folder):
    arguments = transformers.TrainingArguments(
        str(folder),
        use_cpu=True,
        num_train_epochs=2,
        per_device_train_batch_size=BATCH,
        dataloader_num_workers=2,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=Calls(ROWS, sample)).train()


@pytest.fixture
def installed():
    ringfeed.torch.install()
    yield
    ringfeed.torch.uninstall()


@pytest.mark.parametrize("fit", [fit_with_lightning, fit_with_accelerate, fit_with_trainer])
def test_a_killed_worker_changes_no_weight(fit, tmp_path, caplog, request):
    if fit is not fit_with_lightning:
        request.getfixturevalue("installed")
    whole = Model(kills=False)
    fit(whole, tmp_path)
    killed = Model(kills=True)
    fit(killed, tmp_path)
    assert "was killed by SIGKILL" in caplog.text
    assert len(killed.seen) == 2 * ROWS // BATCH and killed.seen == whole.seen
    assert torch.equal(killed.layer.weight, whole.layer.weight)


@pytest.mark.parametrize("steps", [10, ROWS // BATCH])
def test_lightning_resumes_from_its_checkpoint(steps, tmp_path):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "at", every_n_train_steps=steps)
    first, second = Model(kills=False), Model(kills=False)
    lightning_trainer(tmp_path, max_steps=steps, callbacks=saver).fit(Module(first), our_loader())
    trainer = lightning_trainer(tmp_path, max_epochs=2, enable_checkpointing=False)
    trainer.fit(Module(second), our_loader(), ckpt_path=tmp_path / "at.ckpt")
    keys = [round(it * ROWS) for batch in first.seen + second.seen for it in batch]
    assert sorted(keys[:ROWS]) == sorted(keys[ROWS:]) == list(range(ROWS))


def test_accelerates_ranks_share_out_the_samples_as_with_torchs_workers(tmp_path):
    script = """
        import accelerate, random, torch, ringfeed.torch

        class Drawn(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(random.sample(range(64), 64))

        each_reads = accelerate.DataLoaderConfiguration(dispatch_batches=False)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=each_reads)
        seen = []
        for _ in range(2):
            accelerate.utils.set_seed(1)
            loader = accelerator.prepare(torch.utils.data.DataLoader(Drawn(), 4, num_workers=1))
            seen.append(torch.cat([accelerator.gather(it) for it in loader]).tolist())
            ringfeed.torch.install()
        accelerator.end_training()
        assert accelerator.num_processes == 2
        assert seen[0] == seen[1] and sorted(seen[1]) == list(range(64))
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    launch = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([sys.executable, "-m", *launch, tmp_path / "train.py"], check=True)


class Mining(torch.utils.data.Sampler):
    def __init__(self, module):
        self.module = module

    def __len__(self):
        return ROWS

    def __iter__(self):
        return iter(torch.randperm(ROWS).tolist())


def test_a_sampler_may_hold_the_module(tmp_path):
    def fit(steps, **options):
        module = Module(Model(kills=False))
        dataset, sampler = Calls(ROWS, sample), Mining(module)
        loader = ringfeed.torch.DataLoader(dataset, BATCH, sampler=sampler, num_workers=2)
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "at", every_n_train_steps=10)
        lightning_trainer(tmp_path, max_steps=steps, callbacks=saver).fit(module, loader, **options)
        return module.model.layer.weight

    whole = fit(15)
    assert torch.equal(fit(15, ckpt_path=tmp_path / "at.ckpt"), whole)


def test_hugging_face_datasets_mapped_and_streamed(tmp_path):
    datasets.Dataset.from_dict({"x": range(ROWS)}).save_to_disk(tmp_path / "rows")
    rows = datasets.load_from_disk(tmp_path / "rows").with_format("torch")
    stream = rows.to_iterable_dataset(4).map(lambda row: {"x": row["x"] + 1})

    def values(batches):
        return [it["x"].tolist() for it in batches]

    for dataset in (rows, stream.shuffle(seed=1, buffer_size=9), stream):
        ours, theirs = (
            kind(dataset, BATCH, num_workers=2)
            for kind in (ringfeed.torch.DataLoader, torch.utils.data.DataLoader)
        )
        assert values(ours) == values(theirs)
    batches = iter(ours)
    next(batches), next(batches), next(batches)
    again = ringfeed.torch.DataLoader(stream, BATCH, num_workers=2)
    again.load_state_dict(ours.state_dict())
    assert values(again) == values(batches)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork", "ddp_spawn"])
def test_lightning_starts_the_ranks_itself(strategy, tmp_path):
    """The loader is made before any sign of them, with the older name of Lightning's package."""
    np.save(tmp_path / "x.npy", np.zeros((100, 4), np.float32))
    np.save(tmp_path / "label.npy", np.arange(100))
    numbers = {name: tmp_path / f"{name}.npy" for name in ("x", "label")}
    script = f"""
        import logging, warnings, pytorch_lightning as pl, torch
        warnings.simplefilter("ignore")
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.ERROR)

        class Module(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)

            def training_step(self, batch):
                with open(f"epoch{{self.current_epoch}}", "a") as file:
                    file.write("".join(f"{{it}} " for it in batch["label"].tolist()))
                return self.layer(batch["x"]).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0)

        if __name__ == "__main__":
            loader = ringfeed.Loader(source, 15, shuffle=True, transform=dict, workers=1)
            options = dict(accelerator="cpu", devices=2, strategy="{strategy}", barebones=True)
            pl.Trainer(max_epochs=2, **options).fit(Module(), loader)
    """
    run(tmp_path, numbers, script, ["env", "GLOO_SOCKET_IFNAME=lo"])
    first, second = ((tmp_path / f"epoch{it}").read_text().split() for it in range(2))
    assert sorted(map(int, first)) == sorted(map(int, second)) == list(range(100))
    assert set(first[:15]) != set(second[:15])
