import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import transformers

from .._accelerate import keep_rows, real_rows
from .._fields import Ragged
from .._loader import Loader
from .._options import is_on

if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
    raise ImportError("this release of transformers is too old for ringfeed; 5.27 works")

_STATE_KEY = "ringfeed"

# A model's forward() takes these without naming them.
_BOUNDARIES = ("seq_idx", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")

# Under these, batches differ in size.
_BUDGETS = {"max_tokens", "max_seconds"}


@dataclasses.dataclass
class _Inputs:
    """A prepared loader's batches, as the model takes them."""

    loader: Loader
    names: set[str] | None
    is_evaluation: bool

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._inputs, self.loader)

    @property
    def dataset(self) -> Any:
        return getattr(self.loader, "dataset", None)

    def _inputs(self, batch: Any) -> dict[str, Any]:
        if not isinstance(batch, Mapping):
            raise TypeError(f"Trainer needs batches that are dicts, not {type(batch).__name__}")
        inputs = dict(batch)
        if "label" in inputs and "labels" not in inputs:
            inputs["labels"] = inputs.pop("label")
        if self.names is not None:
            inputs = {name: it for name, it in inputs.items() if name in self.names}
        if isinstance(inputs.get("input_ids"), Ragged):
            raise ValueError("input_ids differ in length, so give the Loader pad or packing")
        # Packed filler has no labels. A batch of nothing else still runs, to keep ranks in step.
        is_real = real_rows(batch) if self.is_evaluation and "cu_seq_lens_q" not in batch else None
        if is_real and any(is_real) and not all(is_real):
            inputs = keep_rows(inputs, is_real)
        return inputs


