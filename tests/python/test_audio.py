"""Audio is what a decode from the start gives, and its ops are what their peers compute."""

import json
import tarfile

import numpy as np
import pytest
import ringfeed
import soundfile
from media import decode_sound, speech, write_sound
from media_samples import batches_of, draws, one, samples_of

# The name, the rate, the channels, and how it is written.
FILES = {
    "16.wav": (16000, 1, {}),
    "8.wav": (8000, 1, {"subtype": "PCM_U8"}),
    "24.wav": (44100, 2, {"subtype": "PCM_24"}),
    "float.wav": (22050, 2, {"subtype": "FLOAT"}),
    "ulaw.wav": (8000, 1, {"subtype": "ULAW"}),
    "16.aiff": (16000, 2, {}),
    "16.flac": (16000, 1, {}),
    "24.flac": (48000, 2, {"subtype": "PCM_24"}),
    "lame.mp3": (44100, 2, {"codec": "libmp3lame"}),
    "bare.mp3": (16000, 1, {"codec": "libmp3lame", "write_xing": "0"}),
    "varying.mp3": (22050, 1, {}),
    "vorbis.ogg": (22050, 2, {}),
    "a.opus": (48000, 1, {"codec": "libopus"}),
    "aac.m4a": (16000, 2, {"codec": "aac"}),
    "alac.m4a": (16000, 1, {"codec": "alac"}),
    "opus.mka": (48000, 1, {"codec": "libopus"}),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    for name, (rate, channels, settings) in FILES.items():
        write_sound(folder / name, speech(5.01, rate, channels), rate, **settings)
    return folder


@pytest.fixture
def wav(tmp_path):
    """Three seconds whose every sample says where it is."""
    ramp = np.arange(48000, dtype=np.float32)[:, None] / 65536
    return write_sound(tmp_path / "ramp.wav", ramp, subtype="FLOAT")


@pytest.mark.parametrize("name", FILES)
def test_a_file_and_its_spans_are_what_pyav_decodes(files, name):
    expected, rate = decode_sound(files / name), FILES[name][0]
    whole = one(files / name, audio="decode")
    assert (whole["audio.rate"], whole["audio.length"]) == (rate, whole["audio"].shape[1])
    # Newer FFmpegs drop the padding of AAC's last frame.
    assert 0 <= whole["audio.length"] - expected.shape[1] < (1024 if "aac" in name else 1)
    np.testing.assert_allclose(whole["audio"][:, : expected.shape[1]], expected, atol=1e-4)
    # AAC makes up some of its noise, from a generator that runs on through the file.
    tolerance = 0.02 if "aac" in name else 1e-4
    for start in (0.5, 3.2, 4.5):
        part = one(files / name, audio=f"span({start}, 0.4)")["audio"]
        first = round(start * rate)
        np.testing.assert_allclose(
            part, whole["audio"][:, first : first + round(0.4 * rate)], atol=tolerance
        )


@pytest.mark.parametrize("name", ["16.wav", "24.wav", "16.flac", "24.flac"])
def test_lossless_files_are_soundfiles_to_the_bit(files, name):
    expected = soundfile.read(files / name, dtype="float32", always_2d=True)[0].T
    np.testing.assert_array_equal(one(files / name, audio="decode")["audio"], expected, strict=True)
    np.testing.assert_array_equal(one(files / name, audio="mono")["audio"], expected.mean(0))


@pytest.mark.parametrize(
    ("ops", "first", "signal", "total"),
    [
        ("trim(1)", 0, 16000, 16000),
        ("trim(9)", 0, 48000, 48000),
        ("pad(1)", 0, 48000, 48000),
        ("pad(4)", 0, 48000, 64000),
        ("pad_or_trim(0.5)", 0, 8000, 8000),
        ("span(1)", 16000, 32000, 32000),
        ("span(1, end=1.5), pad_or_trim(2)", 16000, 8000, 32000),
        ("span(2.5, 9)", 40000, 8000, 8000),
        ("random_span(5)", 0, 48000, 80000),
        ("trim(1, p=0)", 0, 48000, 48000),
    ],
)
@pytest.mark.parametrize("setting", ["mono", "mono, resample(16000)"])
def test_what_is_kept_and_what_is_padding(wav, setting, ops, first, signal, total):
    sample = one(wav, audio=f"{setting}, {ops}")
    expected = np.pad(np.arange(first, first + signal), (0, total - signal))
    np.testing.assert_array_equal(sample["audio"] * 65536, expected)
    assert sample["audio.length"] == signal


def test_random_spans_are_whole_and_fall_all_over(wav):
    starts = []
    for sample in draws(wav, 200, audio="mono, random_span(1)"):
        starts.append(sample["audio"][0] * 65536)
        np.testing.assert_array_equal(sample["audio"] * 65536, starts[-1] + np.arange(16000))
    assert np.histogram(starts, 4, (0, 32000))[0].min() > 30


def tone(tmp_path, hertz, rate):
    wave = 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)
    return write_sound(tmp_path / "tone.wav", wave, rate, subtype="FLOAT")


