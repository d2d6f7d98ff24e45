"""The files for the speech and video recipes."""

import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
from workloads import find_photos

RATE = 16000
FRAMES, STRIDE, SIDE = 16, 4, 224
VIDEO_FRAMES, VIDEO_SIZE = 300, (340, 256)
WORDS = (
    "the model reads each record once and sends a batch to every waiting trainer in turn".split()
)


def copied(paths: list[Path], count: int) -> None:
    for number in range(len(paths), count):
        shutil.copy(paths[number % len(paths)], paths[0].with_stem(str(number)))


def write_speech(folder: Path) -> None:
    """As LibriSpeech is: FLAC at 16 kHz, of 12 s on average, over a little noise."""
    folder.mkdir()
    rng, paths = np.random.default_rng(0), [folder / f"{it}.flac" for it in range(64)]
    for path in paths:
        text = " ".join(rng.choice(WORDS, 70))
        said = subprocess.run(["espeak-ng", "--stdout", text], capture_output=True, check=True)
        noise = f"anoisesrc=c=pink:a=0.02:r={RATE}[n];[0]aresample={RATE}[s];[s][n]amix"
        command = [
            "ffmpeg",
            "-v",
            "error",
            "-i",
            "-",
            "-filter_complex",
            noise,
            "-sample_fmt",
            "s16",
        ]
        length = ["-t", f"{rng.uniform(8, 16):.3f}", "-frame_size", "4096"]
        subprocess.run([*command, *length, path], input=said.stdout, check=True)
    copied(paths, 2048)


def write_clips(folder: Path, photos: Path) -> None:
    """As resized Kinetics is: 10 s at 30 frames a second, by x264 on its defaults."""
    folder.mkdir()
    paths, size = [folder / f"{it}.mp4" for it in range(16)], "{}:{}".format(*VIDEO_SIZE)
    motion = f"scale=680:512,loop=-1:1,rotate=0.2*sin(t),crop={size}:170+150*sin(t):128+90*cos(t)"
    for path, photo in zip(paths, find_photos(photos) * len(paths), strict=False):
        command = ["ffmpeg", "-v", "error", "-framerate", "30", "-i", photo]
        command += ["-vf", f"{motion},noise=alls=6:allf=t", "-frames:v", str(VIDEO_FRAMES)]
        subprocess.run([*command, "-c:v", "libx264", "-pix_fmt", "yuv420p", path], check=True)
    copied(paths, 256)


def files(folder: Path) -> list[tuple[str, int]]:
    return [(str(it), 0) for it in sorted(folder.iterdir())]


def random_clip(count: int) -> range:
    first = random.randrange(count - (FRAMES - 1) * STRIDE)
    return range(first, first + FRAMES * STRIDE, STRIDE)
