"""A loader that takes its rank from torch.distributed checks that the other ranks have one too."""

import itertools

import pytest
import ringfeed
from ringfeed import _rank_check
from trainers import indices, run

torch = pytest.importorskip("torch")
pytest.importorskip("torch.testing._internal.distributed.fake_pg")


@pytest.fixture
def as_rank():
    """Each rank in turn, with one real store."""
    store, distributed = torch.distributed.HashStore(), torch.distributed

    def become(rank):
        if distributed.is_initialized():
            distributed.destroy_process_group()
        distributed.init_process_group("fake", store=store, rank=rank, world_size=2)

    yield become
    distributed.destroy_process_group()


def test_a_loader_on_rank_0_alone_is_an_error(numbers, as_rank, monkeypatch):
    monkeypatch.setattr(_rank_check, "_WAIT_FOR_ANY_OTHER", 0)
    as_rank(1)
    iter(ringfeed.Loader(numbers, batch_size=10, shuffle=True))
    as_rank(0)
    assert len(indices(ringfeed.Loader(numbers, batch_size=10, shuffle=True))) == 50
    with pytest.raises(ValueError, match="rank 1 hasn't begun.*world_size=1"):
        list(ringfeed.Loader(numbers, batch_size=10))
    loader = ringfeed.Loader(numbers, batch_size=10)
    list(itertools.islice(loader, len(loader)))
    with pytest.raises(ValueError, match="only its share"):
        iter(loader)
    assert len(indices(ringfeed.Loader(numbers, world_size=1))) == 100
    assert len(indices(ringfeed.Loader(numbers, rank=0, world_size=2))) == 50


def test_an_earlier_loader_on_every_rank_excuses_no_later_one(numbers, as_rank, monkeypatch):
    monkeypatch.setattr(_rank_check, "_WAIT_FOR_ANY_OTHER", 0)
    as_rank(1)
    iter(ringfeed.Loader(numbers, batch_size=10))
    as_rank(0)
    next(iter(ringfeed.Loader(numbers, batch_size=10)))  # a look at one batch doesn't count
    assert len(indices(ringfeed.Loader(numbers, batch_size=10))) == 50
    with pytest.raises(ValueError, match="only its share"):
        with ringfeed.Loader(numbers, batch_size=10, stall_timeout=1) as loader:
            list(itertools.islice(loader, len(loader)))


def test_one_that_every_rank_makes_and_one_reads_is_an_error(numbers, as_rank):
    as_rank(0)
    ringfeed.Loader(numbers)
    as_rank(1)
    with pytest.raises(ValueError, match="rank 0 hasn't begun"):
        list(ringfeed.Loader(numbers, batch_size=50, stall_timeout=1))


def test_a_rank_that_is_late_is_waited_for(numbers, tmp_path, gate):
    script = """
        import torch.distributed as distributed
        rank = int(not (child := os.fork()))
        store = "file://" + os.path.abspath("store")
        distributed.init_process_group("gloo", store, rank=rank, world_size=2)
        loader = ringfeed.Loader(source, batch_size=50)
        if rank:
            open("gate").read()
        for batch in loader:
            rank or open("gate", "w").close()
        distributed.barrier()
        distributed.destroy_process_group()
        print("done") if rank else os.waitpid(child, 0)
    """
    assert run(tmp_path, numbers, script, ["env", "GLOO_SOCKET_IFNAME=lo"]) == "done\n"
