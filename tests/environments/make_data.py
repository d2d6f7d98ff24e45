"""Writes what trial.py reads into the folder that is named."""

import sys
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from PIL import Image


def write_images(folder: Path, *suffixes: str) -> None:
    """Two classes, in which every pixel is 100 times the label."""
    for label in range(2):
        (folder / str(label)).mkdir(parents=True)
        for suffix in suffixes:
            Image.new("RGB", (200, 160), (100 * label,) * 3).save(folder / f"{label}/a.{suffix}")


def write_video(path: Path) -> None:
    """Every pixel of frame i is 10 * i."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, width=64, height=48)
        for number in range(20):
            pixels = np.full((48, 64, 3), 10 * number, np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


def main(folder: Path) -> None:
    write_images(folder / "images", "jpg", "png", "webp")
    for suffix in "tiff", "gif", "avif":
        write_images(folder / suffix, suffix)
    pq.write_table(pa.table({"id": range(100)}), folder / "rows.parquet", row_group_size=30)
    tone = np.sin(np.arange(22050) * 2 * np.pi * 440 / 22050) / 2
    for suffix in "wav", "flac", "mp3":
        soundfile.write(folder / f"tone.{suffix}", np.stack([tone, tone], 1), 22050)
    write_video(folder / "clip.mp4")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
