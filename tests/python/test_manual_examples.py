"""Runs each page's examples in a folder of small data: shell and C in order, and then Python."""

import contextlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import media
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from manual_pages import BUILD, CHECKOUT, PAGES, examples_in, name_of, prose_of
from manual_scripts import run_forked
from PIL import Image

EXAMPLES = {page: list(examples_in(page)) for page in [*PAGES, CHECKOUT / "man/ringfeed.1"]}
EXCUSED = [it for examples in EXAMPLES.values() for it in examples if it.is_excused]
TO_RUN = {
    page: chosen
    for page, examples in EXAMPLES.items()
    if (chosen := [it for it in examples if not it.is_excused and it.language != "text"])
}

# The real command, but brief where it would measure for long, and saying when it is serving.
COMMAND = """#!/bin/sh
case $1 in
bench | tune) set -- "$@" --seconds 0.2 ;;
serve) set -- "$@" --verbose ;;
esac
exec {ringfeed} "$@"
"""

C_PROGRAM = """
#include <err.h>
#include <ringfeed.h>
#include <stdio.h>

void train(const void *labels, size_t count)
{{
	if (labels && count)
		puts("trained");
}}

int main(void)
{{
#line {line} "{page}"
{code}
}}
"""

# The examples on a page are one script, whose line numbers are the page's.
PYTHON_START = "import ringfeed; from manual_reader import *"
ONE_RANK = (
    "; import torch.distributed; torch.distributed.init_process_group("
    "'gloo', store=torch.distributed.HashStore(), rank=0, world_size=1)"
)


def run(*command, example=None, **how):
    result = subprocess.run(command, capture_output=True, text=True, **how)
    assert result.returncode == 0, f"{example or command}\n{result.stdout[-2000:]}{result.stderr}"
    return result.stdout


def write_media(folder):
    rows = []
    for i in range(4):
        media.write_sound(folder / f"speech/{i}.flac", media.speech(1 + i / 4))
        media.write_video(folder / f"clips/{i % 2}/{i}.mp4", 8)
        rows.append({"audio_filepath": f"speech/{i}.flac", "duration": 1 + i / 4, "text": "hi"})
    for name, span in ("manifest", {}), ("segments", {"offset": 0.25, "duration": 0.5}):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(it | span) + "\n" for it in rows))


def write_annotated(folder, random):
    """The same few pictures, each with one object: beside masks, and as COCO and YOLO have them."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "cat"}]}
    for name in ("scenes/images", "scenes/masks", "coco/annotations", "yolo/labels/train"):
        (folder / name).mkdir(parents=True)
    for i, (width, height) in enumerate([(80, 60), (48, 80)] * 2):
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"scenes/images/{i}.jpg")
        Image.fromarray(pixels[..., 0] % 4).save(folder / f"scenes/masks/{i}.png")
        (folder / f"yolo/labels/train/{i}.txt").write_text("0 0.5 0.5 0.4 0.6\n")
        coco["images"].append({"id": i, "file_name": f"{i}.jpg", "width": width, "height": height})
        shape = {"bbox": [10, 10, 30, 40], "segmentation": [[10, 10, 40, 10, 25, 50]]}
        coco["annotations"].append({"image_id": i, "category_id": 1, **shape})
    (folder / "coco/annotations/instances_train2017.json").write_text(json.dumps(coco))
    for name in ("coco/train2017", "yolo/images/train"):
        shutil.copytree(folder / "scenes/images", folder / name)


def write_repository(folder, photos):
    """As a dataset of images is laid out on the Hub."""
    (folder / "data").mkdir(parents=True)
    images = [{"bytes": it.read_bytes(), "path": it.name} for it in photos]
    features = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": ["cat", "dog"]},
    }
    table = pa.table(
        {"image": images, "label": [int(it.parent.name == "dog") for it in photos]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    for split in ("train", "test"):
        pq.write_table(table, folder / f"data/{split}-00000-of-00001.parquet")


def write_chats(path):
    with path.open("w") as file:
        for i in range(20):
            turns = {"user": f"What is {i} + {i}?", "assistant": f"{2 * i}."}
            messages = [{"role": role, "content": it} for role, it in turns.items()]
            print(json.dumps({"messages": messages}), file=file)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Every file that an example reads without having made it."""
    folder = tmp_path_factory.mktemp("data")
    random = np.random.default_rng(0)
    for name, count, side in (("photos", 8, 240), ("thumbnails", 1024, 8)):
        for i in range(count):
            path = folder / name / ("cat", "dog")[i % 2] / f"{i}.ppm"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"P6 %d %d 255\n" % (side, side) + random.bytes(side * side * 3))
    (folder / "data").mkdir()
    run(BUILD / "ringfeed", "pack", "thumbnails", "train.rec", cwd=folder)
    shutil.rmtree(folder / "thumbnails")
    for name in ("val.rec", "data/shard-0.tar", "data/shard-1.tar"):
        run(BUILD / "ringfeed", "pack", "photos", name, cwd=folder)
    np.save(folder / "x.npy", random.random((100, 4), np.float32))
    np.save(folder / "y.npy", np.arange(100))
    np.arange(5000, dtype=np.uint16).tofile(folder / "train.bin")
    rows = [{"text": f"word{i} " * (i % 5) + f"end{i}", "label": i % 2} for i in range(100)]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name, most in (("documents.jsonl", 40), ("code.jsonl", 100)):
        lists = (random.integers(0, 100, n).tolist() for n in random.integers(2, most, 8))
        (folder / name).write_text(
            "".join(f'{{"input_ids": {it}, "labels": {it}}}\n' for it in lists)
        )
    table = "".join(f"{row['text']}\t{row['label']}\n" for row in rows)
    (folder / "train.tsv").write_text("text\tlabel\n" + table)
    write_annotated(folder, random)
    write_media(folder)
    write_chats(folder / "chat.jsonl")
    write_repository(folder / "pets", sorted(folder.glob("photos/*/*")))

    (folder / "build").mkdir()
    shutil.copy(BUILD / "solarize.so", folder / "build")
    command = folder / "build/ringfeed"
    command.write_text(COMMAND.format(ringfeed=shlex.quote(str(BUILD / "ringfeed"))))
    command.chmod(0o755)
    return folder


