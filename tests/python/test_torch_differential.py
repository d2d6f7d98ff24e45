"""Random programs, run under torch's loader and under the drop-in with kills and a resume.

PROGRAMS sets how many. Each is a function of its number.
"""

import copy
import itertools
import json
import os
import random
import signal

import numpy as np
import owning
import pytest
from datasets_in_python import die_once
from trainers import ending

torch = pytest.importorskip("torch")

from batches import assert_same  # noqa: E402
from ringfeed.torch import DataLoader  # noqa: E402
from torch.utils import data  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:ringfeed", "ignore:This DataLoader will create")

SIZE = 45
EPOCHS = 3


class Samples:
    def __init__(self, draw, seeds_itself, on_read):
        self.draw, self.seeds_itself, self.on_read = draw, seeds_itself, on_read
        self.tensors = torch.Generator().manual_seed(9)
        self.scale = 1

    def read(self, key):
        info = data.get_worker_info()
        if self.seeds_itself:
            self.seeds_itself = False
            np.random.seed(info.id)
        noise = [random.gauss(0, 1), np.random.rand(), self.draw()]
        self.on_read(key)
        return {
            "key": key * self.scale,
            "noise": np.array(noise),
            "tensor": torch.rand(2) + torch.rand(2, generator=self.tensors),
            "who": (f"worker {info.id}", info.seed, torch.initial_seed()),
        }


class Indexed(Samples, data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, key):
        return self.read(int(key))


class Together(Indexed):
    def __getitems__(self, keys):
        return [self[it] for it in random.sample(keys, len(keys))]


class Raising(Together):
    def __getitem__(self, key):
        return super().__getitem__(key) if key != 13 else {}[key]


class Shuffled(Samples, data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        keys = list(range(info.id, SIZE - 5 * info.id, info.num_workers))
        random.shuffle(keys)
        return map(self.read, keys)


class Stateful(Samples, data.IterableDataset):
    done = 0

    def __iter__(self):
        info = data.get_worker_info()
        self.done, start = vars(self).get("start", 0), vars(self).pop("start", 0)
        for key in range(info.id, SIZE, info.num_workers)[start:]:
            self.done += 1
            yield self.read(key)

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


class OwnOrder(data.Sampler):
    def __init__(self):
        self.generator = np.random.default_rng(2)

    def __iter__(self):
        return iter(self.generator.permutation(SIZE).tolist())


def jitter(samples):
    return [it["key"] for it in samples], torch.rand(1), samples[random.randrange(len(samples))]


def seed_globals(worker_id):
    np.random.seed(worker_id)
    random.seed(data.get_worker_info().seed // 2)


def replace_generator(worker_id):
    data.get_worker_info().dataset.tensors = torch.Generator().manual_seed(worker_id)


ORDERS = [
    lambda: {},
    lambda: dict(shuffle=True),
    lambda: dict(shuffle=True, generator=torch.Generator().manual_seed(1)),
    lambda: dict(sampler=data.WeightedRandomSampler(range(1, SIZE + 1), SIZE)),
    lambda: dict(sampler=data.DistributedSampler(range(SIZE), 2, 1)),
    lambda: dict(sampler=OwnOrder()),
]


class Program:
    def __init__(self, number):
        pick = random.Random(number)
        self.kind = pick.choice([Indexed, Indexed, Together, Raising, Shuffled, Stateful])
        is_stream = issubclass(self.kind, data.IterableDataset)
        self.order = pick.choice(ORDERS[:1] if is_stream else ORDERS)
        self.owner = pick.choice(owning.OWNERS)
        self.seeds_itself = pick.random() < 0.2
        self.options = dict(
            batch_size=pick.choice([None, 2, 4]),
            num_workers=pick.choice([1, 2, 3]),
            prefetch_factor=pick.choice([1, 2, 4]),
            persistent_workers=pick.random() < 0.5,
            worker_init_fn=pick.choice([None, seed_globals, replace_generator]),
        )
        if self.options["batch_size"]:
            self.options.update(
                drop_last=pick.random() < 0.5, collate_fn=pick.choice([None, jitter])
            )
        self.lengths = [pick.choice([None, None, 3]) for _ in range(EPOCHS)]
        self.deadly_keys = pick.sample(range(SIZE), 2)
        self.kills_server_at = pick.choice([None, (pick.randrange(EPOCHS), 2)])
        self.resumes_at = pick.choice([None, *itertools.product(range(EPOCHS), [0, 2])])

    def loader(self, kind, on_read):
        dataset = self.kind(self.owner(), self.seeds_itself, on_read)
        return kind(dataset, **self.order(), **self.options)

    def run(self, kind, folder=None):
        """With a folder to keep count in, it has faults."""
        epoch = 0

        def on_read(key):
            if folder and key in self.deadly_keys:
                die_once(folder, f"{epoch}-{key}")

        torch.manual_seed(7), random.seed(7), np.random.seed(7)
        loader, seen = self.loader(kind, on_read), []
        for epoch, length in enumerate(self.lengths):
            if isinstance(loader.sampler, data.DistributedSampler):
                loader.sampler.set_epoch(epoch)
            batches = iter(loader)
            # Workers that have started must not see this, nor must their replacements.
            if not self.resumes_at:
                loader.dataset.scale += 1
            for step in itertools.islice(itertools.count(), length):
                if folder and (epoch, step) == self.kills_server_at:
                    with ending(server := loader.stats()["server_pid"]):
                        os.kill(server, signal.SIGKILL)
                if folder and (epoch, step) == self.resumes_at:
                    state = json.loads(json.dumps(loader.state_dict()))
                    if not is_failure(seen[-1:] if step else []):
                        loader = self.loader(kind, on_read)
                        loader.load_state_dict(state)
                        batches = iter(loader)
                try:
                    seen.append(copy.deepcopy(next(batches)))
                except KeyError:
                    seen.append("failed")
                except StopIteration:
                    break
        return seen, torch.rand(1), random.random(), np.random.rand()


def is_failure(batches):
    """A state that is saved after one has that batch still to come."""
    return any(isinstance(it, str) for it in batches)


@pytest.mark.parametrize("number", range(int(os.environ.get("PROGRAMS", 12))))
def test_the_same_batches(number, tmp_path):
    program = Program(number)
    print(vars(program))
    expected = program.run(data.DataLoader)
    assert len(expected[0]) >= 9
    assert_same(program.run(DataLoader, tmp_path), expected)


def test_a_map_style_dataset_may_end_the_loop_itself():
    class Short(Indexed):
        def read(self, key):
            return key if key < 5 else next(iter(()))

    for kind in data.DataLoader, DataLoader:
        assert [int(it) for it in kind(Short(None, False, None), num_workers=2)] == [0, 1, 2, 3, 4]
