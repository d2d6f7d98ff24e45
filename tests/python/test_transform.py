import collections
import itertools
import json
import linecache
import os
import pickle
import random
import textwrap
import threading

import numpy as np
import pytest
import ringfeed
from ringfeed import _core, _options
from ringfeed._batch import _serialized
from ringfeed._fields import unpack_fields
from ringfeed._workers._zygote import Zygote
from trainers import indices, is_view, no_collector, run

both_feeds = pytest.mark.parametrize("workers", [0, 2])


def failing_on(index, make_error):
    def transform(sample):
        if sample["__index__"] == index:
            raise make_error()
        return sample

    return transform


@both_feeds
def test_samples_are_collated(sentences, workers):
    pair = collections.namedtuple("pair", "first second")

    def transform(sample):
        words = sample["text"].split()
        return {
            "count": len(words),
            "word": words[0],
            "ids": [len(word) for word in words],
            "deep": {"pair": pair(np.full(2, sample["id"]), 0.5)},
            "pid": os.getpid(),
        }

    batch = next(
        iter(ringfeed.Loader(sentences, batch_size=3, transform=transform, workers=workers))
    )
    assert (batch["count"].tolist(), batch["word"]) == ([1, 2, 3], ["word0", "word1", "word2"])
    assert [ids.tolist() for ids in batch["ids"]] == [[5], [5, 5], [5, 5, 5]]
    assert type(batch["deep"]["pair"]) is pair
    assert batch["deep"]["pair"].first.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert indices([batch]) == [0, 1, 2]
    assert (batch["pid"][0] == os.getpid()) == (workers == 0)


@both_feeds
def test_a_lambda_for_collate_fn(numbers, workers):
    options = dict(
        batch_size=50, workers=workers, collate_fn=lambda rows: sum(it["label"] for it in rows)
    )
    assert list(ringfeed.Loader(numbers, **options)) == [1225, 3725]
    assert list(ringfeed.Loader(numbers, transform=lambda _: {"label": 2}, **options)) == [100] * 2


def test_it_comes_after_the_image_ops(tmp_path):
    (tmp_path / "pets/cat").mkdir(parents=True)
    (tmp_path / "pets/cat/a.ppm").write_bytes(b"P6 8 8 255\n" + bytes(192))
    loader = ringfeed.Loader(
        tmp_path / "pets", image="center_crop(4)", transform=lambda it: it["image"].size
    )
    assert [batch.tolist() for batch in loader] == [[48]]
    assert loader.stats()["threads"] == 1


def test_packed_rows(tmp_path):
    path = tmp_path / "ids.jsonl"
    path.write_text("".join(json.dumps({"ids": [i] * 4}) + "\n" for i in range(8)))
    options = dict(packing=True, seq_len=8, batch_size=4)
    (plain,), (batch,) = (ringfeed.Loader(path, transform=it, **options) for it in (None, dict))
    assert np.array_equal(batch["ids"], plain["ids"])
    assert list(map(list, batch["__index__"])) == list(map(list, plain["__index__"]))


def test_large_results_are_private_views_that_free_their_slot(pictures):
    def transform(sample):
        sample["image"] += 1
        return sample["image"][::-1], sample["label"]

    loader = ringfeed.Loader(pictures, batch_size=4, transform=transform, max_held=2, workers=2)
    with no_collector():
        for images, labels in itertools.chain(loader, loader):
            assert (is_view(images), is_view(labels)) == (True, False)
            assert (images.T == labels + 1).all()
            images[...] = 0
            del images


def test_collate_fn_may_reuse_its_buffer(pictures):
    """The budget has room for one batch, so the next is made while this one waits for it."""
    buffer = np.zeros(1 << 20, np.uint8)

    def collate_fn(samples):
        buffer[:] = samples[0]["label"]
        return buffer

    loader = ringfeed.Loader(pictures, collate_fn=collate_fn, workers=1, memory="1536K", prefetch=4)
    assert [(it.min(), it.max()) for it in loader] == [(i, i) for i in range(64)]


def test_torch_tensors_and_seeds(pictures):
    torch = pytest.importorskip("torch")

    def transform(sample):
        return {
            "image": sample["image"].permute(2, 0, 1).bfloat16(),
            "noise": torch.rand(2),
            "ragged": np.arange(int(sample["label"])),
            "threads": torch.get_num_threads(),
        }

    options = dict(transform=transform, output="torch", indices=[1, 2, 3], batch_size=3)
    before = torch.get_rng_state()
    (here,), (there,) = (ringfeed.Loader(pictures, workers=it, **options) for it in (0, 1))
    assert torch.equal(torch.get_rng_state(), before)
    assert (there["image"].dtype, is_view(there["image"])) == (torch.bfloat16, True)
    assert all(torch.equal(here[name], there[name]) for name in ("image", "noise", "__index__"))
    assert all(map(torch.equal, here["ragged"], there["ragged"]))
    assert (len(there["noise"].unique()), there["threads"].tolist()) == (6, [1, 1, 1])


