"""Installs with pip as a user would, but from the objects that make has already compiled."""

import base64
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / os.environ.get("BUILD", "build")
TRIALS = CHECKOUT / "tests/environments"
VERSION = re.search(r'RF_VERSION "(.*)"', (CHECKOUT / "include/ringfeed.h").read_text())[1]

TRAINER = """
import importlib.metadata, sys, ringfeed
doubled = lambda sample: {"label": sample["label"] * 2}
with ringfeed.Loader({"label": sys.argv[1]}, batch_size=10, transform=doubled) as loader:
    print(sum(int(batch["label"].sum()) for batch in loader))
print(ringfeed.__file__, ringfeed.__version__, importlib.metadata.version("ringfeed"))
"""


def run(*command, cwd, check=True, **variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONPATH", "MAKEFLAGS", "MAKELEVEL")
    }
    result = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def pip_install(source, target, **how):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", target, source]
    return run(*command, cwd=target.parent, **how)


def times_of(tree):
    return {path: path.stat().st_mtime_ns for path in [tree, *tree.rglob("*")]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The sdist, unpacked, so that a file it lacks fails every test."""
    folder = tmp_path_factory.mktemp("sdist")
    script = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", script, folder, cwd=CHECKOUT)
    run("tar", "xf", f"ringfeed-{VERSION}.tar.gz", cwd=folder)
    return folder / f"ringfeed-{VERSION}"


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pip")
    build, now = folder / "build", time.time()
    shutil.copytree(BUILD / "generated", build / "generated")
    shutil.copytree(BUILD / "objects", build / "objects", ignore=shutil.ignore_patterns("test*"))
    (build / "objects/internals.a").unlink()
    for path in build.rglob("*.d"):
        path.write_text(
            path.read_text().replace(f"{os.path.relpath(BUILD, CHECKOUT)}/", f"{build}/")
        )
    for path in build.rglob("*"):
        os.utime(path, (now, now))
    before = times_of(source)
    pip_install(source, folder / "site", RINGFEED_BUILD=str(build))
    assert times_of(source) == before, "pip wrote into the source tree"
    shutil.rmtree(build)
    return folder / "site"


def test_the_installed_package_finds_its_own_server(installed, numbers, tmp_path):
    command = [sys.executable, "-c", TRAINER, numbers["label"]]
    result = run(*command, cwd=tmp_path, PYTHONPATH=str(installed), PATH="/nowhere")
    assert result.stdout.split() == ["9900", f"{installed}/ringfeed/__init__.py", VERSION, VERSION]
    assert result.stderr == ""


def test_the_installed_package_reads_every_kind_of_data(installed, tmp_path):
    run(sys.executable, TRIALS / "make_data.py", "data", cwd=tmp_path, PYTHONPATH=str(installed))
    command = [sys.executable, TRIALS / "trial.py", "data"]
    assert str(installed) in run(*command, cwd=tmp_path, PYTHONPATH=str(installed)).stdout


def test_the_wheel_is_for_the_stable_abi(installed):
    assert "Tag: cp310-abi3-" in (installed / f"ringfeed-{VERSION}.dist-info/WHEEL").read_text()
    assert [it.name for it in installed.rglob("*.so")] == ["_core.abi3.so"]


@pytest.mark.parametrize(
    ("package", "use"),
    [
        ("torch", "ringfeed.Loader('rows.parquet', output='torch')"),
        ("torch", "ringfeed.Loader('rows.parquet', pin_memory=True)"),
        ("torch", "import ringfeed.torch"),
        ("transformers", "import ringfeed.transformers"),
        ("pyarrow", "ringfeed.prepare(dict, 'rows.parquet', 'out')"),
    ],
)
def test_a_missing_package_says_what_to_install(installed, tmp_path, package, use):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "rows.parquet")
    script = f"import sys; sys.modules[{package!r}] = None; import ringfeed; {use}"
    result = run(sys.executable, "-c", script, cwd=tmp_path, check=False, PYTHONPATH=str(installed))
    assert result.stderr.endswith(f": pip install {package}\n")


def test_types_are_installed_and_sources_are_not(installed):
    assert {"py.typed", "_core.pyi"} <= set(os.listdir(installed / "ringfeed"))
    assert not list(installed.rglob("*.[ch]"))


def test_the_command_runs_without_importing_numpy(installed, numbers, tmp_path):
    command, how = installed / "bin/ringfeed", {"cwd": tmp_path, "PYTHONPATH": str(installed)}
    result = run(command, "--version", PYTHONPROFILEIMPORTTIME="1", **how)
    assert result.stdout == f"ringfeed {VERSION}\n"
    assert "_ringfeed_command" in result.stderr and "numpy" not in result.stderr
    assert "float32" in run(command, "info", numbers["x"], **how).stdout
    assert run(command, "info", "absent", check=False, **how).returncode != 0


def test_the_command_ends_quietly_when_its_reader_has_gone(installed):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as output:
        result = subprocess.run(
            [installed / "bin/ringfeed", "--help"],
            env={**os.environ, "PYTHONPATH": str(installed)},
            stdout=output,
            stderr=subprocess.PIPE,
        )
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


def test_a_failed_build_names_tools_deps(source, tmp_path):
    result = pip_install(source, tmp_path / "site", check=False, CC="no-such-compiler")
    assert result.returncode != 0
    assert "`tools/deps python`" in result.stderr
    assert "Traceback" not in result.stderr


def add_notices(folder, library, *flags, **how):
    """On a wheel that bundles that library, under the name that auditwheel would give it."""
    with zipfile.ZipFile(folder / "a.whl", "w") as wheel:
        member = zipfile.ZipInfo(f"ringfeed.libs/{library.replace('.', '-0123abcd.', 1)}")
        member.external_attr = 0o100755 << 16
        wheel.writestr(member, "code")
        wheel.writestr("ringfeed-1.dist-info/RECORD", "ringfeed-1.dist-info/RECORD,,\r\n")
    script = CHECKOUT / "python/add_notices.py"
    return run(sys.executable, script, "a.whl", "dist", *flags, cwd=folder, **how)


def test_a_bundled_library_brings_its_notice(tmp_path):
    packaged = Path("/usr/share/doc/libzstd1/copyright")
    if not packaged.exists():
        pytest.skip("there is no Debian copyright file for zstd")
    library = run("cc", "-print-file-name=libzstd.so", cwd=tmp_path).stdout.strip()
    add_notices(tmp_path, Path(library).resolve().name)
    name = "ringfeed-1.dist-info/licenses/bundled/libzstd.txt"
    with zipfile.ZipFile(tmp_path / "dist/a.whl") as wheel:
        notice, record = wheel.read(name), wheel.read("ringfeed-1.dist-info/RECORD").decode()
        assert wheel.infolist()[0].external_attr >> 16 == 0o100755
    assert packaged.read_bytes() in notice
    assert Path("/usr/share/common-licenses/GPL-2").read_bytes() in notice
    digest = base64.urlsafe_b64encode(hashlib.sha256(notice).digest()).decode().rstrip("=")
    assert record.split() == [
        "ringfeed-1.dist-info/RECORD,,",
        f"{name},sha256={digest},{len(notice)}",
    ]


def test_no_wheel_is_made_until_every_notice_is_found(tmp_path):
    result = add_notices(tmp_path, "libunpackaged-0.192.so", check=False)
    assert result.returncode != 0 and "FOLDER/libunpackaged.txt" in result.stderr
    assert not (tmp_path / "dist").exists()
    (tmp_path / "libunpackaged.txt").write_text("terms")
    add_notices(tmp_path, "libunpackaged-0.192.so", "--notices", tmp_path)
    with zipfile.ZipFile(tmp_path / "dist/a.whl") as wheel:
        assert wheel.read("ringfeed-1.dist-info/licenses/bundled/libunpackaged.txt") == b"terms"
