"""Padded and packed batches, given whole to Hugging Face's models."""

import ast
import itertools
import json
import re
import runpy
import subprocess

import numpy as np
import pytest
import ringfeed
from manual_pages import BUILD, CHECKOUT, examples_in

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("ringfeed.transformers")

TINY = dict(vocab_size=100, hidden_size=16, intermediate_size=16, num_attention_heads=2)
PER_BATCH = {"cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "use_cache"}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)


def documents_of(*lengths):
    random = np.random.default_rng(0)
    return [random.integers(3, 100, length).tolist() for length in lengths]


def write(name="documents.jsonl", **columns):
    with open(name, "w") as file:
        for row in zip(*columns.values(), strict=True):
            print(json.dumps(dict(zip(columns, row, strict=True))), file=file)
    return name


def load(source, **options):
    return ringfeed.Loader(source, output="torch", workers=1, **options)


def tiny_llama(attention="sdpa", **settings):
    config = transformers.LlamaConfig(
        **TINY, num_hidden_layers=2, initializer_range=0.5, **settings
    )
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def spans_of(batch):
    """Each document's row and place, going by fields that no model reads."""
    if "segment_ids" not in batch:
        return [(row, slice(n)) for row, n in enumerate(batch["input_ids.length"].tolist())]
    return [
        (row, segments == number)
        for row, segments in enumerate(batch["segment_ids"])
        for number in range(1, int(segments.max()) + 1)
    ]


@torch.no_grad()
def check_against_each_alone(model, batch, output):
    """Returns the documents."""
    documents, total, targets = [], 0.0, 0
    for row, span in spans_of(batch):
        ids = batch["input_ids"][row, span]
        alone = model(input_ids=ids[None]).logits[0]
        assert (output.logits[row, span] - alone).abs().max() < 1e-3
        total += float(torch.nn.functional.cross_entropy(alone[:-1], ids[1:], reduction="sum"))
        targets += len(ids) - 1
        documents.append(ids.tolist())
    assert float(output.loss) == pytest.approx(total / targets, rel=1e-4)
    return documents


@pytest.fixture(scope="module")
def gpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")


@pytest.mark.parametrize("example", [0, 1], ids=["packed", "padded"])
def test_gpt2_sees_each_document_alone_in_the_manuals_loop(gpt2, example):
    documents, seen = documents_of(13, 1, 6), []
    write(input_ids=documents, labels=documents)

    def model(**batch):
        output = gpt2(**batch)
        seen.extend(check_against_each_alone(gpt2, batch, output))
        return output

    # Training all of it would take most of the test's time.
    trained = gpt2.requires_grad_(False).transformer.ln_f.requires_grad_(True)
    model.parameters = trained.parameters
    code = list(examples_in(CHECKOUT / "docs/language-models.md"))[example].code
    exec(code, {"ringfeed": ringfeed, "model": model})
    assert sorted(seen) == sorted(documents)


def trainer_of(model, kind=ringfeed.transformers.Trainer, **objects):
    settings = dict(use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True)
    arguments = transformers.TrainingArguments("run", num_train_epochs=1, **settings)
    return kind(model, arguments, **objects)


def test_gpt2_sees_each_document_alone_under_trainer(gpt2):
    documents, seen = documents_of(13, 2, 6, 20), []

    class Checking(ringfeed.transformers.Trainer):
        def compute_loss(self, model, inputs, **options):
            # Dropout would differ between the two runs.
            loss, output = super().compute_loss(model.eval(), inputs, True, **options)
            segments = inputs["seq_idx"] - inputs["seq_idx"][:, :1] + 1
            batch = {**inputs, "segment_ids": segments * (inputs["input_ids"] > 0)}
            seen.extend(check_against_each_alone(model, batch, output))
            return loss

    gpt2.requires_grad_(False).transformer.ln_f.requires_grad_(True)
    loader = ringfeed.Loader(write(input_ids=documents), 2, packing=True, seq_len=24)
    trainer_of(gpt2, Checking, train_dataset=loader).train()
    assert sorted(seen) == sorted(documents)


def test_trainer_refuses_to_pack_for_a_model_without_positions():
    config = transformers.BloomConfig(vocab_size=100, hidden_size=8, n_layer=1, n_head=1)
    loader = ringfeed.Loader(write(input_ids=documents_of(3, 4)), packing=True, seq_len=8)
    with pytest.raises(ValueError, match="attend to each other"):
        trainer_of(transformers.BloomForCausalLM(config), train_dataset=loader).train()


def test_the_chat_example_learns_and_resumes(tmp_path, monkeypatch, capsys):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = transformers.LlamaConfig(**TINY | {"vocab_size": len(tokenizer)}, num_hidden_layers=1)
    for part in (tokenizer, transformers.LlamaForCausalLM(config)):
        part.save_pretrained("tiny")
    reply = {"role": "assistant", "content": "Yes."}
    chats = [[{"role": "user", "content": f"Is {n} a number?"}, reply] for n in range(10)]
    command = ["finetune_chat.py", write(messages=chats), "run", "--model=tiny", "--seq-len=96"]
    command += ["--batch-size=2", "--learning-rate=0.05"]
    for epochs in (1, 2):
        monkeypatch.setattr("sys.argv", [*command, f"--epochs={epochs}"])
        runpy.run_path(str(CHECKOUT / "examples/finetune_chat.py"), run_name="__main__")
    logs = [ast.literal_eval(it) for it in re.findall("{'eval_loss.*}", capsys.readouterr().out)]
    assert [float(it["epoch"]) for it in logs] == [1, 2]
    first, second = (float(it["eval_loss"]) for it in logs)
    assert second < first < np.log(len(tokenizer)) - 0.5
    assert (tmp_path / "run/model/model.safetensors").exists()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("options", [dict(packing=True, seq_len=16), dict(pad=2)], ids=str)
def test_llama_sees_each_document_alone(attention, options):
    documents = documents_of(5, 16, 37, 1, 9, 2, 7, 3, 12)
    masks = [[1] * len(it) for it in documents]
    source = write(input_ids=documents, labels=documents, attention_mask=masks)
    model, seen = tiny_llama(attention), []
    for batch in load(source, batch_size=3, shuffle=True, **options):
        seen += check_against_each_alone(model, batch, model(**batch))
    width = options.get("seq_len", 99)
    pieces = [it[at : at + width] for it in documents for at in range(0, len(it), width)]
    assert sorted(seen) == sorted(pieces)


def test_a_full_row_is_what_transformers_would_collate():
    documents = documents_of(7, 5, 3, 1)
    labels = [[-100, -100, *it[2:]][: len(it)] if len(it) > 4 else it for it in documents]
    (batch,) = load(write(input_ids=documents, labels=labels), packing=True, seq_len=16)
    collate = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )
    samples = [dict(input_ids=a, labels=b) for a, b in zip(documents, labels, strict=True)]
    for name, expected in collate(samples).items():
        assert type(batch[name]) is type(expected)
        torch.testing.assert_close(batch[name], expected, msg=name)