@pytest.mark.parametrize(("rate", "speed"), [(44100, 1), (8000, 1), (16000, 1.25), (22050, 0.8)])
def test_resampling_and_speed_move_a_tone_to_where_it_belongs(tmp_path, rate, speed):
    ours = one(tone(tmp_path, 1000, rate), audio=f"mono, speed({speed}), resample(16000)")["audio"]
    expected = 0.5 * np.sin(2 * np.pi * 1000 * speed * np.arange(16000 / speed) / 16000)
    np.testing.assert_allclose(ours[100:-100], expected[100:-100], atol=1e-3)


def test_resampling_removes_what_the_new_rate_cannot_hold(tmp_path):
    ours = one(tone(tmp_path, 12000, 48000), audio="mono, resample(16000)")["audio"]
    assert np.abs(ours[100:-100]).max() < 1e-3


def test_speed_and_gain_are_drawn_from_their_ranges(wav):
    lengths = {it["audio.length"] for it in draws(wav, 40, audio="speed([0.9, 1.1], step=0.1)")}
    assert lengths == {round(48000 / it) for it in (0.9, 1, 1.1)}
    peaks = [it["audio"].max() for it in draws(wav, 100, audio="gain([-6, 6], p=0.5)")]
    decibels = 20 * np.log10(np.array(peaks) * 65536 / 47999)
    assert -6 <= decibels.min() < -4
    assert 4 < decibels.max() <= 6
    assert 30 < np.sum(np.abs(decibels) < 1e-5) < 70


@pytest.mark.parametrize(("seconds", "bands"), [(0.004, 80), (3.217, 80), (29.995, 128), (31, 80)])
def test_whispers_log_mel_is_that_of_transformers(tmp_path, seconds, bands):
    transformers = pytest.importorskip("transformers")
    path = write_sound(tmp_path / "a.flac", speech(seconds))
    theirs = transformers.WhisperFeatureExtractor(bands)(
        soundfile.read(path)[0], sampling_rate=16000, return_attention_mask=True
    )
    ours = one(path, audio=f"log_mel(whisper, {bands})")
    assert ours["audio"].shape == (bands, 3000)
    assert np.abs(ours["audio"] - theirs["input_features"][0]).max() < 1e-3
    assert ours["audio.length"] == theirs["attention_mask"].sum()


@pytest.mark.parametrize(
    ("name", "said"),
    [("16.wav", {"text": "so"}), ("16.flac", {"labels": [5, 9]}), ("bare.mp3", {"wrd": "so"})],
)
def test_whispers_preset_never_cuts_a_sound_short_of_its_transcript(tmp_path, name, said):
    rate, _, settings = FILES[name]
    rows = []
    for seconds in (2, 29.95, 31):
        write_sound(tmp_path / f"{seconds}-{name}", speech(seconds), rate, **settings)
        rows.append({"path": f"{seconds}-{name}", "speaker": 7, **said})
    manifest = tmp_path / "manifest.jsonl"
    manifest.write_text("".join(json.dumps(it) + "\n" for it in rows))

    def features(ops="log_mel(whisper)", fields=("audio", *said), **options):
        samples = samples_of(manifest, files="audio={path}", audio=ops, fields=fields, **options)
        return np.stack([it["audio"] for it in samples])

    with pytest.raises(ringfeed.DataError, match=f"31-{name}.*Whisper's 30 s.*transcript"):
        features()
    with pytest.raises(ringfeed.DataError, match=f"29.95-{name}"):
        features("speed(0.9), log_mel(whisper)")
    trimmed = features("trim(30), log_mel(whisper)")
    assert len(trimmed) == 3
    *whole, substitute = features(on_error="skip")
    np.testing.assert_array_equal(whole, trimmed[:2])
    assert any(np.array_equal(substitute, it) for it in whole)
    np.testing.assert_array_equal(features("log_mel(whisper, seconds=30)"), trimmed)
    np.testing.assert_array_equal(features(fields=["audio", "speaker"]), trimmed)


