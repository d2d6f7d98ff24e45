"""A native Loader under Lightning, Accelerate and Hugging Face's Trainer."""

import copy
import pickle
import subprocess
import sys
import types

import pytest
import ringfeed
from trainers import indices, run

pytest.importorskip("transformers")

import accelerate
import framework_runs
import lightning
import torch
from framework_runs import RUNS, fit, lightning_trainer, numbered, plain_epochs, training_loader


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    framework_runs.write_data(folder)
    return folder


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """One launch for all, since importing the frameworks takes longer than running them."""
    folder = tmp_path_factory.mktemp("ranks")
    framework_runs.write_data(folder)
    launch = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = [sys.executable, "-m", *launch, framework_runs.__file__, folder]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("name", RUNS)
def test_one_rank(name, data):
    framework_runs.perform(name, data)


@pytest.mark.parametrize("name", RUNS)
def test_two_ranks(name, two_ranks):
    assert two_ranks.stdout.split().count(name) == 2, two_ranks.stderr[-6000:]


def numbered_loader(numbers, **options):
    return ringfeed.Loader(numbers, batch_size=10, shuffle=True, **options)


def test_an_iterator_that_has_not_begun_follows_the_loader(numbers):
    loader = numbered_loader(numbers)
    batches = iter(loader)
    loader.set_epoch(2)
    assert indices(batches) == indices(numbered_loader(numbers, epoch=2))


@pytest.mark.parametrize(("transform", "workers"), [(None, 1), (dict, 1), (dict, 0)])
def test_a_pickled_loader_gives_what_its_next_loop_would(numbers, transform, workers):
    loader = numbered_loader(numbers, transform=transform, workers=workers)
    unused = pickle.loads(pickle.dumps(loader))
    next(iter(loader))
    used = copy.deepcopy(loader)
    assert indices(used) == indices(loader) == indices(numbered_loader(numbers, epoch=1))
    assert indices(unused) == indices(numbered_loader(numbers))


def test_a_loader_that_has_not_begun_opens_again_in_a_forked_rank(numbers, tmp_path):
    script = """
        loader = ringfeed.Loader(source, batch_size=10, transform=dict, workers=1)
        if not os.fork():
            os.environ.update(RANK="1", WORLD_SIZE="2")
            print(len(list(loader)))
            sys.exit()
        os.wait()
        print(len(list(loader)), loader.stats()["server_restarts"])
    """
    assert run(tmp_path, numbers, script) == "5\n10 0\n"


def test_ranks_that_appear_after_a_look_at_a_batch_count(numbers, monkeypatch):
    loader = numbered_loader(numbers)
    next(iter(loader))
    group = types.SimpleNamespace(is_available=lambda: True, is_initialized=lambda: True)
    group.get_rank, group.get_world_size = lambda: 1, lambda: 2
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    assert indices(loader) == indices(numbered_loader(numbers, epoch=1, rank=1, world_size=2))


@pytest.fixture
def folder(data, request):
    (data / request.node.name).mkdir()
    return data / request.node.name


@pytest.mark.parametrize("bound", [{}, {"max_steps": 99}], ids=["epochs", "steps"])
def test_lightning_moves_on_to_other_data_between_epochs(folder, bound):
    _, trainer = fit(folder, "fixed", max_epochs=1)
    trainer.save_checkpoint(folder / "first.ckpt")
    module, _ = fit(folder, "packed", folder / "first.ckpt", max_epochs=2, **bound)
    assert [it[2] for it in module.seen] == plain_epochs(folder, "packed")[1]


def test_lightning_saves_the_place_after_validating(folder):
    first, trainer = fit(folder, "fixed", max_steps=6)
    trainer.validate(first, framework_runs.loader_of(folder, fields="x"), verbose=False)
    trainer.save_checkpoint(folder / "late.ckpt")
    second, _ = fit(folder, "fixed", folder / "late.ckpt", max_steps=12)
    assert first.seen + second.seen == numbered(plain_epochs(folder, "fixed"))


