"""A change to how batches are made must not change what is in them."""

import re

import pytest
from built import CHECKOUT
from checksums import CASES, checksum, recorded, write_data


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_data(folder)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_dump_gives_what_was_recorded(case, data):
    sums = {checksum(case, data), checksum(case, data, "--workers", "0", "--engine", "pread")}
    assert sums == {recorded()[case]}


def test_every_op_in_the_manual_has_a_case():
    table = (CHECKOUT / "docs/images.md").read_text().partition("| Op,")[2].partition("\n\n")[0]
    names = set(re.findall(r"^\| `(\w+)", table, re.M))
    assert len(names) > 15
    assert names - set(re.findall(r"\w+", " ".join(CASES))) == {"exif"}  # it does nothing
