"""Frames are those of a decode from the start, however they are reached."""

import struct

import av
import numpy as np
import pytest
import ringfeed
from media import decode_sound, decode_video, picture, speech, write_video
from media_samples import batches_of, draws, one

UNEVEN = [int(it) for it in np.cumsum(np.random.default_rng(0).choice([10, 40, 41, 250], 60))]
HEVC = {"x265-params": "log-level=none:pools=none:frame-threads=1"}

FILES = {
    "b_frames.mp4": {"max_b_frames": 3, "options": {"b_strategy": "0"}},
    "open_gop.mp4": {"options": {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}},
    "baseline.mp4": {"options": {"profile": "baseline"}},
    "refresh.mp4": {"options": {"intra-refresh": "1"}},
    "interlaced.mp4": {"options": {"flags": "+ildct"}},
    "uneven.mp4": {"times": UNEVEN},
    "uneven.mkv": {"times": UNEVEN},
    "edit_list.mp4": {"times": list(range(-200, 2200, 40))},
    "fragments.mp4": {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "with_sound.mov": {"sound": speech(2.4)},
    "live.mkv": {"muxing": {"live": "1"}},
    "h264.ts": {},
    "h264.avi": {},
    "h264.flv": {},
    "hevc.mp4": {"codec": "libx265", "options": HEVC},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"speed": "8"}},
    "vp8.webm": {"codec": "libvpx"},
    "mpeg4.avi": {"codec": "mpeg4", "max_b_frames": 2},
    "mpeg2.mpg": {"codec": "mpeg2video", "max_b_frames": 2},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "bt709.mp4": {"colorspace": 1, "color_range": 1},
    "full_range.mp4": {"colorspace": 1, "color_range": 2},
    "444.mp4": {"pix_fmt": "yuv444p"},
    "narrow.mp4": {"size": (50, 38)},
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Its path, its frames and their times."""
    path = write_video(tmp_path_factory.mktemp("video") / "a.mp4", size=(160, 96))
    return path, *decode_video(path)


def numbers_of(sample):
    return np.rint(sample["video.times"] * 25).astype(int).tolist()


def closest(frame, frames):
    return np.abs(frames.astype(int) - frame).sum((1, 2, 3)).argmin()


@pytest.mark.parametrize("name", FILES)
def test_frames_are_those_of_a_sequential_decode(tmp_path, name):
    path = write_video(tmp_path / name, **FILES[name])
    frames, times = decode_video(path)
    whole = one(path, video=f"uniform_frames({len(frames)})")
    np.testing.assert_array_equal(whole["video"], frames, strict=True)
    if not name.endswith((".avi", ".mpg")):  # which don't give every frame its own time
        np.testing.assert_allclose(whole["video.times"], times, atol=1e-6)
    for stride in (1, 7):
        every = one(path, video=f"clips({len(frames) - stride}, 2, {stride})")["video"]
        np.testing.assert_array_equal(every[:, 1], frames[stride:])
    for sample in draws(path, 40, video="random_clip(3, stride=14)"):
        first = closest(sample["video"][0], frames)
        np.testing.assert_array_equal(sample["video"], frames[first::14][:3])


@pytest.mark.parametrize("claimed", [1, 20, 100000])
def test_a_header_that_lies_about_its_count_is_not_believed(tmp_path, claimed):
    path = write_video(tmp_path / "a.avi", codec="mpeg4")
    frames, data = decode_video(path)[0], bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, claimed)
    struct.pack_into("<I", data, data.index(b"strh") + 40, claimed)
    path.write_bytes(data)
    np.testing.assert_array_equal(one(path, video="uniform_frames(2)")["video"], frames[[0, -1]])


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_is_honoured(tmp_path, turns):
    path = write_video(tmp_path / "a.mp4", 3, rotation=90 * turns)
    stored = decode_video(path)[0]
    upright = np.rot90(stored, turns, (2, 3))
    np.testing.assert_array_equal(one(path, video="clip(3)")["video"], upright)
    top, left = (np.array(upright.shape[2:]) - 20) // 2
    np.testing.assert_array_equal(
        one(path, video="clip(3), center_crop(20)")["video"],
        upright[..., top : top + 20, left : left + 20],
    )
    np.testing.assert_array_equal(one(path, video="clip(3), ignore_orientation")["video"], stored)


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
def test_colours_follow_the_standards(tmp_path, matrix, red, blue, is_full):
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        stream = file.add_stream("libx264", 25, {"qp": "0"}, width=64, height=64)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + is_full
        planes = np.repeat(np.uint8([120, 100, 170]), [4096, 1024, 1024]).reshape(96, 64)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")) + stream.encode())
    y = 120 if is_full else (120 - 16) * 255 / 219
    u, v = np.array([-28, 42]) * (1 if is_full else 255 / 224)
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = [r, (y - red * r - blue * b) / (1 - red - blue), b]
    np.testing.assert_allclose(
        one(tmp_path / "a.mp4", video="clip(1)")["video"][0, :, 9, 9], expected, atol=2.5
    )


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ("clip(3, stride=4)", [0, 4, 8]),
        ("center_clip(3, stride=4)", [25, 29, 33]),
        ("clip(4, stride=25)", [0, 25, 50, 59]),
        ("clip(4, fps=10)", [0, 2, 5, 7]),
        ("clip(4, fps=50)", [0, 0, 1, 1]),
        ("clips(3, 2, stride=9)", [[0, 9], [25, 34], [50, 59]]),
        ("clips(2, 2, fps=5)", [[0, 5], [54, 59]]),
        ("uniform_frames(4)", [0, 19, 39, 59]),
        ("uniform_frames(1)", [29]),
        ("span(1, end=2), uniform_frames(2)", [25, 49]),
        ("span(2.3), clip(4)", [57, 58, 59, 59]),
    ],
)
def test_which_frames_are_chosen(video, ops, expected):
    sample = one(video[0], video=ops)
    assert numbers_of(sample) == expected
    np.testing.assert_array_equal(sample["video"], video[1][np.array(expected)])


@pytest.mark.parametrize("name", ["uneven.mp4", "uneven.mkv"])
def test_by_time_takes_the_frame_that_is_on_show(tmp_path, name):
    path = write_video(tmp_path / name, **FILES[name])
    frames, times = decode_video(path)
    for ops, wanted in [
        ("uniform_frames(8, by=time)", np.linspace(0, times[-1], 8)),
        ("clip(12, fps=4)", np.arange(12) / 4),
    ]:
        shown = np.searchsorted(times, wanted + 5.1e-4, "right") - 1
        np.testing.assert_array_equal(one(path, video=ops)["video"], frames[shown])


def test_a_random_clip_may_begin_anywhere_that_it_fits(video):
    ops = "span(1, 0.6), random_clip(3, stride=4), center_crop(8)"
    assert {numbers_of(it)[0] for it in draws(video[0], 100, video=ops)} == set(range(25, 32))


@pytest.mark.parametrize("crop", ["random_crop(33)", "random_crop([90, 7])"])
def test_converting_a_part_changes_no_pixel(video, crop):
    for sample in draws(video[0], 12, video=f"clip(1), {crop}"):
        part = sample["video"][0]
        windows = np.lib.stride_tricks.sliding_window_view(video[1][0], part.shape)
        assert (windows == part).all((3, 4, 5)).any()


def test_a_clip_has_one_draw_and_each_clip_its_own(tmp_path):
    path = write_video(
        tmp_path / "still.mkv", 8, "ffv1", draw=lambda number, size: picture(0, size)
    )
    ops = "clips(2, 3), random_resized_crop(16), flip, color_jitter(0.5), normalize, random_erasing"
    clips = np.concatenate([it["video"] for it in draws(path, 5, video=ops)])
    assert (clips.shape, clips.dtype) == ((10, 3, 3, 16, 16), np.float32)
    assert (clips == clips[:, :1]).all()
    assert len({it.tobytes() for it in clips}) == 10


def test_frames_get_the_ops_that_images_get(video, write_arrays):
    ops = "resize(40), center_crop(32), normalize(imagenet), hwc"
    (expected,) = batches_of(write_arrays(image=video[1][:4]), 4, image=ops)
    np.testing.assert_array_equal(
        one(video[0], video=f"clip(4), {ops}")["video"], expected["image"]
    )


def test_mixup_mixes_whole_clips(tmp_path):
    for label in range(2):
        write_video(tmp_path / f"{label}/a.mp4", 4, draw=lambda *_, it=label: picture_of(it))
    (plain,) = batches_of(tmp_path, 2, video="clip(4), normalize")
    (mixed,) = batches_of(tmp_path, 2, video="clip(4), normalize, mixup(5)")
    assert 0 < mixed["label"][0, 0] < 1
    np.testing.assert_allclose(
        mixed["video"], np.tensordot(mixed["label"], plain["video"], 1), atol=1e-5
    )


def picture_of(label):
    return np.full((64, 96, 3), 50 + 150 * label, np.uint8)


def test_a_video_gives_its_soundtrack_too(tmp_path):
    path = write_video(tmp_path / "a.mp4", sound=speech(2.4))
    sample = one(tmp_path, video="span(1), clip(2)", audio="span(1, 0.5), mono")
    assert numbers_of(sample) == [25, 26]
    np.testing.assert_allclose(sample["audio"], decode_sound(path)[0, 16000:24000], atol=1e-4)
    with pytest.raises(ValueError, match="wouldn't keep in step"):
        one(tmp_path, video="random_clip(2)", audio="random_span(1)")


def test_videos_of_different_sizes_need_an_op(tmp_path):
    write_video(tmp_path / "a.mp4", 2)
    write_video(tmp_path / "b.mp4", 2, size=(64, 64))
    with pytest.raises(ValueError, match=r"b\.mp4.*64x64, but others to 96x64.*center_crop"):
        batches_of(tmp_path, 2, video="clip(2)")


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ("center_crop(8)", "begins by choosing frames"),
        ("randomclip(8)", "did you mean 'random_clip'"),
        ("clip", "frames is missing"),
        ("clip(2, 2, 5)", "stride or fps, not both"),
        ("clips(100, 100)", "limit of 4096 frames"),
        ("clip(2), views(2)", "only for images"),
        ("span(3), clip(2)", "starts at 3 s, after its end"),
    ],
)
def test_a_mistake_is_named(video, ops, message):
    with pytest.raises(
        ringfeed.DataError if "after its end" in message else ValueError, match=message
    ):
        one(video[0], video=ops)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("video_start", "sound_start"), [(0, 0.6), (0.6, 0)])
def test_streams_that_start_apart_stay_in_step(tmp_path, name, video_start, sound_start):
    """The sound has a click 1.5 s after the video's first frame."""
    click = np.zeros((48000, 1), np.float32)
    click[round((1.5 + video_start - sound_start) * 16000)] = 1
    times = [round(1000 * video_start) + 40 * it for it in range(60)]
    path = write_video(tmp_path / name, times=times, sound=click, sound_start=sound_start)
    for start in (0, 1):
        span = f"span({start}, 2)"
        sample = one(path, video=f"{span}, clip(1)", audio=f"{span}, mono")
        assert sample["video.times"][0] == start
        assert sample["audio"].argmax() / 16000 == pytest.approx(1.5 - start, abs=0.002)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv"])
