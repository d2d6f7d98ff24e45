"""Random Arrow tables, and a comparison of ringfeed's reading of a file with pyarrow's."""

import decimal
import itertools
import math

import numpy as np
import pyarrow as pa
import ringfeed

NUMBERS = [
    *(pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32()),
    *(pa.int64(), pa.uint64(), pa.float32(), pa.float64()),
]
USUAL = [*NUMBERS, pa.string(), pa.binary(), pa.date32(), pa.timestamp("us"), pa.decimal128(12, 3)]
RARE = [
    *(pa.float16(), pa.large_string(), pa.large_binary(), pa.binary(3), pa.null()),
    *(pa.time32("ms"), pa.time64("ns"), pa.duration("s")),
    *(pa.timestamp("ns", "UTC"), pa.decimal128(38, 0), pa.decimal128(5, 5), pa.decimal256(30, 2)),
]
WORDS = ["", "a", "ab", "naïve", "日本語", "a longer string than a view holds", "x" * 300]


def random_type(rng, leaves, lists, depth=0):
    kind = rng.randrange(7) if depth < 3 else 6
    if kind == 0:
        members = range(rng.randint(1, 3))
        return pa.struct({f"m{it}": random_type(rng, leaves, lists, depth + 1) for it in members})
    if kind <= 2:
        return rng.choice(lists)(random_type(rng, leaves, lists, depth + 1))
    return rng.choice(leaves)


def is_list(kind):
    return hasattr(kind, "value_field") and not pa.types.is_dictionary(kind)


def random_value(rng, kind, nulls):
    if rng.random() < nulls or pa.types.is_null(kind):
        return None
    if pa.types.is_struct(kind):
        return {it.name: random_value(rng, it.type, nulls) for it in kind}
    if pa.types.is_map(kind):
        return [(it, random_value(rng, kind.item_type, nulls)) for it in WORDS[: rng.randrange(4)]]
    if is_list(kind):
        length = getattr(kind, "list_size", None) or rng.choice([0, 1, 2, 3, 9])
        return [random_value(rng, kind.value_type, nulls) for _ in range(length)]
    if pa.types.is_decimal(kind):
        most = 10 ** rng.randint(1, kind.precision) - 1
        return decimal.Decimal(f"{rng.randint(-most, most)}e-{kind.scale}")
    if pa.types.is_temporal(kind):
        return rng.randrange(50_000)
    if pa.types.is_boolean(kind):
        return rng.random() < 0.5
    if pa.types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        return rng.choice([limits.min, limits.max, rng.randrange(100), rng.randrange(limits.max)])
    if pa.types.is_floating(kind):
        return kind.to_pandas_dtype()(rng.choice([rng.gauss(0, 9), 0.5, math.inf, math.nan]))
    if pa.types.is_fixed_size_binary(kind):
        return rng.randbytes(kind.byte_width)
    word = rng.choice(WORDS) + str(rng.randrange(30)) * rng.randrange(2)
    return word.encode() + b"\xff" * rng.randrange(2) if "binary" in str(kind) else word


def random_table(rng, leaves, lists):
    rows, columns = rng.choice([1, 7, 150, 150, 1300]), {}
    for number in range(rng.randint(1, 5)):
        kind = random_type(rng, leaves, lists, depth=2 * (rows > 1000))
        nulls = 0 if "fixed_size_list" in str(kind) else rng.choice([0, 0, 0.1, 0.6])
        columns[f"c{number}"] = pa.array(
            [random_value(rng, kind, nulls) for _ in range(rows)], kind
        )
    return pa.table(columns)


def leaves_of(name, kind, path=()):
    """Each leaf's name, type, and way down: a member's name, or None for a list."""
    if pa.types.is_struct(kind):
        for member in kind:
            yield from leaves_of(f"{name}.{member.name}", member.type, (*path, member.name))
    elif pa.types.is_map(kind):
        yield from leaves_of(f"{name}.key", kind.key_type, (*path, None, 0))
        yield from leaves_of(f"{name}.value", kind.item_type, (*path, None, 1))
    elif is_list(kind):
        yield from leaves_of(name, kind.value_type, (*path, None))
    else:
        yield name, kind.value_type if pa.types.is_dictionary(kind) else kind, path


def project(scalar, path):
    if not scalar.is_valid:
        return None
    if path and path[0] is None:
        return [project(it, path[1:]) for it in scalar.values]
    if path:
        return project(scalar[path[0]], path[1:])
    if pa.types.is_dictionary(scalar.type):
        return project(scalar.value, path)
    return plain(scalar.value if pa.types.is_temporal(scalar.type) else scalar.as_py())


def plain(value):
    if isinstance(value, decimal.Decimal):
        value = f"{value:f}"
    if isinstance(value, str):
        return value.encode()
    return "NaN" if isinstance(value, float | np.floating) and math.isnan(value) else value


def is_number(kind):
    return pa.types.is_primitive(kind) or pa.types.is_null(kind)


def companions(name, kind, levels):
    """The fields of each level's nulls, and of its lengths from level 1."""
    nulls = [f"{name}.null", *(f"{name}.null.{it + 1}" for it in range(levels))]
    within = [f"{name}.lengths", f"{name}.counts", *(f"{name}.counts.{it}" for it in range(2, 6))]
    return nulls, within[: levels and levels - is_number(kind)][::-1]


def cut(items, lengths):
    ends = list(itertools.accumulate(lengths))
    assert sum(lengths) == len(items)
    return [items[end - length : end] for end, length in zip(ends, lengths, strict=True)]


def rebuild(sample, name, kind, levels):
    nulls, lengths = companions(name, kind, levels)
    value, lengths = sample[name], [sample[it].tolist() for it in lengths]
    if is_number(kind):
        items = list(map(plain, np.ravel(value).tolist()))
    else:
        value = value.encode() if isinstance(value, str) else bytes(value)
        items = cut(value, lengths.pop()) if levels else [value]
    for level in range(levels, -1, -1):
        marks = np.ravel(sample[nulls[level]])
        items = [None if mark else it for it, mark in zip(items, marks, strict=True)]
        if level:
            items = cut(items, lengths.pop()) if level > 1 else [items]
    return items[0]


def check_reads_as(source, table, **options):
    """Every value and null, through a shuffling loader."""
    leaves = [(it.name, *leaf) for it in table.schema for leaf in leaves_of(it.name, it.type)]
    fields = [
        field
        for _, name, kind, path in leaves
        for field in itertools.chain([name], *companions(name, kind, path.count(None)))
    ]
    samples = {}
    options = {"workers": 0, "batch_size": 64, "shuffle": True, "fields": fields} | options
    with ringfeed.Loader(source, **options) as loader:
        for batch in loader:
            for row, index in enumerate(batch["__index__"].tolist()):
                sample = {name: it[row] for name, it in batch.items()}
                samples[index] = [
                    rebuild(sample, name, kind, path.count(None)) for _, name, kind, path in leaves
                ]
    assert sorted(samples) == list(range(len(table)))
    for place, (column, name, _, path) in enumerate(leaves):
        expected = [project(it, path) for it in table[column]]
        assert [samples[it][place] for it in range(len(table))] == expected, name