@pytest.fixture
def workplace(data, tmp_path, monkeypatch):
    folder = shutil.copytree(data, tmp_path / "work")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(folder / "build"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return folder


@pytest.fixture
def bucket(workplace, store, s3, tmp_path):
    """Two tars of JPEGs, as s3://data/photos/shard-*.tar."""
    for name in ("cat", "dog"):
        shutil.copytree(workplace / "scenes/images", tmp_path / "jpegs" / name)
    run(BUILD / "ringfeed", "pack", "jpegs", "jpegs.tar", cwd=tmp_path)
    for i in range(2):
        store.put(f"photos/shard-{i}.tar", (tmp_path / "jpegs.tar").read_bytes())


@contextlib.contextmanager
def serving(example):
    command = ["bash", "-c", f"exec {example.code}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while "serving at" not in log:
                line = server.stderr.readline()
                assert line, f"{example}\n{log}"
                log += line
            yield
        finally:
            server.terminate()
            server.communicate()
    assert server.returncode == 0, example


def run_c(example):
    source = example.code if "main(" in example.code else C_PROGRAM.format(**vars(example))
    compiler = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-Wall", "-Wextra", "-Werror"]
    library = [f"-I{CHECKOUT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lringfeed"]
    run(*compiler, "-xc", "-", *library, "-o", "example", input=source, example=example)
    output = run("./example", example=example)
    assert "train(" not in example.code or "trained" in output, f"{example} gave no batch"


def require(*packages):
    """As importorskip, without the seconds that importing them takes."""
    for package in packages:
        is_apart = (Path(sys.prefix) / "vision" / package).is_dir()
        if not (is_apart or importlib.util.find_spec(package)):
            pytest.skip(f"needs {package}")


def run_python(examples):
    code = "".join(example.code for example in examples)
    needs_torch = re.search("torch|lightning|accelerate|transformers", code)
    if needs_torch:
        require("torch", *re.findall(r"import (lightning|accelerate)", code))
    script = PYTHON_START + (ONE_RANK if "torch.distributed" in code else "")
    if "torchvision" in code:
        require("torchvision")
        script += "; import vision"
    if "tiny-model" in code:
        require("transformers")
        script += "; from manual_reader import save_tiny_model; save_tiny_model('tiny-model')"
    elif "model(**" in code:
        require("transformers")
        script += "; from manual_reader import tiny_model; model = tiny_model()"
    for example in examples:
        script += "\n" * (example.line - 1 - script.count("\n"))
        script += example.code + f"print('end of {example}')"
    path = Path(examples[0].page.name + ".py")
    path.write_text(script)
    outputs = (run_forked(path) if needs_torch else run(sys.executable, path)).split("end of ")
    for example, output in zip(examples, outputs[:-1], strict=True):
        is_training = re.search(r"(?<![\w.])(train|evaluate)\(", example.code)
        assert not is_training or "trained" in output, f"{example} gave no batch"


@pytest.mark.parametrize("page", TO_RUN, ids=name_of)
def test_the_examples_run(page, workplace, request):
    if any("s3://" in example.code for example in TO_RUN[page]):
        request.getfixturevalue("bucket")
    with contextlib.ExitStack() as servers:
        for example in TO_RUN[page]:
            if example.language == "sh" and example.code.startswith("ringfeed serve"):
                servers.enter_context(serving(example))
            elif example.language == "sh":
                run("bash", "-euo", "pipefail", "-c", example.code, example=example)
            elif example.language == "c":
                run_c(example)
            elif example.language == "json":
                json.loads(example.code)
            else:
                assert example.language == "python", f"{example}: nothing runs {example.language}"
        if scripts := [example for example in TO_RUN[page] if example.language == "python"]:
            run_python(scripts)


@pytest.mark.parametrize("example", EXCUSED, ids=str)
def test_an_excused_example_parses_and_names_what_exists(example):
    if example.language == "python":
        compile(example.code, str(example), "exec")
        return
    assert example.language == "sh", "only shell and Python can be excused"
    run("bash", "-n", "-c", example.code)
    code = re.sub(r"#.*", "", example.code.replace("\\\n", " "))

    for path in re.findall(r"(?<![\w/])(?:tools|examples|tests)/[^\s'\"]+", code):
        assert (CHECKOUT / path).exists()
    rules = (CHECKOUT / "Makefile").read_text()
    for included in re.findall(r"^-include (\S+\.mk)$", rules, re.M):
        rules += (CHECKOUT / included).read_text()
    for target in re.findall(r"\bmake ([a-z][\w-]*)", code):
        assert re.search(rf"^{target}:", rules, re.M), f"there is no make {target}"
    commands = re.findall(r"(?:^|build/)ringfeed (\w+)(.*)", code, re.M)
    commands += [("serve", it) for it in re.findall("RINGFEED_ARGUMENTS=(.*)", code)]
    for name, arguments in commands:
        known = run(BUILD / "ringfeed", name, "--help").split()
        assert set(re.findall(r"--[\w-]+", arguments)) <= set(known)


def test_no_example_escapes_the_fences():
    for page in PAGES:
        assert not re.search(r"```|~~~|\n\n(    |\t)\S", prose_of(page)), name_of(page)
