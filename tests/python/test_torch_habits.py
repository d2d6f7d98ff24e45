"""What comes from a script that was written for torch's DataLoader: keywords, and tuples."""

import pytest
import ringfeed
from test_connect import serving
from trainers import indices


def lists(batch):
    assert type(batch) is tuple
    return [it if isinstance(it, list) else it.tolist() for it in batch]


def test_keywords_that_mean_the_same(numbers):
    pasted = dict(num_workers=2, prefetch_factor=3, drop_last=True, persistent_workers=True)
    with ringfeed.Loader(numbers, 32, True, **pasted) as loader:
        expected = ringfeed.Loader(numbers, batch_size=32, shuffle=True, last_batch="discard")
        assert indices(loader) == indices(expected) != list(range(96))
        assert (len(loader), loader.stats()["workers"], loader.stats()["prefetch"]) == (3, 2, 6)


def test_every_keyword_may_be_at_its_default(numbers):
    torch = pytest.importorskip("torch")
    method = torch.utils.data.DataLoader.__init__
    positional = method.__code__.co_varnames[2 : method.__code__.co_argcount]
    defaults = dict(zip(positional, method.__defaults__, strict=True)) | method.__kwdefaults__
    assert indices(ringfeed.Loader(numbers, **defaults)) == list(range(100))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (dict(sampler=[2, 1]), r"indices=list\(sampler\)"),
        (dict(batch_sampler=[[2, 1]]), "batch_size, shuffle and drop_last"),
        (dict(generator=object()), "seed="),
        (dict(worker_init_fn=print), "seeded for each sample"),
        (dict(timeout=5), "stall_timeout"),
        (dict(prefetch_factor=2), "needs num_workers"),
        (dict(persistent_workers=False, transform=dict), "make a new Loader"),
        (dict(drop_last=True, last_batch="pad"), "but last_batch is 'pad'"),
        (dict(num_workers=2, workers=1), "but workers is 1"),
    ],
)
def test_other_keywords_get_advice(numbers, options, words):
    with pytest.raises(TypeError, match=words):
        ringfeed.Loader(numbers, **options)


def test_each_sampler_gets_advice_that_works(numbers):
    data = pytest.importorskip("torch").utils.data
    part = ringfeed.Dataset(numbers).subset([10, 20, 30, 40])

    class Mine(data.DistributedSampler):
        pass

    weighted, some = data.WeightedRandomSampler([0, 3, 1, 0], 4), data.SubsetRandomSampler([3, 0])
    for sampler, words in (
        (Mine(part, 2, 0), "DistributedSampler.*share by itself"),
        (weighted, "sample_weights=sampler.weights"),
        (some, "indices=sampler.indices and shuffle=True"),
        (data.RandomSampler(part), "give shuffle=True"),
        (data.SequentialSampler(part), "leave it out"),
    ):
        with pytest.raises(TypeError, match=words):
            ringfeed.Loader(part, sampler=sampler)
    drawn = ringfeed.Loader(part, shuffle=True, sample_weights=weighted.weights)
    assert sorted(indices(drawn)) == [20, 20, 20, 30]
    assert sorted(indices(ringfeed.Loader(part, shuffle=True, indices=some.indices))) == [10, 40]
    with pytest.raises(TypeError, match=r"not a Subset.*split\(\)"):
        ringfeed.Loader(data.random_split(part, [2, 2])[0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(as_tuple=True), ["x", "label"]),
        (dict(as_tuple=True, fields=["__index__", "label", "x"]), ["__index__", "label", "x"]),
        (dict(as_tuple=("label", "x", "label")), ["label", "x", "label"]),
        (dict(as_tuple="label"), ["label"]),
        (dict(as_tuple=True, pad=0), ["x", "label"]),
        (dict(as_tuple=True, transform=dict), ["x", "label"]),
        (dict(as_tuple=("__index__", "x"), transform=dict, workers=0), ["__index__", "x"]),
        (dict(as_tuple=True, transform=lambda it: (it["label"], it["x"])), ["label", "x"]),
    ],
)
def test_tuples(numbers, options, expected):
    dicts = ringfeed.Loader(numbers, 30, fields=("x", "label"), workers=0)
    assert [lists(it) for it in ringfeed.Loader(numbers, 30, **options)] == [
        [batch[name].tolist() for name in expected] for batch in dicts
    ]


def test_tuples_take_no_bytecode_after_the_first(numbers, monkeypatch):
    batches = iter(ringfeed.Loader(numbers, 10, as_tuple=("label", "__index__")))
    next(batches)
    monkeypatch.setattr(type(batches), "_step", None)
    assert lists(next(batches)) == [list(range(10, 20))] * 2


def test_collate_fn_is_given_tuples(numbers):
    options = dict(transform=lambda it: {"y": it["label"] * 2}, as_tuple=("y", "__index__"))
    loader = ringfeed.Loader(numbers, 2, collate_fn=lambda rows: {"rows": rows}, **options)
    assert next(iter(loader)) == {"rows": [(0, 0), (2, 1)]}


def test_tuples_on_a_device(numbers):
    pytest.importorskip("torch")
    for x, label in ringfeed.Loader(numbers, 50, as_tuple=True, device="meta"):
        assert (x.device.type, x.shape, label.shape) == ("meta", (50, 4), (50,))


def test_tuples_from_a_shared_server(numbers, tmp_path):
    with serving(numbers, tmp_path) as socket, ringfeed.connect(socket, as_tuple=True) as loader:
        assert [(x[:, 0] == 4 * label).all() for x, label in loader] == [True] * 25


def test_a_dataset_of_tuples_passes_them_on(numbers):
    dataset = ringfeed.Dataset(numbers, as_tuple=("label", "x"))
    assert lists(dataset[1]) == [1, [4, 5, 6, 7]]
    assert lists(next(iter(ringfeed.Loader(dataset.subset([1]))))) == [[1], [[4, 5, 6, 7]]]
    assert indices(ringfeed.Loader(dataset.subset([1]), as_tuple=False)) == [1]


def test_mistakes_with_tuples_are_explained(numbers):
    with pytest.raises(ValueError, match="no 'image' among x, label"):
        list(ringfeed.Loader(numbers, as_tuple=("image", "label")))
    with pytest.raises(TypeError, match="in order"):
        ringfeed.Loader(numbers, as_tuple={"x", "label"})
