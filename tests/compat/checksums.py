"""What `ringfeed dump` gives for each format, op and order option. Run, it records them."""

import gzip
import hashlib
import shlex
import shutil
import struct
import tempfile
import wave
from pathlib import Path

import numpy as np
from built import BUILD, HERE, command
from sources import write_sources

RECORD = HERE / "checksums.txt"

FORMATS = [
    *("photos", "'photos/*/*.ppm'", "listed.lst", "photos.rec", "photos.tar", "prepared"),
    *("rows.jsonl", "rows.jsonl.gz", "array.json", "table.csv", "utf16.csv", "lines.txt"),
    *("examples.tfrecord", "array.npy", "fortran.npy", "digits-idx3-ubyte", "corpus.bin"),
    "rows.jsonl more.jsonl",
    "x=array.npy y=table.csv",
    "corpus.bin --seq-len 3 --stride 2 --dtype int64",
    "plain.bin --format tokens --seq-len 7",
    "photos.rec --record-header none",
    "rows.jsonl --fields id,tokens --dtype id:float32,tokens:int16",
    "images --fields label --classes b,a",
    "digits-idx3-ubyte --image 'resize(3), normalize(0.5, 0.25)'",
    "images --image 'resize([8, 8])' --plugin solarize.so --plugin-args 100",
    "coco.json --masks masks --image 'random_size_crop(8, 20), flip, letterbox(16)'",
    "coco.json --epochs 4 --image iou_crop",
    "images --shuffle --batch-size 2 --aspect-buckets 16 --aspect-step 4 --image bucket_crop",
    "damaged --image 'resize([8, 8])' --on-error skip",
]

OPS = [
    *("decode", "decode, ragged", "ignore_orientation", "grey_bits(8), center_crop(16)"),
    *("resize(24)", "resize(24), exact", "resize(24, max_size=28)", "center_crop([20, 44])"),
    *("resize([17, 23], interpolation=bicubic)", "resize([17, 23], interpolation=nearest)"),
    *(
        f"random_crop(16, padding=3, fill=9, padding_mode={it})"
        for it in ("constant", "edge", "reflect", "symmetric")
    ),
    "random_crop(32, pad_if_needed=true)",
    "random_resized_crop(16), flip, keep_crop",
    "random_resized_crop(16), vertical_flip, keep_affine",
    "random_resized_crop(16), color_jitter(0.4, 0.4, 0.4, 0.1)",
    *("resize(16), grayscale", "resize(16), grayscale(3, p=0.5)"),
    "center_crop(16), rand_augment(num_ops=4), keep_affine",
    "center_crop(16), rand_augment(num_ops=4, interpolation=bilinear)",
    *("center_crop(16), timm_rand_augment", "center_crop(16), trivial_augment"),
    "views(2), random_resized_crop(16), one_of(blur, solarize, rotate(30), affine(9, 0.1))",
    "random_resize(20, 40), apply(invert, pad(2), p=0.5), pad_to(48)",
    "random_shortest_size([20, 30]), random_size_crop(8, 16), zoom_out, letterbox(16)",
    "scale_jitter(32, [0.5, 2])",
    "center_crop(16), random_erasing(p=1), hwc",
    "center_crop(16), normalize(imagenet), random_erasing(p=1, value=7)",
    *("resize(16), normalize(clip), float16", "resize(16), normalize(clip), bfloat16, hwc"),
]

ORDERS = [
    *("--seed 3", "--epoch 5", "--indices 3:9,4,4", "--sample-weights weights.txt"),
    *("--shuffle-block 100", "--sample-seeds", "--repeats 3", "--rank 1 --world-size 2"),
    *(f"--last-batch {it} --rank 1 --world-size 2" for it in ("discard", "rollover", "pad")),
    *("more.jsonl --weights 1,3", "more.jsonl --weights 1,3 --weigh-by tokens"),
    *("--pad 7 --pad-multiple 4", "--pad 0 --buckets 3 --window 16", "--pad 0 --max-tokens 16"),
    "--packing --seq-len 5 --fields tokens",
]

# Other versions of FFmpeg may resample and convert colours differently, so these do neither.
SOUNDS = [
    *("decode", "span(0.01, 0.2), mono, pad(0.3)", "random_span(0.1), gain([-6, 6], p=0.5)"),
    *("log_mel(whisper, seconds=1)", "log_mel(n_fft=512, mel_scale=htk), spec_augment"),
]

CASES = [
    *(f"sounds --epochs 2 --audio '{it}'" for it in SOUNDS),
    "sounds --shuffle --epochs 2 --max-seconds 1 --audio mono",
    *FORMATS,
    *(f"images --epochs 2 --image '{it}'" for it in OPS),
    *(f"rows.jsonl --shuffle --batch-size 5 --epochs 7 {it}" for it in ORDERS),
    "input_ids=corpus.bin --batch-size 2 --pad 0",
    "input_ids=corpus.bin --batch-size 2 --packing --seq-len 8",
]


def write_data(folder: Path):
    write_sources(folder)
    (folder / "sounds").mkdir()
    for number in range(5):
        with wave.open(str(folder / f"sounds/{number}.wav"), "wb") as file:
            file.setparams((2, 2, 16000, 0, "NONE", ""))
            file.writeframes(hashlib.shake_128(bytes(number)).digest(16000 + 4000 * number))
    shutil.copytree(HERE / "images", folder / "images")
    shutil.copytree(HERE / "images", folder / "damaged")
    shutil.copytree(HERE / "stored/0.1.0/data/prepared", folder / "prepared")
    shutil.copy(BUILD / "solarize.so", folder)
    files = {
        "damaged/a/420.jpg": (folder / "images/a/420.jpg").read_bytes()[:300],
        "rows.jsonl.gz": gzip.compress((folder / "rows.jsonl").read_bytes()),
        "array.json": b'[{"a": 1, "b": [0.5]}, {"a": 2, "b": []}]',
        "coco.json": b'{"images": [{"id": 7, "file_name": "images/a/420.jpg", '
        b'"width": 61, "height": 45}], "annotations": '
        b'[{"image_id": 7, "category_id": 2, "bbox": [2, 3, 20, 18], '
        b'"segmentation": [[2, 3, 22, 9, 8, 21]]}]}',
        "utf16.csv": (folder / "table.csv").read_text().encode("utf-16"),
        "digits-idx3-ubyte": struct.pack(">4I", 0x803, 3, 4, 5) + bytes(range(60)),
        "plain.bin": np.arange(300, 350, dtype="<u2").tobytes(),
        "weights.txt": "".join(f"{it % 3}\n" for it in range(24)).encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    np.save(folder / "fortran.npy", np.asfortranarray(np.arange(24, dtype=">i4").reshape(4, 6)))


def checksum(case: str, folder: Path, *more: str) -> str:
    arguments = [*shlex.split(case), "--cache-dir", folder / "cache", "--bpf", "off", *more]
    output = command("dump", *arguments, cwd=folder).stdout
    assert output
    return hashlib.sha256(output.encode()).hexdigest()[:16]


def recorded() -> dict[str, str]:
    return {it[17:]: it[:16] for it in RECORD.read_text().splitlines()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_data(Path(name))
        RECORD.write_text("".join(f"{checksum(it, Path(name))} {it}\n" for it in CASES))
