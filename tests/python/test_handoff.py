"""Workers with a transform have the dataset that the server opened."""

import gzip
import os
import signal

import pytest
import ringfeed


def unpacked_in_memory(sample):
    """Adds the memory files that hold unpacked content here, by inode."""
    inodes = set()
    for name in os.listdir("/proc/self/fd"):
        path = f"/proc/self/fd/{name}"
        if os.path.exists(path) and "ringfeed-data" in os.readlink(path):
            inodes.add(os.stat(path).st_ino)
    return {"text": sample["text"], "pid": os.getpid(), "files": repr(sorted(inodes))}


# Beyond 32, copies go into one file.
@pytest.mark.parametrize("shards", [4, 40])
def test_with_no_cache_there_is_one_unpacked_copy(tmp_path, shards):
    for i in range(shards):
        (tmp_path / f"{i:02}.txt.gz").write_bytes(gzip.compress(f"line {i}\n".encode() * 20))
    with ringfeed.Loader(
        tmp_path / "*.gz", transform=unpacked_in_memory, workers=2, cache_dir="/dev/null"
    ) as loader:
        batches = list(loader)
    assert [it["text"][0] for it in batches] == [f"line {i // 20}" for i in range(20 * shards)]
    assert len({int(it["pid"][0]) for it in batches}) == 2
    (files,) = {it["files"][0] for it in batches}
    assert files != "[]"


def test_a_replacement_has_the_folder_as_it_was_listed(tmp_path):
    def transform(sample):
        return {"image": bytes(sample["image"]), "pid": os.getpid()}

    (tmp_path / "d").mkdir()
    for i in range(1, 5):
        (tmp_path / f"d/{i}.jpg").write_text(str(i))
    with ringfeed.Loader(
        tmp_path / "d", transform=transform, workers=1, prefetch=1, batch_size=4
    ) as loader:
        (first,) = loader
        (tmp_path / "d/0.jpg").write_text("added")
        os.kill(int(first["pid"][0]), signal.SIGKILL)
        later = [batch for _ in range(4) for batch in loader]
    assert later[-1]["pid"][0] != first["pid"][0]
    assert later[-1]["image"] == first["image"] == [b"1", b"2", b"3", b"4"]
