"""Has make build the extension and the command.

Everything is made in a temporary folder, so the checkout may be read-only. RINGFEED_BUILD names a
folder for make to use instead, whose objects are then reused.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def version():
    return re.search(r'#define RF_VERSION "(.*)"', Path("include/ringfeed.h").read_text())[1]


def advice():
    check = ["sh", "tools/deps", "--check", "python"]
    missing = subprocess.run(check, stdout=subprocess.PIPE, text=True).stdout
    return (
        "\nringfeed's C code did not build. It needs a compiler and some development packages,\n"
        f"which `tools/deps python` in its source tree installs.\n{missing}"
    )


class BuildWithMake(build_ext):
    def build_extension(self, extension):
        build = os.environ.get("RINGFEED_BUILD") or os.path.join(scratch, "make")
        made = [f"{build}/python/ringfeed/{name}" for name in ("_core.abi3.so", "ringfeed")]
        command = [
            "make",
            f"-j{len(os.sched_getaffinity(0))}",
            f"BUILD={build}",
            f"CFLAGS=-O2 {os.environ.get('CFLAGS', '')}",
            f"PYTHON_INCLUDE={sysconfig.get_path('include')}",
        ]
        if not shutil.which("make") or subprocess.run([*command, *made]).returncode:
            sys.exit(advice())
        package = Path(self.get_ext_fullpath(extension.name)).parent
        package.mkdir(parents=True, exist_ok=True)
        for file in made:
            shutil.copy(file, package)

    def copy_extensions_to_source(self):
        """An editable install needs the command beside the extension too."""
        super().copy_extensions_to_source()
        self.copy_file(os.path.join(self.build_lib, "ringfeed", "ringfeed"), "python/ringfeed")


if sys.platform != "linux":
    sys.exit("ringfeed runs only on Linux")
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit("ringfeed needs a Python with the GIL, and this is a free-threaded one")

with tempfile.TemporaryDirectory(prefix="ringfeed-build-") as scratch:
    setup(
        version=version(),
        ext_modules=[Extension("ringfeed._core", sources=[], py_limited_api=True)],
        cmdclass={"build_ext": BuildWithMake},
        options={
            "build": {"build_base": scratch},
            "egg_info": {"egg_base": scratch},
            "bdist_wheel": {"py_limited_api": "cp310"},
        },
    )
