"""Speed of `embed` and `predict` beside `transformers` (bf16) and onnxruntime (fp32), from text to result.

python scripts/benchmark_inference.py DATA_FOLDER
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import src as mindbert
from scripts.cases import parser
from src.checkpoint.folder import ModelFolder
from src.data.files import Source
from src.data.labelled import read_labelled
from src.data.texts import read_texts

BATCH, ROUNDS = 32, 3
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(**dict(zip(INPUTS, inputs)))[0]


def peers(kind, path, scratch):
    """Functions from texts to the model's first output. They skip decoding, which we pay for."""
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(path), kind.from_pretrained(path).eval()
    example, axes = tokenizer(["a b", "c"], padding=True, return_tensors="pt"), {0: "batch", 1: "length"}
    options = {"input_names": INPUTS, "dynamic_axes": dict.fromkeys(INPUTS, axes), "dynamo": False}
    torch.onnx.export(FirstOutput(model).eval(), tuple(map(example.get, INPUTS)), f"{scratch}/model.onnx", **options)
    session, model = onnxruntime.InferenceSession(f"{scratch}/model.onnx"), model.bfloat16()

    def in_batches(run):
        def call(texts):
            groups = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
            return [run(dict(tokenizer(group, padding=True, return_tensors="np"))) for group in groups]

        return call

    @torch.inference_mode()
    def with_torch(batch):
        return model(**{name: torch.from_numpy(array) for name, array in batch.items()})[0]

    def by_length(texts):
        order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])
        return in_batches(with_torch)([texts[index] for index in order])

    return {
        "transformers": in_batches(with_torch),
        "transformers, sorted": by_length,
        "onnxruntime": in_batches(lambda batch: session.run(None, batch)[0]),
    }


def seconds(sides, texts, repeats):
    """The sides take turns; each one's median."""
    times = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, call in sides.items():
            time.sleep(0.3)  # lets the last side's idle threads stop spinning
            call(texts[:2])
            for _ in range(repeats):
                started = time.perf_counter()
                call(texts)
                times[name].append(time.perf_counter() - started)
    return {name: statistics.median(values) for name, values in times.items()}


def main():
    data = parser(__doc__).parse_args().data
    reviews = [row.texts[0] for row in read_labelled(Source(str(data / "glue/SST-2/dev.tsv")))[0]]
    posts = read_texts(Source(str(data / "wnut17/dev.conll")))
    cases = [
        ("embed", "google-bert/bert-base-uncased", transformers.AutoModel, reviews[:320]),
        ("predict", "dslim/bert-base-NER", transformers.AutoModelForTokenClassification, posts[:320]),
    ]
    print("| Case | mindbert | transformers | transformers, sorted | onnxruntime |\n|---|---|---|---|---|")
    for command, name, kind, texts in cases:
        with tempfile.TemporaryDirectory() as scratch:
            sides = {"mindbert": mindbert.load(name, command), **peers(kind, ModelFolder.open(name).path, scratch)}
        for label, inputs, repeats in ("320 texts", texts, 1), ("one sentence", ["Ada Lovelace lived in London."], 15):
            ours, *theirs = seconds(sides, inputs, repeats).values()
            cells = [f"{1000 * value:,.0f} ms ({value / ours:.2f}×)" for value in theirs]
            print(f"| {command}, {label} | {1000 * ours:,.0f} ms | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