def test_a_torch_that_is_imported_late_is_seeded(numbers, tmp_path):
    stand_in = """
        import random
        default_generator = random.Random()
        default_generator.manual_seed = default_generator.seed
        get_rng_state, set_rng_state = default_generator.getstate, default_generator.setstate
        Tensor, Generator = None, random.Random
    """
    (tmp_path / "torch.py").write_text(textwrap.dedent(stand_in))
    script = """
        def transform(sample):
            import torch
            return torch.default_generator.random()

        for workers in 1, 2, 0:
            print(sum(ringfeed.Loader(source, transform=transform, workers=workers)).item())
    """
    assert len(set(run(tmp_path, numbers, script).split())) == 1


def test_each_sample_and_epoch_has_its_own_seed(numbers):
    def open_loader(**options):
        def transform(sample):
            return {"draws": (random.random(), random.gauss(0, 1), np.random.normal())}

        return ringfeed.Loader(numbers, transform=transform, shuffle=True, **options)

    def draws(batches):
        return [row for batch in batches for row in zip(*batch["draws"], strict=True)]

    loader = open_loader(batch_size=10, workers=1)
    first, second = draws(loader), draws(loader)
    assert len({*itertools.chain(*first, *second, *draws(open_loader(seed=1)))}) == 900
    assert draws(open_loader(batch_size=7, workers=3)) == first
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert draws(open_loader(batch_size=3, workers=0)) == first
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    loader.set_epoch(1)
    begun = draws(itertools.islice(loader, 4))
    assert begun + draws(open_loader(batch_size=9, state=loader.state_dict())) == second


def test_collate_fn_is_seeded_and_seeds_can_be_kept(numbers):
    def collate_fn(samples):
        return random.random(), samples[0]["__seed__"]

    options = dict(batch_size=20, sample_seeds="on")
    here, there = (
        list(ringfeed.Loader(numbers, collate_fn=collate_fn, workers=it, **options))
        for it in (0, 2)
    )
    assert (here, len(dict(here))) == (there, 5)
    assert [seed for _, seed in here] == [
        it["__seed__"][0] for it in ringfeed.Loader(numbers, **options)
    ]


@both_feeds
def test_an_exception_names_its_sample_and_the_loop_can_go_on(numbers, workers):
    transform = failing_on(25, lambda: ZeroDivisionError("no luck"))
    loader = ringfeed.Loader(numbers, batch_size=10, transform=transform, workers=workers)
    batches = iter(loader)
    with pytest.raises(ZeroDivisionError, match=r"no luck \(in transform, on sample 25") as caught:
        list(batches)
    if workers:
        assert f'File "{__file__}"' in str(caught.value.__cause__)
        assert "raise make_error()" in str(caught.value.__cause__)
    assert loader.state_dict()["cursor"] == 20
    assert indices(batches) == list(range(30, 100))
    assert loader.epoch == 1


def test_iter_after_an_exception_in_the_last_batch(numbers):
    loader = ringfeed.Loader(numbers, batch_size=50, transform=failing_on(99, KeyError), workers=1)
    for _ in range(2):
        batches = iter(loader)
        assert indices([next(batches)]) == list(range(50))
        with pytest.raises(KeyError):
            next(batches)


def test_exceptions_keep_their_type_and_members(numbers, tmp_path):
    class PickyError(Exception):
        def __init__(self, code, *, hint):
            super().__init__(f"code {code}")
            self.hint = hint

    def error_from(make_error):
        with pytest.raises(Exception) as caught:  # noqa: B017
            list(ringfeed.Loader(numbers, transform=failing_on(0, make_error), workers=1))
        assert "on sample 0" in str(caught.value.__cause__)
        return caught.value

    error = error_from(lambda: PickyError(7, hint="try"))
    assert (type(error), error.hint, str(error)[:10]) == (PickyError, "try", "code 7 (in")
    error = error_from(lambda: open(tmp_path / "absent"))
    assert (type(error), error.filename) == (FileNotFoundError, str(tmp_path / "absent"))
    assert error_from(lambda: json.loads("[,")).pos == 1
    for make_error in SystemExit, lambda: ValueError(threading.Lock()):
        assert type(error_from(make_error)) is ringfeed.WorkerError