def test_boundaries_cover_every_row_and_keep_padding_within_the_models_positions():
    source = write(input_ids=documents_of(4, 3, 4, 3), position_ids=[[9] * n for n in (4, 3, 4, 3)])
    (batch,) = load(source, packing=True, seq_len=13, batch_size=2)
    rows = sorted(batch["position_ids"].tolist(), reverse=True)
    assert rows == [[0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 0, 1], [0, 1, 2] * 4 + [0]]
    ends = batch["cu_seq_lens_q"]
    assert (ends[0], ends[-1], batch["max_length_q"]) == (0, 26, 4)
    numbers = torch.arange(len(ends) - 1).repeat_interleave(ends.diff())
    assert batch["seq_idx"].flatten().tolist() == numbers.tolist()
    assert ends[:-1].tolist() == (batch["position_ids"].flatten() == 0).nonzero()[:, 0].tolist()


def stack(samples):
    names = ("input_ids", "labels", "position_ids", "segment_ids")
    return {name: torch.stack([torch.as_tensor(it[name]) for it in samples]) for name in names}


@pytest.mark.parametrize(
    "options",
    [dict(transform=dict), dict(collate_fn=stack), dict(fields="input_ids"), dict(device="cpu")],
    ids=lambda options: next(iter(options)),
)
def test_what_is_for_a_whole_batch_survives(options):
    source = write(input_ids=documents_of(5, 9, 2, 7, 3), text="abcde")
    model = tiny_llama()
    (batch,) = load(source, packing=True, seq_len=16, batch_size=2, **options)
    assert batch.keys() >= PER_BATCH
    check_against_each_alone(model, batch, model(**batch))


