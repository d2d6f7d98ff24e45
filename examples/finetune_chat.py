"""Fine-tunes a chat model on its assistant's turns. Run again, it resumes from its last checkpoint.

    python finetune_chat.py chat.jsonl run/
    torchrun --nproc-per-node 8 finetune_chat.py chat.jsonl run/

Each line of the data is {"messages": [{"role": "user", "content": "..."}, ...]}.
"""

import argparse
from pathlib import Path

import ringfeed
import ringfeed.transformers
import torch
import transformers


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    chats = ringfeed.tokenize(args.data, tokenizer, args.output / "tokens", max_length=args.seq_len)
    training, held_out = chats.split([0.9, 0.1], seed=0)
    rows = dict(batch_size=args.batch_size, packing=True, seq_len=args.seq_len, last_batch="pad")

    trainer = ringfeed.transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32),
        transformers.TrainingArguments(
            args.output,
            num_train_epochs=args.epochs,
            learning_rate=args.learning_rate,
            eval_strategy="epoch",
            save_steps=100,
            save_total_limit=2,
            use_cpu=not torch.accelerator.is_available(),
        ),
        train_dataset=ringfeed.Loader(training, shuffle=True, **rows),
        eval_dataset=ringfeed.Loader(held_out, **rows),
        processing_class=tokenizer,
    )
    trainer.train(resume_from_checkpoint=any(args.output.glob("checkpoint-*")))
    trainer.save_model(args.output / "model")


if __name__ == "__main__":
    main()