@pytest.mark.parametrize("fault", ["gap", "overlap"])
def test_a_soundtrack_keeps_to_its_timestamps(tmp_path, name, fault):
    """A second of packets is lost, or two are stamped as if they were one. A click follows."""
    click = np.zeros((80000, 1), np.float32)
    click[64000] = 1

    def lose(time):
        return None if 16000 < time < 32000 else time

    def squeeze(time):
        return time - min(max(time - 16000, 0), 32000) // 2

    def heard(retime, start):
        path = write_video(tmp_path / name, 125, sound=click, retime=retime)
        span = f"span({start})"
        sound = one(path, video=f"{span}, clip(1)", audio=f"{span}, mono")["audio"]
        return start + sound.argmax() / 16000, start + len(sound) / 16000

    clean = np.array(heard(lambda time: time, 0))
    for start in (0, 1.5, 2.5):
        if fault == "gap":
            assert heard(lose, start) == pytest.approx(clean, abs=0.002)
        else:
            assert heard(squeeze, start) == pytest.approx(clean - 1, abs=0.1)


def test_joined_transport_streams_keep_all_of_their_sound(tmp_path):
    part = write_video(tmp_path / "a.ts", sound=speech(2.4))
    (tmp_path / "b.ts").write_bytes(part.read_bytes() * 2)
    whole = one(tmp_path / "b.ts", audio="mono")["audio"]
    np.testing.assert_allclose(whole, decode_sound(tmp_path / "b.ts")[0], atol=1e-4)
    assert len(whole) == 2 * len(one(part, audio="mono")["audio"])
