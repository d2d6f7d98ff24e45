"""Bad audio and video files are named and follow on_error. Kills and time change nothing."""

import contextlib
import os
import random
import signal
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import ringfeed
from media import speech, write_sound, write_video
from media_samples import batches_of, one, samples_of
from object_store import Proxy, Reply
from trainers import COMMAND, children, ending

CODECS = {"mp3": "libmp3lame", "opus": "libopus", "m4a": "aac"}
SOUNDS = ["wav", "aiff", "flac", "mp3", "ogg", "opus", "m4a"]
VIDEOS = ["mp4", "mkv", "avi"]


def write(path, seed=0):
    """Returns the options that decode all of it."""
    if path.suffix[1:] in VIDEOS:
        write_video(path, 24, muxing={"movflags": "faststart"} if path.suffix == ".mp4" else {})
        return {"video": "clip(24)"}
    write_sound(path, speech(2, seed=seed), codec=CODECS.get(path.suffix[1:]))
    return {"audio": "mono"}


@pytest.mark.parametrize("kept", [0, 0.001, 0.7])
@pytest.mark.parametrize("suffix", SOUNDS + VIDEOS)
def test_a_truncated_file_is_named_and_follows_on_error(tmp_path, suffix, kept, capfd):
    options = write(good := tmp_path / f"good.{suffix}")
    data = good.read_bytes()
    (tmp_path / f"cut.{suffix}").write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(ringfeed.DataError, match=rf"cut\.{suffix}"):
        samples_of(tmp_path, **options)
    assert capfd.readouterr().err == ""
    (batch,) = batches_of(tmp_path, 2, **options, on_error="skip")
    (kind,) = options
    assert (batch[kind] == one(good, **options)[kind]).all()


