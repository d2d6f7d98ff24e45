"""A native batch as arrays over its memory."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from . import _core

# In the order of enum rf_dtype. NumPy has no bfloat16, so its bits stand in.
_DTYPES = tuple(map(np.dtype, "? u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8 c8 c16 u1 u2".split()))
_BFLOAT16 = 15


class Ragged(Sequence[Any]):
    """Samples of different lengths. Sample i is `data[offsets[i] : offsets[i] + lengths[i]]`.

    Where the batch has `NAME.dims`, so has this, and sample i is given that shape.
    """

    __slots__ = ("data", "dims", "lengths", "offsets")

    def __init__(
        self,
        data: Any,
        offsets: NDArray[np.int64],
        lengths: NDArray[np.int64],
        dims: list[list[int]] | None = None,
    ) -> None:
        self.data = data
        self.offsets = offsets
        self.lengths = lengths
        self.dims = dims

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Ragged": ...
    def __getitem__(self, index: int | slice) -> Any:
        dims: Any = self.dims and self.dims[index]
        if isinstance(index, slice):
            return Ragged(self.data, self.offsets[index], self.lengths[index], dims)
        start = int(self.offsets[index])
        values = self.data[start : start + int(self.lengths[index])]
        return values.reshape(dims) if dims else values

    def __iter__(self) -> Iterator[Any]:
        if self.dims:
            yield from map(self.__getitem__, range(len(self)))
            return
        for start, length in zip(self.offsets.tolist(), self.lengths.tolist(), strict=True):
            yield self.data[start : start + length]

    def to(self, *arguments: Any, **options: Any) -> "Ragged":
        """Moves or converts `data`, as `Tensor.to` does. NumPy data is left as it is."""
        # Frameworks move a batch by this method, and would else take a Ragged for a list.
        if isinstance(self.data, np.ndarray):
            return self
        return Ragged(self.data.to(*arguments, **options), self.offsets, self.lengths, self.dims)

    def __repr__(self) -> str:
        return f"Ragged({len(self)} samples, {self.lengths.sum()} of {self.data.dtype})"


def _to_tensor(array: NDArray[Any], code: int) -> Any:
    import torch

    if code == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


RECIPES = {"numpy": (_DTYPES, Ragged, None), "torch": (_DTYPES, Ragged, _to_tensor)}


def unpack_fields(batch: _core.Batch, output: str, copy: bool = False) -> dict[str, Any]:
    """With `copy`, nothing that is returned keeps the batch alive."""
    return batch.unpack(RECIPES[output], copy)


def shape_ragged(fields: dict[str, Any]) -> dict[str, Any]:
    """For the results of image ops. The data may have a field that is only named like theirs."""
    for name, field in fields.items():
        dims: Any = fields.get(f"{name}.dims")
        if isinstance(field, Ragged) and str(getattr(dims, "dtype", "")).endswith("int64"):
            if dims.ndim == 2 and dims.prod(1).tolist() == field.lengths.tolist():
                field.dims = dims.tolist()
    return fields
