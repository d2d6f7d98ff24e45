"""A native Loader under Lightning, Accelerate and Hugging Face's Trainer."""

import copy
import pickle
import subprocess
import sys

import pytest
import ringfeed
from trainers import indices, run

pytest.importorskip("transformers")

import accelerate
import framework_runs
import torch
from framework_runs import RUNS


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
def test_a_pickled_loader_goes_on_from_the_same_place(numbers, transform, workers):
    loader = numbered_loader(numbers, transform=transform, workers=workers)
    unused = pickle.loads(pickle.dumps(loader))
    batches = iter(loader)
    first = indices([next(batches)])
    used = copy.deepcopy(loader)
    rest = indices(batches)
    assert (indices(unused), indices(used)) == (first + rest, rest)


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


def test_lightning_moves_on_to_other_data_between_epochs(data, tmp_path):
    (folder := data / "curriculum").mkdir()
    _, trainer = framework_runs.fit(folder, "fixed", max_epochs=1)
    trainer.save_checkpoint(tmp_path / "first.ckpt")
    module, _ = framework_runs.fit(folder, "packed", tmp_path / "first.ckpt", max_epochs=2)
    assert [it[2] for it in module.seen] == framework_runs.plain_epochs(folder, "packed")[1]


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
        ({}, {"data_collator": dict}, "as collate_fn"),
    ],
)
def test_trainer_refuses_what_would_be_ignored(settings, objects, cause, numbers, tmp_path):
    objects = {**objects, "train_dataset": numbered_loader(numbers)}
    with pytest.raises(ValueError, match=cause):
        framework_runs.hub_trainer(tmp_path, framework_runs.Model(), settings, **objects).train()
