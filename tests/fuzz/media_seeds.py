"""Adds seeds for audio and video, which PyAV and libsndfile write."""

import sys
from pathlib import Path

from media import speech, write_sound, write_video

SOUNDS = {
    **dict.fromkeys(["wav", "w64", "aiff", "caf", "flac", "ogg"]),
    "mp3": "libmp3lame",
    "opus": "libopus",
    "m4a": "aac",
    "mka": "flac",
}
VIDEOS = {
    "h264.mp4": "libx264",
    "h264.mkv": "libx264",
    "h264.ts": "libx264",
    "mpeg4.avi": "mpeg4",
    "vp8.webm": "libvpx",
    "vp9.webm": "libvpx-vp9",
    "mpeg2.mpg": "mpeg2video",
    "mjpeg.mov": "mjpeg",
}


def main():
    audio, video = (Path(sys.argv[1], it, "seeds") for it in ("audio", "video"))
    for ending, codec in SOUNDS.items():
        # Compressed sound is skipped over only beyond its first 2 s.
        seconds = 3 if ending in ("mp3", "m4a") else 0.1
        write_sound(audio / f"sound.{ending}", speech(seconds, 8000), 8000, codec)
    for name, codec in VIDEOS.items():
        colours = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        write_video(video / name, 14, codec, size=(32, 16), gop_size=5, pix_fmt=colours)


main()
