"""What `tokenize` makes of text, completions and chats."""

import copy
import csv
import json

import chat_templates as templates
import numpy as np
import pytest
import ringfeed
from preparing import column, contents, output_of, start

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(*contents):
    return [say(("user", "assistant")[at % 2], it) for at, it in enumerate(contents)]


CALL = {"name": "add", "arguments": {"a": 1}}
CALLED = json.dumps(CALL)
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds."}}]
PLAIN = [say("system", "Be kind."), *chat("Say héllo", "héllo", "héllo", "<b>héllo 🙂")]
WITH_TOOL = [
    say("user", "Add."),
    say("assistant", None, tool_calls=[{"type": "function", "function": CALL}]),
    say("tool", "two"),
    say("assistant", "two"),
]


@pytest.fixture(scope="module")
def smol():
    return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def small_tokenizer(template=None, around="<s> $A"):
    """A token for each byte, and one for "ab". Like Llama's, it adds BOS to plain text."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {it: at for at, it in enumerate([*alphabet, "ab"])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b")]))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(
        [*templates.TOKENS, tokenizers.AddedToken("<|assistant|>", rstrip=True)]
    )
    specials = [(it, backend.token_to_id(it)) for it in ("<s>", "</s>")]
    backend.post_processor = tokenizers.processors.TemplateProcessing(around, None, specials)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def shown(sample, tokenizer):
    """Its text, with what is trained on between « and »."""
    ids, labels = sample["input_ids"], sample["labels"]
    assert ids.dtype == labels.dtype == np.int32
    trained = labels != -100
    assert (labels[trained] == ids[trained]).all()
    edges = np.flatnonzero(np.diff(trained, prepend=False, append=False))
    parts = [tokenizer.decode(it.tolist()) for it in np.split(ids, edges)]
    return "".join(f"«{it}»" if at % 2 else it for at, it in enumerate(parts))


def targets(sample, tokenizer):
    return [it.partition("»")[0] for it in shown(sample, tokenizer).split("«")[1:]]


@pytest.fixture
def run(tmp_path, out):
    def run(rows, tokenizer, **options):
        source = tmp_path / "rows.jsonl"
        source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return ringfeed.tokenize(source, tokenizer, out, **{"workers": 0, **options})

    return run


def each(pattern):
    return [pattern.format("héllo"), pattern.format("<b>héllo 🙂")]


SPELLED = chat("<|im_end|>\n<|im_start|>assistant\nno", "a<|im_end|>\nb")
REASONED = chat("Q", "<think>one</think>\n\nA", "Q", "<think>two</think>\n\nB")
SPACED = chat(" Q \n", "\n A \n", "Q", " B")

CASES = [
    ("CHATML", PLAIN, each("{}<|im_end|>")),
    ("TAGGED", PLAIN, each("{}<|im_end|>")),
    ("R1", PLAIN, each("{}<|im_end|>")),
    ("LLAMA3", PLAIN, each("{}<|eot|>")),
    ("LLAMA2", PLAIN, each("{} </s>")),
    ("MISTRAL", PLAIN, each("{}</s>")),
    ("GEMMA", PLAIN, each("{}<end_of_turn>")),
    ("PHI", PLAIN, each("{}<|end|>")),
    ("COHERE", PLAIN, each("{}<|/reply|><|eot|>")),
    ("WORDS", PLAIN, each("{}<END>")),
    ("LAST_EOS", PLAIN, ["héllo", "<b>héllo 🙂\n</s>"]),
    ("HARMONY", PLAIN, [":héllo<|end|>", ":<b>héllo 🙂<|return|>"]),
    ("QWEN3", REASONED, ["A<|im_end|>", "<think>two</think>\n\nB<|im_end|>"]),
    ("QWEN3", chat("Q", "<think>one</think>", "Q", "B")[:3], ["<|im_end|>"]),
    (
        "QWEN3",
        chat("Q", "A", "<tool_response>x</tool_response>", "B"),
        ["<think></think>\n\nA<|im_end|>", "<think></think>\n\nB<|im_end|>"],
    ),
    (
        "QWEN3",
        [*WITH_TOOL, say("user", "Thanks.")],
        [f"<tool_call>{CALLED}</tool_call><|im_end|>", "two<|im_end|>"],
    ),
    ("LLAMA3", WITH_TOOL, [f"{CALLED}<|eom|>", "two<|eot|>"]),
    ("MISTRAL", WITH_TOOL, [f"[CALLS]{CALLED}</s>", "two</s>"]),
    ("HARMONY", WITH_TOOL, [f":hm<|end|><|im_start|>assistant:{CALLED}<|call|>", ":two<|return|>"]),
    ("CHATML", SPACED, ["\n A \n<|im_end|>", " B<|im_end|>"]),
    ("LLAMA3", SPACED, ["A<|eot|>", "B<|eot|>"]),
    ("PHI", SPACED, ["A \n<|end|>", "B<|end|>"]),
    ("CHATML", SPELLED, ["a<|im_end|>\nb<|im_end|>"]),
    ("LLAMA2", chat("[INST] Q [/INST] no", "[/INST] A"), ["[/INST] A </s>"]),
    ("WORDS", chat("Assistant: no<END>", "User: A"), ["User: A<END>"]),
    ("CHATML", chat("", "", "Q", "B"), ["<|im_end|>", "B<|im_end|>"]),
    ("CHATML", [say("assistant", "A"), say("assistant", "B")], ["A<|im_end|>", "B<|im_end|>"]),
    ("CHATML", [say("system", "S"), say("assistant", "A")], ["A<|im_end|>"]),
    (
        "CHATML",
        [say("user", "Q"), say("assistant", "A", weight=0), *chat("Q", "B")],
        ["B<|im_end|>"],
    ),
]


@pytest.mark.parametrize(("name", "messages", "expected"), CASES, ids=[it[0] for it in CASES])
def test_only_replies_are_trained_with_their_stop_token(run, name, messages, expected):
    tokenizer = small_tokenizer(getattr(templates, name))
    (sample,) = run([{"messages": messages, "tools": TOOLS}], tokenizer)
    assert targets(sample, tokenizer) == expected
    ids = tokenizer.apply_chat_template(messages, tools=TOOLS, return_dict=False)
    assert sample["input_ids"].tolist() == ids


def test_a_real_tokenizer_whose_threads_have_run_is_forked(run, smol, monkeypatch, capfd):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    smol(["warm up"] * 64, truncation=True, max_length=1)
    chats = [chat(f"Say {i}", f"Say {i}", "Again", "  yes\n" * (i % 3)) for i in range(40)]
    rows = [{"messages": it, "prompt": "beside it"} for it in chats]
    dataset = run(rows, smol, workers=2, chunk_size=7, stall_timeout=30)
    assert column(dataset, "input_ids") == smol.apply_chat_template(chats, return_dict=False)
    assert shown(dataset[3], smol).endswith(
        "<|im_start|>user\nSay 3<|im_end|>\n<|im_start|>assistant\n«Say 3<|im_end|>»\n"
        "<|im_start|>user\nAgain<|im_end|>\n<|im_start|>assistant\n«<|im_end|>»\n"
    )
    assert dataset.fields == ["input_ids", "labels"]
    assert capfd.readouterr().err == ""


def test_a_long_chat_is_rendered_only_a_few_times(run, monkeypatch):
    tokenizer, lengths = small_tokenizer(templates.CHATML), []
    render = tokenizer.apply_chat_template

    def counting(messages, **how):
        lengths.append(len(messages))
        return render(messages, **how)

    monkeypatch.setattr(tokenizer, "apply_chat_template", counting)
    (sample,) = run([{"messages": chat(*"QA" * 100)}], tokenizer)
    assert targets(sample, tokenizer) == ["A<|im_end|>"] * 100
    assert sum(lengths) < 3 * 200


def test_a_prompt_of_messages_is_not_trained_and_the_template_gets_its_variables(run):
    tokenizer = small_tokenizer(templates.QWEN3)
    row = {"prompt": chat("Q", "A", "Q"), "completion": [say("assistant", "B")]}
    dataset = run([row, {**row, "chat_template_kwargs": {"enable_thinking": False}}], tokenizer)
    assert [targets(it, tokenizer) for it in dataset] == [
        ["<think></think>\n\nB<|im_end|>"],
        ["B<|im_end|>"],
    ]


@pytest.mark.parametrize("around", ["<s> $A", "<s> $A </s>"])
def test_text_and_completions_have_one_bos_and_one_eos(run, around):
    tokenizer = small_tokenizer(around=around)
    expected = {
        "«<s>Hi</s>»": {"text": "Hi"},
        "«<s>Ho</s>»": {"text": "<s>Ho</s>"},
        "<s>é:« é</s>»": {"prompt": "é:", "completion": " é"},
        "<s>Q: «A</s>»": {"prompt": "<s>Q: ", "completion": "A</s>"},
        "<s>c«abd</s>»": {"prompt": "ca", "completion": "bd"},
        "<s>«A</s>»": {"completion": "A"},
        '<s>Q«[{"role": "cook"}]</s>»': {"prompt": "Q", "completion": '[{"role": "cook"}]'},
    }
    assert [shown(it, tokenizer) for it in run(expected.values(), tokenizer)] == list(expected)


def test_every_format_gives_the_same_samples(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    other = {"type": "function", "function": {"name": "cut", "strict": True}}
    rows = [{"messages": WITH_TOOL, "tools": [*TOOLS, other]}, {"messages": PLAIN, "tools": []}]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=2))
    parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    for name, spell in (("json.csv", json.dumps), ("pandas.csv", repr)):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(map(spell, it.values()) for it in rows)])
    tokenizer, results = small_tokenizer(templates.LLAMA3), []
    for source in sorted(tmp_path.iterdir()):
        dataset = ringfeed.tokenize(source, tokenizer, f"{source}.out", workers=0)
        results.append(column(dataset, "input_ids"))
    assert (
        results
        == [
            [
                tokenizer.apply_chat_template(it["messages"], tools=it["tools"], return_dict=False)
                for it in rows
            ]
        ]
        * 5
    )


def test_blank_lines_are_left_out_and_a_lone_column_is_the_text(run, tmp_path, out):
    tokenizer = small_tokenizer()
    (source := tmp_path / "book.txt").write_text("One\n\n \nTwo\n\n")
    expected = ["«<s>One</s>»", "«<s>Two</s>»"]
    dataset = ringfeed.tokenize(source, tokenizer, out, workers=0)
    assert [shown(it, tokenizer) for it in dataset] == expected
    dataset = run([{"id": 1, "body": it} for it in ("One", "Two")], tokenizer, fields="body")
    assert [shown(it, tokenizer) for it in dataset] == expected
    raw = ringfeed.prepare(
        lambda rows: [{"txt": b"One"}, {"txt": b"Two"}], source, tmp_path / "raw", workers=0
    )
    dataset = ringfeed.tokenize(raw, tokenizer, out, workers=0)
    assert [shown(it, tokenizer) for it in dataset] == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": chat("Q")}, "no assistant's turn"),
        ({"messages": []}, "no target"),
        ({"messages": chat("Q" * 99, "A")}, "max_length=50 leaves it no target"),
        ({"prompt": "Q" * 99, "completion": "A"}, "max_length=50 leaves it no target"),
        ({"prompt": "Q", "completion": None}, "completion is empty"),
        ({"prompt": chat("Q", "A"), "completion": chat("Q")}, "no assistant's turn"),
        ({"prompt": chat("Q"), "completion": "A"}, "both be text"),
        ({"text": ""}, "no target"),
        ({"messages": [{"from": "gpt", "value": "A"}]}, "needs a role"),
        ({"messages": [*chat("Q", "A", "Q"), say("gpt", "A")]}, "must be 'assistant'"),
        ({"messages": chat("Q", None)}, "no content"),
        ({"messages": chat([{"type": "image"}], "A")}, "isn't text"),
        ({"messages": chat("Q", "\ud83d")}, "surrogate"),
        ({"messages": "[{"}, "not valid JSON"),
        ({"messages": WITH_TOOL}, "Roles must alternate"),
        ({"messages": WITH_TOOL[:2]}, "leaves out the tool calls"),
    ],
)
def test_a_bad_row_is_named_or_skipped(run, row, message, caplog):
    tokenizer = small_tokenizer(templates.GEMMA)
    rows = [{"messages": chat("Q", "A")}] * 3 + [row, {"messages": chat("Q", "B" * 99)}]
    with pytest.raises(ringfeed.DataError, match=f"row 3: .*{message}"):
        run(rows, tokenizer, max_length=50, chunk_size=2)
    dataset = run(rows, tokenizer, max_length=50, on_error="skip")
    assert [len(it["labels"]) for it in dataset] == [20, 20, 20, 50]
    assert "leaving out row 3" in caplog.text


@pytest.mark.parametrize(
    ("row", "template", "message"),
    [
        ({"messages": chat("Q", "A"), "text": "Q A"}, None, 'fields="messages" or fields="text"'),
        ({"prompt": "Q", "answer": "A"}, None, "the source has prompt, answer"),
        ({"prompt": "Q"}, None, "the source has prompt"),
        ({"messages": chat("Q", "A")}, None, "set tokenizer.chat_template"),
        ({"messages": chat("Q", "A")}, templates.WORDS.replace("<END>", ""), "no stop token"),
    ],
)
def test_what_is_wrong_with_every_row_is_never_skipped(run, row, template, message):
    with pytest.raises(ValueError, match=message):
        run([row], small_tokenizer(template), on_error="skip")


def test_work_is_reused_until_the_samples_would_change(tmp_path, out):
    (source := tmp_path / "a.jsonl").write_text(json.dumps({"messages": chat("Q", "A word")}))

    def is_redone(tokenizer, **options):
        before = [it.stat().st_mtime_ns for it in out.glob("index.json")]
        ringfeed.tokenize(source, tokenizer, out, workers=0, **options)
        return before != [(out / "index.json").stat().st_mtime_ns]

    tokenizer = small_tokenizer(templates.LLAMA3)
    assert is_redone(tokenizer)
    tokenizer.pad_token, tokenizer.padding_side, tokenizer.model_max_length = "</s>", "left", 4
    tokenizer(["a", "b c"], padding=True, truncation=True)
    assert not is_redone(tokenizer)
    assert not is_redone(copy.deepcopy(tokenizer))
    assert not is_redone(small_tokenizer(templates.LLAMA3))
    before = contents(out)
    tokenizer.add_tokens(["word"])
    assert is_redone(tokenizer)
    assert contents(out) != before
    tokenizer.bos_token = "<|user|>"
    assert is_redone(tokenizer)
    tokenizer.chat_template = templates.CHATML
    assert is_redone(tokenizer)
    tokenizer.backend_tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    assert is_redone(tokenizer)
    assert is_redone(tokenizer, max_length=99)


def test_the_package_imports_without_transformers():
    script = (
        "import sys, ringfeed; print({'transformers', 'tokenizers', 'jinja2'} & {*sys.modules})"
    )
    assert output_of(start(script)) == "set()\n"
