"""Writes audio and video with PyAV, and decodes it from the start for comparison."""

from fractions import Fraction

import av
import numpy as np
import soundfile


def speech(seconds, rate=16000, channels=1, seed=0):
    """[samples, channels] of a gliding, pulsing voice over noise. No two stretches are alike."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate))[:, None] / rate
    phase = 2 * np.pi * (rng.uniform(100, 200, channels) * time + 8 * np.sin(time + seed))
    voice = sum(np.sin(phase * it) / it for it in range(1, 9)) * np.sin(7 * time) ** 2
    return (0.2 * voice + rng.normal(0, 0.003, voice.shape)).astype(np.float32)


def write_sound(path, samples, rate=16000, codec=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not codec:
        soundfile.write(path, samples, rate, **options)
        return path
    with av.open(str(path), "w", options=options) as file:
        add_sound(file, file.add_stream(codec, rate, layout=layout_of(samples)), samples, rate)
    return path


def layout_of(samples):
    return "mono" if samples.shape[1] == 1 else "stereo"


def add_sound(file, stream, samples, rate, start=0, retime=lambda time: time):
    """`retime` maps each packet's timestamp, in samples, to another, or to None to lose it."""
    frame = av.AudioFrame.from_ndarray(samples.T.copy(), "fltp", layout_of(samples))
    frame.sample_rate, frame.pts = rate, round(start * rate)
    for packet in stream.encode(frame) + stream.encode(None):
        if (time := retime(packet.pts)) is not None:
            packet.pts = packet.dts = time
            file.mux(packet)


def decode_sound(path):
    """[channels, samples]."""
    with av.open(str(path)) as file:
        to_floats = av.AudioResampler("fltp")
        frames = [it for frame in file.decode(audio=0) for it in to_floats.resample(frame)]
    return np.concatenate([it.to_ndarray() for it in frames], axis=1)


def picture(number, size=(96, 64)):
    """Colours that drift with the number."""
    y, x = np.mgrid[: size[1], : size[0]]
    waves = [
        np.sin((x + 3 * number) / 9),
        np.cos((y - 2 * number) / 7),
        np.sin((x + y) / 11 + number),
    ]
    return (128 + 100 * np.stack(waves, -1)).astype(np.uint8)


def write_video(path, frames=60, codec="libx264", *, times=None, size=(96, 64), **settings):
    """`times` are in milliseconds. With none there are 25 frames a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draw, sound = settings.pop("draw", picture), settings.pop("sound", None)
    timing = settings.pop("sound_start", 0), settings.pop("retime", lambda time: time)
    with av.open(str(path), "w", options=settings.pop("muxing", {})) as file:
        stream = file.add_stream(codec, 25, settings.pop("options", {}))
        stream.width, stream.height = size
        stream.pix_fmt = settings.pop("pix_fmt", "yuv420p")
        base = stream.codec_context.time_base = Fraction(1, 1000 if times else 25)
        if "rotation" in settings:
            stream.set_display_rotation(settings.pop("rotation"))
        for name, value in {"gop_size": 12, "thread_count": 1, **settings}.items():
            setattr(stream.codec_context, name, value)
        track = sound is not None and file.add_stream("aac", 16000, layout=layout_of(sound))
        for number, time in enumerate(times or range(frames)):
            frame = av.VideoFrame.from_ndarray(draw(number, size), "rgb24")
            frame.pts, frame.time_base = time, base
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
        if track:
            add_sound(file, track, sound, 16000, *timing)
    return path


def decode_video(path):
    """[frames, 3, height, width], and each one's seconds from the first."""
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
    times = np.array([np.nan if it.time is None else it.time for it in frames])
    pixels = np.stack([it.to_ndarray(format="rgb24") for it in frames])
    return pixels.transpose(0, 3, 1, 2), times - times[0]
