"""Audio and video are the same from every kind of source, and long files are read only in part."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ringfeed
from media import decode_sound, decode_video, speech, write_sound, write_video
from media_samples import batches_of, one, samples_of
from PIL import Image
from remote_runs import MIB, command

OPS = {"audio": "random_span(0.2), log_mel", "video": "random_clip(3, 2), random_crop(32)"}
SOURCES = {
    "folder": ("files", {}),
    "pattern": ("files/*/*", {}),
    "list": ("list.txt", {}),
    "tar": ("all.tar", {}),
    "parquet": ("all.parquet", {}),
    "manifest": ("manifest.jsonl", {"files": "KIND={path}"}),
    "metadata": ("hub", {}),
}


@pytest.fixture(scope="module", params=OPS)
def corpus(request, tmp_path_factory):
    """The kind, and a folder with six samples of it in every form."""
    kind, folder = request.param, tmp_path_factory.mktemp(request.param)
    endings = ("wav", "flac") if kind == "audio" else ("mp4", "mkv")
    names = [f"files/{it // 3}/{it}.{endings[it % 2]}" for it in range(6)]
    for number, name in enumerate(names):
        if kind == "audio":
            write_sound(folder / name, speech(0.5 + number / 4, seed=number))
        else:
            write_video(folder / name, 10 + number)
    (folder / "list.txt").write_text("".join(f"{it} 0\n" for it in names))
    (folder / "manifest.jsonl").write_text("".join(json.dumps({"path": it}) + "\n" for it in names))
    with tarfile.open(folder / "all.tar", "w") as archive:
        for name in names:
            archive.add(folder / name, Path(name).name)
    cells = [{"bytes": (folder / it).read_bytes(), "path": it} for it in names]
    pq.write_table(pa.table({kind: cells}), folder / "all.parquet", row_group_size=4)
    shutil.copytree(folder / "files", folder / "hub/files")
    (folder / "hub/metadata.csv").write_text("file_name,text\n" + ",hi\n".join([*names, ""]))
    return kind, folder


def results(corpus, root, source, **options):
    (kind, _), (name, settings) = corpus, SOURCES[source]
    settings = {name: it.replace("KIND", kind) for name, it in settings.items()}
    batches = batches_of(f"{root}/{name}", 2, **{kind: OPS[kind]} | settings | options)
    return [it[kind].tobytes() for it in batches]


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same(corpus, source, s3, store):
    kind, folder = corpus
    expected = results(corpus, folder, "folder")
    assert len(set(expected)) == 3
    assert results(corpus, folder, source, workers=1, threads=2) == expected
    url = store.upload(folder, kind)
    assert results(corpus, url, source, workers=1) == expected
    if kind == "audio":
        for root in (folder, url):
            by_time = results(corpus, root, source, audio="mono", max_seconds=2, buckets=1)
            assert len(by_time) == 5  # only the first two fit together


def test_without_ops_a_folder_gives_its_files_and_labels(corpus):
    kind, folder = corpus
    (batch,) = batches_of(folder / "files", 6)
    assert [bytes(it) for it in batch[kind]] == [
        it.read_bytes() for it in sorted(folder.glob("files/*/*"))
    ]
    assert batch["label"].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_folder_with_several_kinds_gives_the_one_that_is_asked_for(tmp_path):
    for number in range(2):
        write_sound(tmp_path / f"{number}/{number}.wav", speech(0.1))
        Image.new("RGB", (4, 4)).save(tmp_path / f"{number}/cover.jpg")
    assert [list(it)[0] for it in samples_of(tmp_path)] == ["image"] * 2
    assert len(samples_of(tmp_path, audio="decode")) == 2
    assert [list(it)[0] for it in samples_of(tmp_path / "0")] == ["audio"]
    write_video(tmp_path / "1/talk.mp4", 2)
    assert len(samples_of(tmp_path / "1", video="clip(1)")) == 1
    with pytest.raises(FileNotFoundError, match="0: the class has no videos"):
        samples_of(tmp_path, video="clip(1)")
    with pytest.raises(ValueError, match=r"1/talk\.mp4, which would be left out"):
        samples_of(tmp_path, audio="decode")


@pytest.mark.parametrize("table", ["jsonl", "csv", "parquet"])
def test_a_manifests_rows_may_be_parts_of_one_file(tmp_path, table):
    whole = decode_sound(write_sound(tmp_path / "talk.flac", speech(6)))[0]
    spans = [(0, 1.5), (1.5, 0.25), (4.125, 1), (2, 1.75)]
    rows = [{"audio_filepath": "talk.flac", "offset": a, "duration": b} for a, b in spans]
    path = tmp_path / f"manifest.{table}"
    if table == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif table == "csv":
        path.write_text(",".join(rows[0]) + "".join(f"\ntalk.flac,{a},{b}" for a, b in spans))
    else:
        path.write_text("".join(json.dumps(it) + "\n" for it in rows))
    options = {"files": "audio={audio_filepath}", "audio": "span(offset, duration), mono"}
    for sample, (start, length) in zip(samples_of(path, **options), spans, strict=True):
        np.testing.assert_array_equal(
            sample["audio"], whole[round(start * 16000) :][: round(length * 16000)]
        )
    batches = batches_of(path, **options, max_seconds=3, buckets=1, length_field="duration")
    assert [it["audio"].shape for it in batches] == [(2, 24000), (1, 16000), (1, 28000)]
    for mistake, message in [
        ({"files": None}, "files='audio={audio_filepath}'"),
        ({"audio": "mono"}, "begin audio with span(offset, duration)"),
        ({"max_seconds": 9}, "set length_field"),
        ({"max_seconds": 9, "length_field": "audio_filepath"}, "isn't a number of seconds"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            samples_of(path, **options | mistake)


@pytest.fixture(scope="module")
def utterances(tmp_path_factory):
    folder = tmp_path_factory.mktemp("utterances")
    for number, seconds in enumerate(np.random.default_rng(0).uniform(0.1, 2, 300)):
        rate = (8000, 11025)[number % 2]
        write_sound(folder / f"{number:03}.wav", np.zeros(round(seconds * rate)), rate)
    return folder


def test_batches_are_filled_by_seconds_with_ranks_in_step(utterances):
    options = {
        "audio": "speed([0.9, 1.1]), resample(8000), mono",
        "max_seconds": 8,
        "shuffle": True,
    }
    ranks = [batches_of(utterances, **options, rank=it, world_size=3) for it in range(3)]
    shapes = np.array([[it["audio"].shape for it in rank] for rank in ranks])
    seen = [index for rank in ranks for it in rank for index in it["__index__"]]
    assert sorted(seen) == list(range(300))
    assert shapes.prod(2).max() <= 8 * 8000
    assert np.median(shapes.prod(2)) > 6 * 8000
    assert (
        sum(it["audio.length"].sum() for rank in ranks for it in rank) > 0.8 * shapes.prod(2).sum()
    )
    assert np.median(shapes[..., 1].min(0) / shapes[..., 1].max(0)) > 0.8


def test_durations_are_kept_in_the_index(utterances, tmp_path):
    folder = shutil.copytree(utterances, tmp_path / "copy")
    options = ["--audio", "mono,resample(8000)", "--max-seconds", 8]
    command("index", folder, *options, "-o", tmp_path / "index")
    expected = [
        it["__index__"].tolist() for it in batches_of(folder, audio=options[1], max_seconds=8)
    ]
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"RIFF", b"LOST"))
    with ringfeed.Loader(folder, max_seconds=8, index=tmp_path / "index") as loader:
        assert [it["__index__"].tolist() for it in loader] == expected


def test_a_sample_over_max_seconds_is_refused_unless_an_op_shortens_it(utterances):
    with pytest.raises(ValueError, match=r"may last 1\.\d+ s, more than max_seconds=1"):
        batches_of(utterances, audio="mono", max_seconds=1)
    assert batches_of(utterances, audio="log_mel, spec_augment", buckets=4, batch_size=8)
    assert batches_of(utterances, audio="trim(1), log_mel", max_seconds=1)


@pytest.fixture(scope="module")
def long_files(tmp_path_factory):
    """Each is over 16 MiB, and lasts a minute or more."""
    folder, rng = tmp_path_factory.mktemp("long"), np.random.default_rng(0)
    noise = rng.integers(-30000, 30000, (9_000_000, 1), np.int16)
    for name in ("a.wav", "a.flac"):
        write_sound(folder / name, noise)
    frames = rng.integers(256, size=(13, 64, 96, 3), dtype=np.uint8)
    for name in ("a.mp4", "a.mkv"):
        options = {"preset": "ultrafast", "qp": "1"}
        write_video(folder / name, 1600, draw=lambda it, _: frames[it % 13], options=options)
    return folder


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("place", ["file", "tar", "url"])
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp4", "a.mkv"])
def test_only_the_needed_part_of_a_long_file_is_read(long_files, name, place, tmp_path, request):
    source = path = long_files / name
    assert path.stat().st_size > 16 * MIB
    if name in ("a.wav", "a.flac"):
        kind, ops, expected = "audio", "span(40, 1)", decode_sound(path)[:, 640000:656000]
    else:
        kind, ops, expected = "video", "span(40), clip(4)", decode_video(path)[0][1000:1004]
    count = bytes_read
    if place == "tar":
        with tarfile.open(source := tmp_path / "a.tar", "w") as archive:
            archive.add(path, name)
            (tmp_path / "a.cls").write_text("7")
            archive.add(tmp_path / "a.cls", "a.cls")
    elif place == "url":
        s3 = request.getfixturevalue("s3")

        def count():
            s3.drain()
            return s3.bytes_fetched()

        source = request.getfixturevalue("store").upload(long_files, "long", name) + f"/{name}"
    # Matroska has no list of its frames, so the first use makes one.
    for _ in range(1 + (name == "a.mkv")):
        before = count()
        sample = one(source, **{kind: ops}, engine="pread", workers=int(place == "url"))
        np.testing.assert_array_equal(sample[kind], expected)
    assert count() - before < 4 * MIB
    assert sample.get("cls", 7) == 7


def test_peek_draws_spectrograms_and_film_strips(tmp_path):
    for number, hertz in enumerate([300, 6000]):
        write_sound(
            tmp_path / f"tones/{number}.wav", np.sin(np.arange(32000) * hertz / 16000 * 2 * np.pi)
        )
    assert "2 images of 201 by 160" in command("peek", tmp_path / "tones", "-o", tmp_path / "a.png")
    sheet = np.asarray(Image.open(tmp_path / "a.png").convert("L"))
    brightest = [sheet[4:164, 100 + 205 * it].argmax() for it in range(2)]
    assert brightest[0] > 130
    assert brightest[1] < 30

    frames = decode_video(write_video(tmp_path / "films/a.mp4", 9, size=(96, 96)))[0]
    assert "8 images" in command("peek", tmp_path / "films", "-o", tmp_path / "b.png")
    command(
        "peek", tmp_path / "films", "--video", "clip(3, 4), normalize", "-o", tmp_path / "c.png"
    )
    sheet = np.asarray(Image.open(tmp_path / "c.png")).transpose(2, 0, 1)
    for place in range(3):
        np.testing.assert_array_equal(
            sheet[:, 4:100, 4 + 100 * place :][..., :96], frames[4 * place]
        )


def test_a_few_media_files_dont_change_what_a_folder_is(tmp_path):
    write_video(tmp_path / "media/demo.mp4", 2)
    (tmp_path / "part").mkdir()
    pq.write_table(pa.table({"id": [1, 2, 3]}), tmp_path / "part/a.parquet")
    assert [it["id"] for it in samples_of(tmp_path / "part")] == [1, 2, 3]
    (tmp_path / "media/a.txt").write_text("one line\n")
    with pytest.raises(ValueError, match=r"a\.txt"):
        samples_of(tmp_path / "media")
    (tmp_path / "domains.txt").write_text("abc.net.au\nbom.gov.au\n")
    assert [it["text"] for it in samples_of(tmp_path / "domains.txt")] == [
        "abc.net.au",
        "bom.gov.au",
    ]
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "domains.txt", "a.ts")
    assert "0 damaged" in command("verify", tmp_path / "a.tar")


def test_what_would_be_left_out_or_mixed_up_is_refused(tmp_path):
    for split in ("dev-clean", "train-clean-100"):
        write_sound(tmp_path / f"speech/{split}/19/a.flac", speech(0.1))
    with pytest.raises(ValueError, match="look like splits"):
        samples_of(tmp_path / "speech", audio="mono")
    write_video(tmp_path / "clips/1.mp4", 2)
    Image.new("P", (8, 8)).save(tmp_path / "clips/2.gif")
    with pytest.raises(ValueError, match=r"2\.gif, which would be left out"):
        samples_of(tmp_path / "clips", video="clip(1)")


def test_a_wrong_duration_never_makes_an_outsize_batch(tmp_path):
    write_sound(tmp_path / "sounds/a.wav", speech(0.5))
    options = {"audio": "mono", "max_seconds": 9}
    data = write_sound(tmp_path / "long.wav", speech(4)).read_bytes()
    (tmp_path / "rows.csv").write_text("path,seconds\nlong.wav,1\n")
    with pytest.raises(ringfeed.DataError, match="comes to 4 s, but its seconds allows for 1"):
        batches_of(tmp_path / "rows.csv", **options, files="audio={path}", length_field="seconds")
    with ringfeed.Loader(tmp_path / "sounds", **options, workers=0) as loader:
        assert len(loader) == 1
        (tmp_path / "sounds/a.wav").write_bytes(data)
        with pytest.raises(
            ringfeed.DataChangedError, match="comes to 4 s, but the index allows for 0.5"
        ):
            list(loader)


def test_a_datasets_object_is_decoded_at_the_rate_that_it_declares(tmp_path):
    datasets = pytest.importorskip("datasets")
    cell = {"bytes": write_sound(tmp_path / "a.wav", speech(1)).read_bytes(), "path": None}
    pq.write_table(
        pa.table({"audio": [cell]}, pa.schema({"audio": datasets.Audio.pa_type})),
        tmp_path / "a.parquet",
    )
    dataset = datasets.Dataset.from_parquet(str(tmp_path / "a.parquet"), cache_dir=tmp_path / "hub")
    dataset = dataset.cast_column("audio", datasets.Audio(sampling_rate=8000))
    assert one(dataset, audio="mono")["audio"].shape == (8000,)
