"""Uses each part of an installed ringfeed on make_data.py's folder. It needs only NumPy besides.

Usage: trial.py FOLDER [PART]...    The parts that are named must fail, and say what to install.
"""

import http.server
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ringfeed

LISTING = """<ListBucketResult><Contents>
<Key>rows.parquet</Key><Size>{size}</Size><ETag>"1"</ETag>
</Contents></ListBucketResult>"""


class Handler(http.server.BaseHTTPRequestHandler):
    """A web server and an S3 bucket, whose only object is the Parquet file."""

    def do_GET(self) -> None:
        body = Path("rows.parquet").read_bytes()
        if "list-type" in self.path:
            body = LISTING.format(size=len(body)).encode()
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        self.send_response(206 if wanted else 200)
        if wanted:
            first, last = wanted.groups()
            start = int(first) if first else max(len(body) - int(last), 0)
            part = body[start : int(last) + 1 if first and last else None]
            self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(body)}")
            body = part
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments: Any) -> None:
        pass


def epoch(source: str, batch_size: int = 1, **options: Any) -> list[Any]:
    with ringfeed.Loader(source, batch_size, workers=2, **options) as loader:
        return list(loader)


def read_images(folder: str, **options: Any) -> None:
    """The batches are big enough to be views, and are read after their loader has closed."""
    batches = epoch(folder, 2, shuffle=True, image="random_resized_crop(128)", **options)
    assert 2 * len(batches) == len(list(Path(folder).glob("*/*")))
    for batch in batches:
        assert batch["image"].shape == (2, 3, 128, 128)
        assert np.allclose(batch["image"].mean((1, 2, 3)), 100 * batch["label"], atol=3)
        batch["image"].setflags(write=True)


def read_rows(source: str) -> None:
    assert np.concatenate([it["id"] for it in epoch(source, 16)]).tolist() == list(range(100))


def read_sound(path: str) -> None:
    (batch,) = epoch(path, audio="mono, resample(16000), pad_or_trim(1)")
    assert np.abs(np.fft.rfft(batch["audio"][0])).argmax() == 440


def read_video(path: str) -> None:
    (batch,) = epoch(path, video="center_clip(4, stride=3)")
    assert np.allclose(batch["video"][0].mean((1, 2, 3)), [50, 80, 110, 140], atol=4)


def main(folder: str, *missing: str) -> None:
    os.chdir(folder)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    os.environ.update(AWS_ENDPOINT_URL_S3=url, AWS_NO_SIGN_REQUEST="1", no_proxy="127.0.0.1")
    parts: dict[str, Callable[[], None]] = {
        "images": partial(read_images, "images"),
        "transform": partial(read_images, "images", transform=dict),
        "parquet": partial(read_rows, "rows.parquet"),
        "url": partial(read_rows, f"{url}/rows.parquet"),
        "bucket": partial(read_rows, "s3://bucket/"),
        **{it: partial(read_images, it) for it in ("tiff", "gif", "avif")},
        **{it: partial(read_sound, f"tone.{it}") for it in ("wav", "flac", "mp3")},
        "video": partial(read_video, "clip.mp4"),
    }
    print(f"Python {sys.version.split()[0]}, NumPy {np.__version__}, {ringfeed.__file__}")
    for name, use in parts.items():
        try:
            use()
        except OSError as error:
            if name not in missing or "install" not in str(error):
                raise
            print(f"  {name}: {error}")
        else:
            assert name not in missing, f"{name} works without its library"
            print(f"  {name}: works")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        main(*sys.argv[1:])
