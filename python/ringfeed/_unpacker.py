"""What a Loader makes of each native batch, and the Python workers that take part in it."""

from collections.abc import Callable, Mapping
from typing import Any

from . import _core, _options
from ._batch import _model_inputs, _serialized
from ._batch._tensors import as_tensors
from ._fields import RECIPES, shape_ragged, unpack_fields
from ._transform import Transform
from ._tuples import AsTuple, Tuples
from ._workers._zygote import Zygote


class Unpacker:
    """`settings` are those that the library needs, since a transform takes on part of its work."""

    def __init__(
        self,
        asked: Mapping[str, bytes],
        output: _options.Output,
        as_tuple: AsTuple,
        transform: Any,
        collate_fn: Any,
        is_forked: bool,
    ) -> None:
        self.output = output
        self.asked, self.settings = asked, dict(asked)
        self._is_forked = is_forked
        self._tuples = Tuples(as_tuple, asked) if as_tuple else None
        self._has_shapes = False
        self._complete: Callable[[Any], Any] | None = None
        self._transform: Transform | None = None
        if transform is not None or collate_fn is not None:
            self._transform = Transform(transform, collate_fn, output, self._tuples, asked)
            self.settings = dict(self._transform.settings)
        self.start_workers()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "zygote": None}

    def start_workers(self) -> None:
        self.zygote: Zygote | None = None
        if self._transform and self.settings.get("workers") != b"0":
            libraries = ["torch"] if self._transform.output == "torch" else []
            self.zygote = Zygote(self._transform, self._is_forked, libraries)

    def begin(self, order: Mapping[str, str]) -> None:
        self._complete = _model_inputs.choose_completer(self.asked, order)

    def unpack(self, batch: _core.Batch, must_copy: bool, native: _core.Loader) -> Any:
        if not self._transform:
            result: Any = unpack_fields(batch, self.output, must_copy)
            if "image" in self.asked:
                self._has_shapes = any(it.endswith(".dims") for it in shape_ragged(result))
        elif self.zygote:
            result = _serialized.unpack(batch, must_copy)
            if isinstance(result, _serialized.Failure):
                del batch  # the traceback would hold its slot
                result.throw()
        else:
            result = self._transform.run_here(batch, native)
        # A framework asks for tensors after the workers have started.
        if self._transform and self._transform.output != self.output:
            result = as_tensors(result)
        if self._complete:
            result = self._complete(result)
        # A collate_fn has been given tuples, and has the last word.
        is_collated = self._transform and self._transform.collate_fn
        if self._tuples and isinstance(result, dict) and not is_collated:
            return self._tuples.pick(result)
        return result

    def recipe(self, example: Any) -> tuple[Any, tuple[str, ...] | None]:
        """With which the extension can make batches like this one, unless they need Python."""
        if self._has_shapes:
            return None, None
        if self._transform or (self._complete and (self._tuples or "input_ids" in example)):
            return None, None
        return RECIPES[self.output], self._tuples.names if self._tuples else None