def test_a_packed_batch_moves_to_a_device():
    options = dict(source=write(input_ids=documents_of(5, 9, 2)), packing=True, seq_len=16)
    (batch,) = load(**options, device="meta")
    assert batch["cu_seq_lens_q"].is_meta
    assert (batch["max_length_q"], batch["use_cache"]) == (9, False)
    assert next(iter(load(**options)))["__index__"].to("meta").data.is_meta


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
@pytest.mark.parametrize("options", [dict(packing=True, seq_len=16), dict(pad=0)], ids=str)
def test_narrow_types_are_widened(write_arrays, dtype, options):
    ids, model = np.array(documents_of(6, 6, 6), dtype), tiny_llama()
    unlabelled = [write_arrays(input_ids=ids)] if "packing" in options else []
    for source in *unlabelled, write_arrays(input_ids=ids, labels=ids):
        (batch,) = load(source, batch_size=3, **options)
        assert batch["input_ids"].dtype == batch["labels"].dtype == torch.int64
        check_against_each_alone(model, batch, model(**batch))
    (batch,) = load(source, batch_size=3, dtype={"input_ids": dtype}, **options)
    assert batch["input_ids"].dtype == getattr(torch, dtype)


def test_data_that_is_padded_already():
    ids, masks = [[0, 0, 5, 6, 7], [8, 9, 3, 0, 0]], [[0, 0, 1, 1, 1], [1, 1, 1, 0, 0]]
    source = write(input_ids=ids, attention_mask=masks)
    (batch,) = load(source, batch_size=2, pad=7, pad_multiple=6)
    assert batch["attention_mask"].tolist() == [[*it, 0] for it in masks]
    assert "labels" not in batch
    with pytest.raises(Exception, match="attention_mask has zeroes.*tokenize without padding"):
        list(load(source, packing=True, seq_len=16))


DOCUMENTS = documents_of(6, 2, 4)
TASKS = {
    "classes": ("SequenceClassification", 3, "labels", [2, 0, 1]),
    "classes in label": ("SequenceClassification", 3, "label", [2, 0, 1]),
    "scores": ("SequenceClassification", 1, "labels", [0.5, 1.5, -1.0]),
    "scores in label": ("SequenceClassification", 1, "label", [0.5, 1.5, -1.0]),
    "tags": ("TokenClassification", 3, "labels", [[it % 3 for it in ids] for ids in DOCUMENTS]),
    "translation": ("Seq2SeqLM", 2, "labels", documents_of(3, 8, 1)),
}


