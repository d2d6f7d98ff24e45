"""What the manual's Python examples leave to their reader: a model, a tokenizer and a dataset."""

import numpy as np

__all__ = ["train", "evaluate", "tokenizer", "pad", "my_dataset"]


def train(inputs, labels):
    assert len(inputs) == len(labels) > 0
    print("trained")


evaluate = train


class Tokenizer:
    def encode(self, text):
        return list(text.encode())

    def __call__(self, texts, truncation):
        return {"input_ids": [self.encode(text) for text in texts]}


tokenizer = Tokenizer()


def pad(samples):
    longest = max(len(sample["ids"]) for sample in samples)
    ids = [np.pad(sample["ids"], (0, longest - len(sample["ids"]))) for sample in samples]
    return {"ids": np.stack(ids), "label": np.array([sample["label"] for sample in samples])}


my_dataset = [(np.full((3, 8, 8), i, np.float32), i % 10) for i in range(100)]


def tiny_model():
    import transformers

    config = transformers.GPT2Config(n_embd=8, n_head=1, n_layer=1)
    return transformers.GPT2LMHeadModel(config)
