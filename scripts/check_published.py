"""Published models on real text: our fp32 outputs against `transformers`', and default precision against fp32.

python scripts/check_published.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import src as mindbert
from scripts import peer
from scripts.cases import parser
from src.checkpoint.folder import ModelFolder
from src.data.files import Source
from src.data.questions import read_questions
from src.data.texts import read_texts

COMPARED = 12  # inputs whose raw outputs are compared


def masked(texts, separator):
    """The middle word or character of each text, hidden."""
    pieces = [text.split() if separator else list(text) for text in texts]
    return [separator.join([*p[: len(p) // 2], "[MASK]", *p[len(p) // 2 + 1 :]]) for p in pieces]


def answer(result):
    if "entities" in result:
        return [(entity["start"], entity["end"], entity["label"]) for entity in result["entities"]]
    return result["answer"] if "answer" in result else result["masks"][0]["candidates"][0]["token"]


def check(name, command, architecture, inputs):
    exact = mindbert.load(name, command, precision="fp32")
    theirs = peer.load(architecture, ModelFolder.open(name).path).eval()
    items = [exact.task.item(*([value] if isinstance(value, str) else value)) for value in inputs[:COMPARED]]
    examples, worst = [example for item in exact.task.encode(items, False) for example in item.examples], 0
    for example, (got,) in zip(examples, exact.predictor.outputs(examples)):
        with torch.no_grad():
            out = theirs(torch.tensor(example.ids[None]), token_type_ids=torch.tensor(example.types[None]))
        want = torch.stack(out[:2], -1) if "Answering" in architecture else out[0]
        want = want.log_softmax(-1) if "logits" in out else want  # our heads give log-probabilities
        worst = max(worst, np.abs(got - want[0, example.picks].numpy()).max())
    pairs = list(zip(exact(inputs), mindbert.load(name, command)(inputs)))
    if command == "embed":  # the same answer is the same nearest neighbour
        vectors = np.array([[result["vector"] / np.linalg.norm(result["vector"]) for result in pair] for pair in pairs])
        same = np.equal(*((side @ side.T - 2 * np.eye(len(side))).argmax(1) for side in vectors.swapaxes(0, 1)))
    else:
        same = [answer(one) == answer(other) for one, other in pairs]
    print(f"| {name} | {worst:.1e} | {sum(same)} of {len(same)} |", flush=True)


def main():
    data = parser(__doc__).parse_args().data
    english, chinese = (read_texts(Source(str(data / file)))[:400] for file in ("wnut17/dev.conll", "cluener/dev.json"))
    questions = [(q.question, q.context) for q in read_questions(Source(str(data / "squad1/dev-v1.1.json")))[::106]]
    squad = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"
    print("| Model | Largest difference in fp32 | Same answer in default precision |\n|---|---|---|")
    check("dslim/bert-base-NER", "predict", "BertForTokenClassification", english)
    check("google-bert/bert-base-uncased", "fill-mask", "BertForMaskedLM", masked(english, " "))
    check("google-bert/bert-base-chinese", "fill-mask", "BertForMaskedLM", masked(chinese, ""))
    check("sentence-transformers/all-MiniLM-L6-v2", "embed", "BertModel", english)
    check(squad, "predict", "BertForQuestionAnswering", questions)


if __name__ == "__main__":
    main()
