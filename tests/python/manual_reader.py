"""What the manual's Python examples leave to their reader: a model, a tokenizer and a dataset."""

import numpy as np

__all__ = ["train", "evaluate", "tokenizer", "pad", "my_dataset", "MyModule"]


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


def MyModule():
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.weight * batch["image"].float().mean()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    module = Module()
    module.weight = torch.nn.Parameter(torch.ones(()))
    return module