def test_a_tars_json_may_be_a_transcript_but_its_class_is_not(tmp_path):
    write_sound(tmp_path / "a.wav", speech(31), 16000)
    for name in ("cls", "json"):
        (tmp_path / f"a.{name}").write_text("7" if name == "cls" else '{"text": "so"}')
        with tarfile.open(tmp_path / f"{name}.tar", "w") as archive:
            for member in ("a.wav", f"a.{name}"):
                archive.add(tmp_path / member, member)
    assert one(tmp_path / "cls.tar", audio="log_mel(whisper)")["audio"].shape == (80, 3000)
    with pytest.raises(ringfeed.DataError, match="transcript"):
        one(tmp_path / "json.tar", audio="log_mel(whisper)")


@pytest.mark.parametrize(
    ("rate", "bands", "size", "window", "hop", "low", "high", "scale"),
    [
        (16000, 80, 512, 400, 160, 0, 8000, "slaney"),
        (22050, 80, 1024, 1024, 256, 20, 8000, "htk"),
        (44100, 40, 882, 882, 441, 0, 22050, "slaney"),
        (8000, 23, 202, 151, 80, 64, 3800, "htk"),
    ],
)
def test_any_other_log_mel_is_too(tmp_path, rate, bands, size, window, hop, low, high, scale):
    utils = pytest.importorskip("transformers.audio_utils")
    wave = speech(1.3, rate)
    norm = "slaney" if scale == "slaney" else None
    expected = utils.spectrogram(
        wave[:, 0],
        utils.window_function(window, frame_length=size),
        size,
        hop,
        power=2,
        mel_filters=utils.mel_filter_bank(size // 2 + 1, bands, low, high, rate, norm, scale),
        log_mel="log",
    )
    ops = (
        f"resample({rate}), log_mel(n_mels={bands}, n_fft={size}, win_length={window}, "
        f"hop_length={hop}, f_min={low}, f_max={high}, mel_scale={scale})"
    )
    ours = one(write_sound(tmp_path / "a.wav", wave, rate, subtype="FLOAT"), audio=ops)
    np.testing.assert_allclose(ours["audio"], expected, atol=2e-3)
    assert ours["audio.length"] == expected.shape[1]


def test_spec_augment_covers_runs_of_the_speech_with_its_mean(files):
    plain = one(files / "16.flac", audio="log_mel(whisper)")
    frames, covered = plain["audio.length"], []
    ops = "log_mel(whisper), spec_augment(1, 20, 1, 50)"
    for sample in draws(files / "16.flac", 30, audio=ops):
        changed = sample["audio"] != plain["audio"]
        bands, times = changed[:, :frames].all(1), changed.all(0)
        np.testing.assert_array_equal(changed[:, :frames], bands[:, None] | times[:frames])
        assert not changed[:, frames:].any()
        np.testing.assert_allclose(
            sample["audio"][changed], plain["audio"][:, :frames].mean(), 0, 1e-5
        )
        covered.append((bands.sum(), times.sum()))
    assert (np.max(covered, 0) <= (20, 50)).all()
    assert (np.max(covered, 0) > (14, 35)).all()


@pytest.mark.parametrize("ops", ["mono", "log_mel"])
def test_a_batch_is_padded_to_its_longest(tmp_path, ops):
    for number, seconds in enumerate([0.3, 1.1, 0.6]):
        write_sound(tmp_path / f"{number}.flac", speech(seconds, seed=number))
    (batch,) = batches_of(tmp_path, 3, audio=ops, workers=1, threads=2)
    assert batch["audio"].shape[-1] == batch["audio.length"][1]
    for row, alone in enumerate(samples_of(tmp_path, audio=ops)):
        length = batch["audio.length"][row]
        np.testing.assert_array_equal(batch["audio"][row, ..., :length], alone["audio"])
        assert not batch["audio"][row, ..., length:].any()


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_mixed_rates_and_channels_are_never_batched_as_equal(tmp_path, on_error):
    write_sound(tmp_path / "a.wav", speech(1), 16000)
    write_sound(tmp_path / "b.wav", speech(1, 8000, 2), 8000)
    for ops, message in [
        ("mono, pad_or_trim(1)", r"b\.wav.*at 8000 Hz, but others .* at 16000.*resample\(16000\)"),
        ("resample(16000)", r"b\.wav.*2 channels.*add mono"),
    ]:
        with pytest.raises(ValueError, match=message):
            batches_of(tmp_path, 2, audio=ops, on_error=on_error)
    assert [it["audio.rate"] for it in samples_of(tmp_path, audio="mono")] == [16000, 8000]
    assert batches_of(tmp_path, 2, audio="mono, resample(16000)")[0]["audio"].shape == (2, 16000)


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ("logmel", "did you mean 'log_mel'"),
        ("spec_augment", "comes after log_mel"),
        ("log_mel, gain(3)", "comes before log_mel"),
        ("trim(1), span(1)", "comes first"),
        ("span(2, end=1)", "no span that starts at 2 s and lasts -1 s"),
        ("span(start, end)", "write end=end"),
        ("span(onset)", "no field named onset"),
        ("span(4)", r"ramp\.wav.*starts at 4 s, after its end"),
        ("span(4), log_mel(whisper)", "after its end"),
        ("resample(8000), log_mel(whisper)", "Whisper's rate is 16000"),
        ("log_mel(f_max=9000)", "at most half of the rate"),
        ("speed(3)", "from 0.5 to 2"),
        ("mono, resample(16000), pad_or_trim(80000)", "limit of 268435456"),
    ],
)
def test_a_mistake_is_named(wav, ops, message):
    with pytest.raises(
        ringfeed.DataError if "after its end" in message else ValueError, match=message
    ):
        one(wav, audio=ops)