class _LoaderStateCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps the loader's state in the trainer's, which each checkpoint has."""

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if isinstance(inputs := objects["train_dataloader"], _Inputs):
            state.stateful_callbacks[_STATE_KEY] = inputs.loader.state_dict()


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, for which `train_dataset` and `eval_dataset` may be Loaders.

    A loader's own options decide its order, batch size and padding. A checkpoint has its place, so
    resuming reads nothing that it skips.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        given = inspect.signature(transformers.Trainer).bind_partial(*args[:3]).arguments | kwargs
        self._has_collator = given.get("data_collator") is not None
        self._is_under_way = self._evaluates_loader = False
        self.add_callback(_LoaderStateCallback)
        if isinstance(self.train_dataset, Loader):
            self._take_batch_size(self.train_dataset)
            self._train_batch_size = self.args.train_batch_size
            if self.args.auto_find_batch_size:
                raise ValueError("auto_find_batch_size cannot change a Loader's batch_size")
            if self.args.data_seed not in (None, int(self.train_dataset._settings.get("seed", 0))):
                raise ValueError("data_seed doesn't reach a Loader; give it as the Loader's seed")

    def _take_batch_size(self, loader: Loader) -> None:
        ours, theirs = loader.batch_size, self.args.per_device_train_batch_size
        if ours is None or loader._settings.keys() & _BUDGETS:
            return
        if theirs not in (ours, transformers.TrainingArguments.per_device_train_batch_size):
            raise ValueError(
                f"per_device_train_batch_size is {theirs}, but the Loader makes the batches, and "
                f"its batch_size is {ours}; set only that"
            )
        self.args.per_device_train_batch_size = ours

    def _feed(self, loader: Loader, is_evaluation: bool) -> _Inputs:
        if self._has_collator:
            raise ValueError("a Loader makes its own batches; give it data_collator as collate_fn")
        model = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
        parameters = inspect.signature(model.forward).parameters
        names = {*parameters, *self.label_names, "labels"}
        if is_on(loader._settings, "packing") and isinstance(model, transformers.PreTrainedModel):
            is_causal = model.can_generate() and not model.config.is_encoder_decoder
            if not (is_causal and "position_ids" in parameters):
                raise ValueError(
                    f"packed documents would attend to each other in {type(model).__name__}, which "
                    "isn't a causal model that takes position_ids; use pad in place of packing"
                )
            if self.args.n_gpu > 1:
                raise ValueError("DataParallel cannot split packed batches; launch with torchrun")
            if any(it.kind is it.VAR_KEYWORD for it in parameters.values()):
                names.update(_BOUNDARIES)
        loader._adopt(self.get_tp_size() * self.get_cp_size() > 1)
        self.accelerator.prepare(loader)
        if is_evaluation:
            loader._seek(0)
        return _Inputs(loader, names if self.args.remove_unused_columns else None, is_evaluation)

    def get_train_dataloader(self) -> Any:
        if isinstance(self.train_dataset, Loader):
            return self._feed(self.train_dataset, is_evaluation=False)
        return super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(chosen, str):
            chosen = self.eval_dataset[chosen]
        if not isinstance(chosen, Loader):
            return super().get_eval_dataloader(eval_dataset)
        return self.get_test_dataloader(chosen)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            return super().get_test_dataloader(test_dataset)
        if test_dataset is self.train_dataset and self.is_in_train:
            raise ValueError("a Loader has one place, so evaluate on a second one of the same data")
        return self._feed(test_dataset, is_evaluation=True)

    def predict(self, test_dataset: Any, *args: Any, **kwargs: Any) -> Any:
        order = test_dataset.state_dict()["order"] if isinstance(test_dataset, Loader) else {}
        if order.keys() & {"shuffle", "buckets", "weights", "sample_weights"}:
            raise ValueError(
                "predictions wouldn't be in the data's order; give predict() a Loader with no "
                "shuffle, buckets, max_tokens, packing or weights"
            )
        return super().predict(test_dataset, *args, **kwargs)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _Inputs):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _updates(self, batches: int) -> int:
        return -(-batches // int(self.args.gradient_accumulation_steps))

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Trainer takes every epoch to be as long as the first."""
        if not isinstance(dataloader, _Inputs):
            return super().set_initial_training_values(args, dataloader)
        loader, self._is_under_way = dataloader.loader, False
        loader._seek(0)
        values = super().set_initial_training_values(args, dataloader)
        settings = loader._settings
        is_rolled = settings.get("last_batch") == b"rollover"
        if not (is_rolled or is_on(settings, "packing") or settings.keys() & _BUDGETS):
            return values
        _, _, *sizes, _, _ = values  # the examples, samples and total batch size
        lengths: list[int] = []
        steps = 0
        while steps < args.max_steps or (
            args.max_steps < 0 and len(lengths) < args.num_train_epochs
        ):
            loader.set_epoch(len(lengths))
            share = 1 if args.max_steps > 0 else min(1, args.num_train_epochs - len(lengths))
            lengths.append(len(loader))
            steps += math.ceil(share * self._updates(lengths[-1]))
        steps = args.max_steps if args.max_steps > 0 else steps
        # By the longest, Trainer can only underestimate the epochs that a checkpoint has done.
        longest = max(lengths)
        return len(lengths), self._updates(longest), *sizes, longest, steps

    def _find_place(self, loader: Loader, checkpoint: str | None, epoch: int) -> None:
        if checkpoint is None:
            loader._seek(0)
        elif _STATE_KEY in self.state.stateful_callbacks and not self.args.ignore_data_skip:
            loader.load_state_dict(self.state.stateful_callbacks[_STATE_KEY])
        elif self.args.ignore_data_skip:
            loader._seek(epoch)
        else:
            raise ValueError(
                f"{checkpoint} has no Loader's place; ignore_data_skip=True starts its epoch again"
            )

    def _run_epoch(self, **arguments: Any) -> Any:
        """The loader's place, and not arithmetic on the step, says where the epoch is."""
        if not isinstance(inputs := arguments["train_dataloader"], _Inputs):
            return super()._run_epoch(**arguments)
        loader, checkpoint = inputs.loader, arguments["resume_from_checkpoint"]
        if self._is_under_way:
            checkpoint = None
            loader._leave_epoch()
        else:
            self._find_place(loader, checkpoint, arguments["epoch"])
        self._is_under_way = True
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
            return None
        place = loader.state_dict()
        arguments.update(
            epoch=place["epoch"],
            epochs_trained=place["epoch"],
            steps_trained_in_current_epoch=place["step"],
            steps_in_epoch=len(loader),
            num_update_steps_per_epoch=self._updates(len(loader)),
            resume_from_checkpoint=checkpoint,
        )
        return super()._run_epoch(**arguments)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _Inputs):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        self.gather_function = self.accelerator.gather_for_metrics
        given = self.args.per_device_eval_batch_size, self.args.average_tokens_across_devices
        # Trainer repeats each loss by the first, which prediction_step() has already done. With the
        # second, a rank's loss would be its part of all ranks', and not that of its own rows.
        self.args.per_device_eval_batch_size, self.args.average_tokens_across_devices = 1, False
        self._evaluates_loader = True
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.per_device_eval_batch_size, self.args.average_tokens_across_devices = given
            self._evaluates_loader = False

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """A batch's loss counts once for each of its rows."""
        rows = transformers.trainer_pt_utils.find_batch_size(inputs)
        loss, *rest = super().prediction_step(model, inputs, *args, **kwargs)
        if loss is not None and self._evaluates_loader:
            loss = loss.repeat(rows)
        return loss, *rest


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """`transformers.Seq2SeqTrainer`, taking Loaders as `Trainer` does."""