@pytest.mark.parametrize("task", TASKS)
def test_other_tasks_lose_what_each_sample_loses_alone(task):
    head, classes, name, labels = TASKS[task]
    config = transformers.RobertaConfig(
        **TINY, num_hidden_layers=1, num_labels=classes, initializer_range=0.5
    )
    columns = {name: labels, "token_type_ids": [[0] * len(it) for it in DOCUMENTS]}
    if head == "Seq2SeqLM":
        sizes = dict(vocab_size=100, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
        config, columns = transformers.T5Config(**sizes, decoder_start_token_id=0), {name: labels}
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    # A score cannot be marked as no target, so those get no filler.
    rows = 3 if classes == 1 else 5
    source = write(input_ids=DOCUMENTS, **columns)
    (batch,) = load(source, pad=2, batch_size=rows, last_batch="pad")
    loss = model(**batch).loss
    loss.backward()
    alone = [
        model(input_ids=torch.tensor([ids]), labels=torch.tensor([label])).loss.item()
        for ids, label in zip(DOCUMENTS, labels, strict=True)
    ]
    expected = np.average(alone, weights=list(map(np.size, labels)))
    assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_labels_that_fields_leaves_out_are_not_made_up():
    source = write(input_ids=DOCUMENTS, labels=DOCUMENTS)
    for options in dict(pad=0), dict(packing=True, seq_len=16):
        assert "labels" not in next(iter(load(source, fields="input_ids", **options)))


@pytest.mark.parametrize("options", [dict(packing=True, seq_len=6), dict(pad=0)], ids=str)
def test_filler_adds_nothing_to_the_loss(options):
    documents = documents_of(6, 5, 4)
    source, model, targets = write(input_ids=documents, labels=documents), tiny_llama(), []
    for rank in range(2):
        for batch in load(source, last_batch="pad", rank=rank, world_size=2, **options):
            targets.append(int((batch["labels"][:, 1:] >= 0).sum()))
            loss = model(**batch).loss.item()
            assert loss > 0 if targets[-1] else loss == 0
    assert sorted(targets) == [0, 3, 4, 5]


def test_a_piece_of_a_long_prompt_has_a_loss_of_0():
    source = write(input_ids=[[5] * 12], labels=[[-100] * 10 + [5] * 2])
    losses = [tiny_llama()(**it).loss.item() for it in load(source, packing=True, seq_len=8)]
    assert sorted(losses)[0] == 0 < sorted(losses)[1]


def test_a_prepared_folder_can_be_packed_by_its_path():
    rows = ringfeed.prepare(list, write(input_ids=DOCUMENTS), "prepared", workers=0)
    (direct,), (by_path,) = (load(it, packing=True, seq_len=12) for it in (rows, "prepared"))
    assert by_path["input_ids"].tolist() == direct["input_ids"].tolist()


def test_trainer_predicts_on_unlabelled_data_in_its_order():
    config = transformers.RobertaConfig(**TINY, num_hidden_layers=1, initializer_range=0.5)
    model, source = (
        transformers.RobertaForSequenceClassification(config),
        write(input_ids=DOCUMENTS),
    )
    predictions = trainer_of(model).predict(ringfeed.Loader(source, 2, pad=1)).predictions
    alone = torch.cat([model(torch.tensor([it])).logits for it in DOCUMENTS]).detach()
    assert predictions == pytest.approx(alone.numpy(), abs=1e-4)
    with pytest.raises(ValueError, match="the data's order"):
        trainer_of(model).predict(ringfeed.Loader(source, pad=1, max_tokens=8))


def test_seq2seq_trainer_generates():
    sizes = dict(vocab_size=100, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    config = transformers.T5Config(**sizes, decoder_start_token_id=0)
    arguments = transformers.Seq2SeqTrainingArguments(
        "run", use_cpu=True, predict_with_generate=True, generation_max_length=5
    )
    trainer = ringfeed.transformers.Seq2SeqTrainer(
        transformers.T5ForConditionalGeneration(config), arguments
    )
    loader = ringfeed.Loader(write(input_ids=DOCUMENTS, labels=DOCUMENTS), 2, pad=0)
    predictions = trainer.predict(loader).predictions
    assert (len(predictions), predictions.ndim, predictions.dtype) == (3, 2, np.int64)


def test_dump_shows_what_is_for_each_row():
    command = ["dump", write(input_ids=[[5, 6], [7, 8]]), "--packing", "--seq-len", "4"]
    output = subprocess.check_output([BUILD / "ringfeed", *command], text=True)
    assert all(f'"{name}"' in output for name in ("labels", "position_ids", "seq_idx"))


@pytest.mark.parametrize("device", [None, "meta"])
@pytest.mark.parametrize("options", [dict(packing=True, seq_len=32), dict(max_tokens=64)], ids=str)
def test_len_is_exact(options, device):
    source = write(input_ids=documents_of(*np.random.default_rng(1).integers(1, 33, 100)))
    options = dict(options, source=source, shuffle=True, seed=5, window=8, device=device)
    unasked, loader = load(**options), load(**options)
    steps = [sum(1 for _ in unasked) for _ in range(8)]
    assert all(a != b for a, b in itertools.pairwise(steps[:5]))

    assert len(loader) == steps[0]
    assert [len(loader) for _ in loader] == [steps[0]] * steps[0]
    assert len(loader) == steps[1]
    assert sum(1 for _ in itertools.islice(loader, len(loader))) == steps[1]
    assert len(loader) == steps[2]
    for _ in loader:
        state = loader.state_dict()
        break
    assert len(loader) == steps[3]
    iterator = iter(loader)
    for _ in range(steps[3]):
        next(iterator)
    for epoch in 4, 7:
        loader.set_epoch(epoch)
        assert len(loader) == steps[epoch]
    loader.load_state_dict(state)
    assert len(loader) == steps[2] == 1 + sum(1 for _ in loader)
