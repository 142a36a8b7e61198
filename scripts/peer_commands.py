"""Two of our commands as a user of `transformers` would write them, to be timed from start to exit.

python scripts/peer_commands.py classifier MODEL SST2_FILE OUTPUT_DIR
python scripts/peer_commands.py predict MODEL TEXT
"""

import sys
from pathlib import Path

import torch
import transformers


def classifier(name, file, output_dir):
    rows = [line.split("\t") for line in Path(file).read_text().splitlines()[1:]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.BertForSequenceClassification.from_pretrained(name).train()
    optimizer, batches = torch.optim.AdamW(model.parameters(), 4e-5, fused=True), []
    for start in range(0, len(rows), 32):
        texts, labels = zip(*rows[start : start + 32])
        labels = torch.tensor([int(label) for label in labels])
        batches.append({**tokenizer(list(texts), padding=True, return_tensors="pt"), "labels": labels})
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        print(sum((model.eval()(**batch).logits.argmax(1) == batch["labels"]).sum() for batch in batches) / len(rows))
    model.save_pretrained(output_dir)
    tokenizer.save_pretrained(output_dir)


def predict(name, text):
    print(transformers.pipeline("ner", name, aggregation_strategy="first", dtype=torch.bfloat16)(text))


if __name__ == "__main__":
    {"classifier": classifier, "predict": predict}[sys.argv[1]](*sys.argv[2:])