@pytest.mark.parametrize("suffix", ["flac", "ogg", "opus", "m4a", "mp4", "mkv"])
def test_verify_finds_damage_that_the_ops_would_not_reach(tmp_path, suffix):
    write(tmp_path / f"good.{suffix}")
    data = bytearray((tmp_path / f"good.{suffix}").read_bytes())
    at = len(data) * 2 // 3
    data[at : at + 600] = random.Random(0).randbytes(600)
    (tmp_path / f"bad.{suffix}").write_bytes(data)
    done = subprocess.run([COMMAND, "verify", tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert f"bad.{suffix}" in done.stdout
    assert "2 records read, 1 damaged" in done.stdout


@pytest.mark.parametrize("suffix", SOUNDS + VIDEOS)
def test_scrambled_files_give_a_sample_or_an_error(tmp_path, suffix):
    options = write(path := tmp_path / f"a.{suffix}")
    options = {"audio": "random_span(1), log_mel"} if "audio" in options else options
    data, chance = path.read_bytes(), random.Random(suffix)
    refused = 0
    for _ in range(60):
        changed = bytearray(data)
        for _ in range(chance.choice([1, 4, 30])):
            reach = min(chance.choice([64, 1000, len(data)]), len(data))
            changed[chance.randrange(reach) * chance.choice([1, 1, -1])] = chance.randrange(256)
        path.write_bytes(changed)
        try:
            one(path, **options)
        except ringfeed.DataError:
            refused += 1
    assert refused


PLAYLISTS = {
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n"
    "#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    "concat": "ffconcat version 1.0\nfile '{}'\n",
    "dash": '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><Period><AdaptationSet '
    'contentType="video"><Representation><BaseURL>{}</BaseURL></Representation></AdaptationSet>'
    "</Period></MPD>",
}


@pytest.mark.parametrize("playlist", PLAYLISTS)
def test_a_playlist_opens_nothing_else(tmp_path, playlist, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Opening this would never return.
    os.mkfifo("other.ts")
    with Proxy(rule=lambda request: Reply(404)) as server:
        for target in ("other.ts", f"{server.url}/other.ts"):
            Path("a.mp4").write_text(PLAYLISTS[playlist].format(target))
            for options in ({"video": "clip(1)"}, {"audio": "decode"}):
                with pytest.raises(ringfeed.DataError, match=r"a\.mp4.*(doesn't read|no audio or)"):
                    one("a.mp4", **options)
        assert not server.requests


def test_a_wav_that_was_written_to_a_pipe_ends_where_its_bytes_do(tmp_path):
    path = write_sound(tmp_path / "a.wav", speech(1))
    expected, data = one(path, audio="mono")["audio"], bytearray(path.read_bytes())
    for unknown in (0xFFFFFFFF, 0x7FFFFFFF, 0):
        struct.pack_into("<I", data, 4, unknown)
        struct.pack_into("<I", data, data.index(b"data") + 4, unknown)
        path.write_bytes(data)
        np.testing.assert_array_equal(one(path, audio="mono")["audio"], expected)


def test_a_flac_header_that_claims_hours_is_damage(tmp_path):
    data = bytearray(write_sound(path := tmp_path / "a.flac", speech(2)).read_bytes())
    data[22] |= 8
    path.write_bytes(data)
    with pytest.raises(ringfeed.DataError, match=r"a\.flac.*cannot hold the 134249728 samples"):
        one(path, audio="mono")


@pytest.mark.parametrize("table", [b"stts", b"stco", b"stsc", b"stss", b"ctts"])
def test_an_mp4_table_that_claims_too_much_is_damage_and_not_a_lack_of_memory(tmp_path, table):
    options = write(path := tmp_path / "a.mp4")
    data = bytearray(path.read_bytes())
    struct.pack_into(">I", data, data.index(table) + 8, 0x14000000)
    path.write_bytes(data)
    with pytest.raises(ringfeed.DataError, match=r"a\.mp4"):
        one(path, **options)


def test_files_past_the_limits_are_refused(tmp_path):
    write_sound(tmp_path / "slow.wav", np.zeros(90000), 1)
    with pytest.raises(ringfeed.DataError, match=r"slow\.wav.*limit of 24 hours"):
        one(tmp_path / "slow.wav", audio="trim(1)")
    write_sound(tmp_path / "day.wav", np.zeros(80000), 1)
    with pytest.raises(ringfeed.DataError, match=r"day\.wav.*limit of 268435456 samples"):
        one(tmp_path / "day.wav", audio="log_mel")
    write_video(tmp_path / "slow.mkv", times=[0, 100_000_000])
    with pytest.raises(ringfeed.DataError, match=r"slow\.mkv.*limit of 24 hours"):
        one(tmp_path / "slow.mkv", video="clip(1)")
    data = bytearray(write_video(path := tmp_path / "huge.mp4", 1).read_bytes())
    struct.pack_into(">HH", data, data.rindex(b"avc1") + 28, 16000, 16000)
    path.write_bytes(data)
    with pytest.raises(ringfeed.DataError, match=r"huge\.mp4.*16000x16000 are over the limit"):
        one(path, video="clip(1)")


def test_decoders_count_in_the_memory_budget(tmp_path):
    for number in range(4):
        write_video(tmp_path / f"{number}.mp4", 2, size=(640, 360))
    options = {"video": "clip(2), center_crop(8)", "workers": 1, "threads": 4}
    with pytest.raises(MemoryError, match=r"0\.mp4.*decoding it takes about 8\.8 MiB.*8 MiB"):
        batches_of(tmp_path, 4, **options, memory="16M")
    (in_turn,) = batches_of(tmp_path, 4, **options, memory="20M")
    np.testing.assert_array_equal(in_turn["video"], batches_of(tmp_path, 4, **options)[0]["video"])


AUGMENTED = {
    "audio": "speed([0.9, 1.1]), random_span(0.3, p=0.5), gain([-3, 3]), log_mel, spec_augment",
    "video": "random_clip(2, 2), random_resized_crop(16), flip",
}


@pytest.fixture(scope="module", params=AUGMENTED)
def many(request, tmp_path_factory):
    """The ops, and 10,000 files in every format. One in a hundred is cut short."""
    kind, originals = request.param, tmp_path_factory.mktemp("originals")
    if kind == "audio":
        paths = [
            write_sound(originals / f"a.{it}", speech(0.1 + at / 50), codec=CODECS.get(it))
            for at, it in enumerate(SOUNDS)
        ]
    else:
        paths = [write_video(originals / f"a.{it}", 4, size=(32, 32)) for it in VIDEOS]
    (cut := originals / f"cut{paths[0].suffix}").write_bytes(paths[0].read_bytes()[:900])
    folder = tmp_path_factory.mktemp(kind)
    for number in range(10000):
        path = paths[number % len(paths)] if number % 100 else cut
        (folder / f"{number:05}{path.suffix}").hardlink_to(path)
    return folder, {kind: AUGMENTED[kind], "on_error": "skip", "max_errors": 1000, "shuffle": True}


def workers_of(loader):
    return children(loader.stats()["server_pid"])


def test_output_is_identical_under_random_kills(many):
    folder, options = many
    (kind,) = options.keys() & AUGMENTED
    chance, runs = random.Random(0), []
    for kills in (False, True):
        with ringfeed.Loader(
            folder, 8, **options, indices="0:1200", workers=2, prefetch=4
        ) as loader:
            runs.append([])
            for step, batch in enumerate(loader):
                runs[-1].append(zlib.crc32(batch[kind]))
                if kills and step % 15 == 7:
                    victim = chance.choice(workers_of(loader))
                    with contextlib.suppress(ProcessLookupError), ending(victim):
                        os.kill(victim, signal.SIGKILL)
            assert (loader.stats()["worker_restarts"] >= 5) == kills
    assert runs[0] == runs[1]


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan keeps freed memory")
def test_memory_is_flat_over_10000_files(many):
    folder, options = many
    readings = []
    with ringfeed.Loader(folder, 50, **options, workers=1, threads=2, prefetch=2) as loader:
        for step, _ in enumerate(loader):
            if step % 10 == 9:
                (worker,) = workers_of(loader)
                status = Path(f"/proc/{worker}/status").read_text()
                kib = int(status.partition("RssAnon:")[2].split()[0])
                readings.append((kib, len(os.listdir(f"/proc/{worker}/fd"))))
        assert not loader.stats()["worker_restarts"]
    # The least, since a reading may fall while files and decoders are open.
    early, late = np.min(readings[2:8], 0), np.min(readings[-6:], 0)
    print(early, late)
    assert late[0] - early[0] < 1024
    assert late[1] - early[1] < 60
