"""Fine-tunes DistilBERT on made-up reviews with the Trainer. Nothing in it is about tensord.

python -m tensord_torch examples/torch/finetune_distilbert.py [--steps N]
"""

import argparse
import itertools
import tempfile

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

MODEL = "distilbert/distilbert-base-uncased"
THINGS = ["film", "meal", "hotel room", "second chapter", "concert", "train journey"]
VERDICTS = {"dreadful": 0, "a waste of time": 0, "dull": 0, "superb": 1, "a joy": 1, "lovely": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--dropout", type=float, default=0.1)
    options = parser.parse_args()

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    reviews = [
        {
            **tokenizer(f"The {thing} was {verdict}.", padding="max_length", max_length=16),
            "label": label,
        }
        for thing, (verdict, label) in itertools.product(THINGS, VERDICTS.items())
    ]
    dropouts = dict.fromkeys(
        ["dropout", "attention_dropout", "seq_classif_dropout"], options.dropout
    )
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, **dropouts)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=6,
            max_steps=options.steps,
            logging_steps=1,
            disable_tqdm=True,
        )
        trainer = Trainer(model, settings, train_dataset=reviews)
        trainer.train()
    for entry in trainer.state.log_history[:-1]:
        print(f"step {entry['step']} on {model.device}: loss {entry['loss']:.4f}")


if __name__ == "__main__":
    main()