@both_feeds
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"transform": lambda _: next(iter(()))}, ringfeed.WorkerError, "StopIteration.*sample 0"),
        ({"transform": lambda _: None}, TypeError, "must return the sample"),
        ({"transform": lambda it: {it["label"]: 1}}, ValueError, "differ in their keys"),
        ({"collate_fn": lambda _: 1 / 0, "on_error": "skip"}, ZeroDivisionError, "in collate_fn"),
    ],
)
def test_mistakes_are_explained(numbers, workers, options, error, words):
    with pytest.raises(error, match=words):
        list(ringfeed.Loader(numbers, batch_size=2, workers=workers, **options))


def test_what_cannot_be_sent_is_explained(numbers):
    with pytest.raises(TypeError, match="while sending the batch"):
        list(ringfeed.Loader(numbers, transform=lambda _: threading.Lock(), workers=1))

    class Fragile:
        def __reduce__(self):
            return int, ("x",)

    with pytest.raises(ValueError, match="worker 0 was starting"):
        list(ringfeed.Loader(numbers, transform=Fragile(), multiprocessing_context="spawn"))


def test_skipping_what_a_transform_refuses(pictures, caplog):
    def transform(sample):
        sample["image"] += 1
        if sample["label"] % 10 == 3:
            raise ValueError("unlucky")
        return {"shade": sample["image"].max()}

    runs = []
    for workers in 0, 2:
        caplog.clear()
        options = dict(batch_size=16, on_error="skip", max_held=1, workers=workers)
        loader = ringfeed.Loader(pictures, transform=transform, **options)
        batches = list(loader)
        seen = np.array(indices(batches))
        replaced = np.concatenate([batch["__substitute__"] for batch in batches])
        assert replaced.nonzero()[0].tolist() == list(range(3, 64, 10))
        assert np.array_equal(np.concatenate([batch["shade"] for batch in batches]), seen + 1)
        assert [loader.stats()[name] for name in ("skipped", "batches", "samples")] == [7, 4, 64]
        assert "sample 13" in caplog.messages[1] and "unlucky" in caplog.messages[1]
        runs.append((seen.tolist(), caplog.messages, loader.state_dict()))
    assert runs[0] == runs[1]


@both_feeds
def test_skipping_is_bounded(numbers, workers):
    options = dict(batch_size=10, on_error="skip", workers=workers)
    loader = ringfeed.Loader(numbers, transform=failing_on(42, KeyError), max_errors=0, **options)
    with pytest.raises(ringfeed.DataError, match="max_errors=0"):
        list(loader)
    assert loader.state_dict()["cursor"] == 40
    with pytest.raises(ringfeed.DataError, match="32 substitutes.*ZeroDivisionError"):
        list(ringfeed.Loader(numbers, transform=lambda _: 1 / 0, **options))