@pytest.mark.parametrize("hook", ["on_before_batch_transfer", "on_before_backward"])
def test_lightning_trains_again_on_the_batch_that_an_exception_met(folder, hook):
    def fail(value, *_):
        return 1 / 0 if trainer.global_step == 5 and trainer.training else value

    first = framework_runs.Module()
    setattr(first, hook, fail)
    saver = lightning.pytorch.callbacks.OnExceptionCheckpoint(folder, "failed")
    trainer = lightning_trainer(folder, max_epochs=3, callbacks=saver, enable_checkpointing=True)
    with pytest.raises(ZeroDivisionError):
        trainer.fit(first, training_loader(folder, "fixed"))
    second, _ = fit(folder, "fixed", folder / "failed.ckpt", max_epochs=3)
    assert second.seen == numbered(plain_epochs(folder, "fixed"))[5:]


@pytest.mark.parametrize("mode", ["min_size", "max_size", "max_size_cycle"])
def test_lightning_resumes_several_loaders(folder, mode):
    class Module(framework_runs.Module):
        def training_step(self, batch, index):
            self.seen.append([it and it["x"].tolist() for it in batch])
            return self.weight.sum()

    def run(checkpoint=None, **options):
        sizes = (dict(batch_size=it, fields="x", shuffle=True) for it in (12, 25))
        loaders = [framework_runs.loader_of(folder, **it) for it in sizes]
        module, both = Module(), lightning.pytorch.utilities.CombinedLoader(loaders, mode)
        lightning_trainer(folder, max_epochs=2, **options).fit(module, both, ckpt_path=checkpoint)
        return module.seen

    saver = framework_runs.SaveEverywhere(folder, ["batch_end"])
    whole = run(callbacks=saver)
    for path, done in list(saver.saved.items())[:4]:
        assert run(path) == whole[done:]


def test_lightning_gives_an_unshuffled_loader_each_epoch_in_turn(folder):
    loader = framework_runs.loader_of(folder, batch_size=4, pad=0, sample_seeds=True)
    module = framework_runs.Module()
    options = dict(max_epochs=4, limit_train_batches=1, reload_dataloaders_every_n_epochs=1)
    lightning_trainer(folder, **options).fit(module, loader)
    assert len({seeds[0] for _, _, (_, seeds) in module.seen}) == 4
    with pytest.raises(ValueError, match="on a second one"):
        lightning_trainer(folder, max_epochs=1).fit(module, loader, loader)


def test_a_prepared_epoch_outlasts_an_exception(numbers):
    loader = ringfeed.Loader(numbers, 25, transform=lambda it: {"x": 1 // int(it["label"] - 30)})
    batches = iter(accelerate.Accelerator(cpu=True).prepare(loader))
    assert isinstance(next(batches)["x"], torch.Tensor)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert indices(batches) == list(range(50, 100))


def test_only_accelerate_takes_a_loader_for_torchs(numbers):
    accelerator, loader = accelerate.Accelerator(cpu=True), numbered_loader(numbers)
    assert accelerator.prepare(loader) is loader
    assert not isinstance(loader, torch.utils.data.DataLoader)
    with pytest.raises(AttributeError, match="needs no skip_first_batches"):
        accelerator.skip_first_batches(loader, 1)


@pytest.mark.parametrize(
    ("settings", "objects", "cause"),
    [
        ({"per_device_train_batch_size": 4}, {}, "its batch_size is 10"),
        ({"auto_find_batch_size": True}, {}, "auto_find_batch_size"),
        ({"data_seed": 3}, {}, "the Loader's seed"),
        ({}, {"data_collator": dict}, "as collate_fn"),
    ],
)
def test_trainer_refuses_what_would_be_ignored(settings, objects, cause, numbers, tmp_path):
    objects = {**objects, "train_dataset": numbered_loader(numbers)}
    with pytest.raises(ValueError, match=cause):
        framework_runs.hub_trainer(tmp_path, framework_runs.Model(), settings, **objects).train()