@pytest.mark.parametrize("ops", ["decode", "mono", "log_mel", "log_mel(whisper)"])
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_transform_sees_each_sound_at_its_own_length(tmp_path, ops, output):
    for number, seconds in enumerate([0.3, 1.1, 0.6]):
        write_sound(tmp_path / f"{number}.flac", speech(seconds, seed=number))

    def transform(sample):
        return {
            **sample,
            "seen": sample["audio"].shape[-1],
            "labels": [1] * int(1 + sample["__index__"]),
        }

    (plain,) = batches_of(tmp_path, 3, audio=ops)
    (batch,) = ringfeed.Loader(
        tmp_path, 3, audio=ops, transform=transform, pad=0, output=output, workers=0
    )
    assert batch["seen"].tolist() == [
        it["audio"].shape[-1] for it in samples_of(tmp_path, audio=ops)
    ]
    assert batch["labels"].shape == (3, 3)
    for name in ("audio", "audio.length"):
        np.testing.assert_array_equal(batch[name], plain[name])


@pytest.mark.parametrize(
    "tail", [bytes(16), b"LYRICSBEGIN" + b"la " * 99 + b"LYRICS200", b"TAG" * 43]
)
def test_what_follows_an_mp3s_frames_is_no_sound(files, tmp_path, tail):
    (tmp_path / "a.mp3").write_bytes((files / "lame.mp3").read_bytes() + tail)
    np.testing.assert_array_equal(
        one(tmp_path / "a.mp3", audio="decode")["audio"],
        one(files / "lame.mp3", audio="decode")["audio"],
    )


def test_mp3_files_may_be_joined(files, tmp_path):
    (tmp_path / "a.mp3").write_bytes((files / "bare.mp3").read_bytes() * 2)
    whole = one(tmp_path / "a.mp3", audio="mono")["audio"]
    assert len(whole) / 16000 == pytest.approx(10.1, abs=0.15)
    part = one(tmp_path / "a.mp3", audio="span(8, 1), mono")["audio"]
    np.testing.assert_array_equal(part, whole[128000:144000])
