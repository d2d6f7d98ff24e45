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


def save_tiny_model(folder):
    """With a tokenizer that has a token for each byte, and a chat template."""
    import chat_templates
    import tokenizers
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({it: at for at, it in enumerate(alphabet)}, [])
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=chat_templates.CHATML
    ).save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=backend.get_vocab_size(),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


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