def test_thread_pools_are_capped(numbers, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setenv("FLAVOUR", "mint")

    def collate_fn(samples):
        np.ones((256, 256)) @ np.ones((256, 256))
        names = "OMP_NUM_THREADS", "TOKENIZERS_PARALLELISM", "FLAVOUR"
        return [*map(os.environ.get, names), len(os.listdir("/proc/self/task"))]

    loader = ringfeed.Loader(numbers, collate_fn=collate_fn, workers=1, engine="mmap")
    assert next(iter(loader)) == ["1", "false", "mint", 1]
    assert os.environ["OMP_NUM_THREADS"] == "8"


def test_a_script_with_no_main_guard(numbers, tmp_path):
    script = """
        import dataclasses, enum
        print("once")

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Row:
            label: int
            colour: Colour

        class Refusal(Exception):
            pass

        def transform(sample):
            if sample["label"] == 1:
                raise Refusal("one")
            return Row(int(sample["label"]), Colour.RED)

        batches = iter(ringfeed.Loader(source, transform=transform, workers=2))
        print(next(batches) == [Row(0, Colour.RED)])
        try:
            next(batches)
        except Refusal as error:
            print("train.py" in str(error.__cause__))
    """
    assert run(tmp_path, numbers, script) == "once\nTrue\nTrue\n"


def test_a_notebook_cell_shows_in_tracebacks(numbers, monkeypatch):
    name, cell = "<cell-3>", "def transform(sample):\n    return sample['absent']\n"
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    notebook = {"__name__": "__main__"}
    exec(compile(cell, name, "exec"), notebook)
    with pytest.raises(KeyError) as caught:
        list(ringfeed.Loader(numbers, transform=notebook["transform"], workers=1))
    assert f'"{name}", line 2' in str(caught.value.__cause__)
    assert "return sample['absent']" in str(caught.value.__cause__)


def test_modules_are_as_they_were_when_the_loader_was_made(numbers, tmp_path):
    (tmp_path / "lib/kit").mkdir(parents=True)
    (tmp_path / "lib/late.py").write_text("NAME = 'late'")
    (tmp_path / "lib/kit/__init__.py").write_text("")
    (tmp_path / "lib/kit/config.py").write_text("SIZE = 1\nWORDS = {}\nclass Mode: name = 'old'")
    module = """
        import threading
        from . import config
        LOCK, UNSET, tokenizer = threading.Lock(), object(), None

        def helper():
            return "plain"

        class Collate:
            def __call__(self, samples, default=UNSET):
                import late
                with LOCK:
                    seen = config.SIZE, config.WORDS, config.Mode.name, tokenizer("a"), helper()
                return *seen, default is UNSET, late.NAME, "unedited"
    """
    (tmp_path / "lib/kit/work.py").write_text(textwrap.dedent(module))
    script = """
        import pathlib
        sys.dont_write_bytecode = True
        sys.path.insert(0, "lib")
        from kit import config, work
        os.chdir("/")
        config.SIZE, config.WORDS["a"], config.Mode.name = 2, 3, "new"
        work.tokenizer, work.helper = str.upper, lambda: "patched"
        file = pathlib.Path(work.__file__)
        file.write_text(file.read_text().replace("unedited", "edited"))
        loader = ringfeed.Loader(source, collate_fn=work.Collate(), workers=1, batch_size=100)
        file.write_text("half-finished edit(")
        config.SIZE = 3
        os.kill(loader.stats()["server_pid"], signal.SIGKILL)
        ringfeed._options.logger.setLevel("ERROR")
        print(*[list(loader) for _ in range(20)][-1][0], loader.stats()["server_restarts"])
    """
    assert run(tmp_path, numbers, script) == "2 {'a': 3} new A patched True late unedited 1\n"


def open_without_source(make, **options):
    """Workers that answer opaque tickets, as those of a Python dataset do."""

    def start(worker_id, workers):
        def produce(ticket, step, blamed, alone):
            return _serialized.SerializedBatch(
                make(pickle.loads(ticket), worker_id, step, blamed)
            ).made(1)

        return produce

    settings = _options.encode_options({"submit": True, "workers": 2, **options})
    return _core.Loader((), settings, _options.log, None, None, Zygote(start, True).connect)


def answers(loader):
    return [_serialized.unpack(batch, copy) for batch, copy in iter(lambda: loader.next(-1), None)]


def test_opaque_tickets():
    loader = open_without_source(lambda ticket, seat, step, _: (len(ticket), seat, step))
    sizes = [0, 1, 3 << 20, *range(200)]
    for step, size in enumerate(sizes):
        loader.submit(pickle.dumps(bytes(size)), step % 2)
    expected = [(size, step % 2, step) for step, size in enumerate(sizes)]
    assert [_serialized.unpack(loader.next(-1)[0], False)] == expected[:1]
    os.kill(loader.stats()["server_pid"], 9)
    assert answers(loader) == expected[1:]
    loader.submit(pickle.dumps("dropped"))
    loader.seek_epoch(1)
    loader.submit(pickle.dumps("ab"), 1)
    assert answers(loader) == [(2, 1, 0)]
    with pytest.raises(ValueError, match="no worker 2"):
        loader.submit(b"", 2)


def test_an_opaque_ticket_that_crashes_is_blamed():
    def make(ticket, seat, step, blamed):
        for index in ticket:
            _core.progress(index)
            if index == 7 and index not in blamed:
                os._exit(3)
        return blamed

    loader = open_without_source(make)
    for ticket in [1, 2], [6, 7, 8], [9]:
        loader.submit(pickle.dumps(ticket))
    before, blamed, after = answers(loader)
    assert (before, list(blamed), after) == ({}, [7], {})
    assert "3" in blamed[7]


def test_an_index_that_is_listed_twice_draws_twice(numbers):
    def seeds(**options):
        loader = ringfeed.Loader(numbers, sample_seeds=True, shuffle=True, **options)
        return [seed for batch in loader for seed in batch["__seed__"].tolist()]

    assert len(set(repeated := seeds(indices=[3, 1, 3, 3]))) == 4
    assert seeds(indices=[3, 1, 3, 3], batch_size=3, workers=0) == repeated
    assert set(seeds(indices=[3, 1])) <= set(seeds())
    settings = _options.encode_options({"submit": True, "sample_seeds": True})
    submitting = _core.Loader(_options.anchor_sources(numbers), settings, _options.log, *[None] * 3)
    submitting.submit(np.int64([3, 1, 3]))
    assert len(set(unpack_fields(submitting.next(-1)[0], "numpy")["__seed__"])) == 3
