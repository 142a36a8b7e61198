import io
import itertools
import json
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import src as mindbert
from scripts import peer
from src.cli import main
from src.data.files import StandardInput
from src.data.texts import stream_texts
from tests.support import sample

TEXTS = ["The mayor met Grace Lin.", "", "Ben walked to the lake and then to the old bank in Gullhaven."]


@pytest.fixture(scope="module")
def tagger(small_bert, tmp_path_factory):
    flags = {"use_crf": True, "train_steps": 40, "learning_rate": 3e-3, "output_dir": tmp_path_factory.mktemp("tagger")}
    return mindbert.train("ner", model=small_bert, train_file=sample("ner"), **flags).model


def printed(capsys, *arguments):
    assert main([str(argument) for argument in arguments]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_arguments_files_standard_input_and_python_agree(tagger, tmp_path, capsys, monkeypatch):
    want = mindbert.load(tagger)(TEXTS)
    assert want[0]["entities"]
    (tmp_path / "texts.txt").write_bytes("\r\n".join(TEXTS).encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(TEXTS).encode())))
    for way in TEXTS, ["--predict_file", tmp_path / "texts.txt"], []:
        assert printed(capsys, "predict", "--model", tagger, *way) == want


def test_standard_input_is_not_kept(monkeypatch):
    class Endless(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:1000] = (b"x" * 99 + b"\n") * 10
            return 1000

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    tracemalloc.start()
    assert sum(1 for _ in itertools.islice(stream_texts(StandardInput("utf-8")), 50_000)) == 50_000
    assert tracemalloc.get_traced_memory()[1] < 2_000_000
    tracemalloc.stop()


def test_a_tables_text_column_is_read_not_its_lines(tagger, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text(f'id,note,text\n1,the road,"{TEXTS[0]}"\n')
    flags = ["predict", "--model", tagger, "--predict_file", tmp_path / "rows.csv"]
    assert [line["text"] for line in printed(capsys, *flags)] == [TEXTS[0]]
    assert [line["text"] for line in printed(capsys, *flags, "--text_columns", "note")] == ["the road"]


def test_results_come_before_the_input_ends(tagger):
    assert next(mindbert.load(tagger).stream(itertools.repeat(TEXTS[0])))["text"] == TEXTS[0]


@pytest.mark.parametrize("kernels", ["cpu", "mindspore"])
def test_a_texts_vector_is_the_same_alone_and_among_others(kernels, small_bert):
    model = mindbert.load(small_bert, "embed", precision="fp32", kernels=kernels, seq_length=64)
    together, backwards = model(TEXTS), model(TEXTS[::-1])[::-1]
    for text, one, other in zip(TEXTS, together, backwards):
        assert_allclose(one["vector"], model(text)["vector"], atol=1e-5)
        assert_allclose(one["vector"], other["vector"], atol=1e-5)


def test_vectors_equal_transformers(small_bert, tmp_path, capsys):
    model = mindbert.load(small_bert, "embed", precision="fp32", pooling="tokens")
    ids = torch.tensor([[model.task.tokenizer.vocab[token] for token in model(TEXTS[0])["tokens"]]])
    with torch.no_grad():
        out = peer.load("BertModel", small_bert).eval()(ids)
    states = out.last_hidden_state[0]
    assert_allclose(model(TEXTS[0])["vectors"], states, atol=1e-5)
    for pooling, want in {"mean": states.mean(0), "cls": states[0], "pooled": out.pooler_output[0]}.items():
        flags = ["embed", "--model", small_bert, "--precision", "fp32", "--pooling", pooling]
        assert_allclose(printed(capsys, *flags, *TEXTS)[0]["vector"], want, atol=1e-5)
        assert printed(capsys, *flags, "--output", tmp_path / "vectors.npy", *TEXTS) == []
        assert np.load(tmp_path / "vectors.npy").shape == (3, 48)
        assert_allclose(np.load(tmp_path / "vectors.npy")[0], want, atol=1e-5)


def test_masks_are_filled_as_transformers_fills_them(small_bert):
    model = mindbert.load(small_bert, precision="fp32", top_k=2)
    tokenizer, text = model.task.tokenizer, "The [MASK] met [MASK]"
    ids = torch.tensor([[tokenizer.vocab[token] for token in ("[CLS]", "the", "[MASK]", "met", "[MASK]", "[SEP]")]])
    best = peer.load("BertForMaskedLM", small_bert).eval()(ids).logits[0, [2, 4]].softmax(-1).topk(2)
    for mask, scores, tokens in zip(model(text)["masks"], best.values.tolist(), best.indices.tolist(), strict=True):
        assert text[mask["start"] : mask["end"]] == "[MASK]"
        assert [candidate["token"] for candidate in mask["candidates"]] == list(map(tokenizer.token, tokens))
        assert [candidate["score"] for candidate in mask["candidates"]] == pytest.approx(scores, abs=2e-6)
    assert [len(line["masks"]) for line in model(["no mask", "[MASK] " + "the " * 2000 + "[MASK]"])] == [0, 2]


def test_a_missing_head_is_refused_by_name(small_bert, tagger):
    with pytest.raises(mindbert.UserError, match="not fine-tuned"):
        mindbert.load(small_bert, "predict")
    with pytest.raises(mindbert.UserError, match=r"cls\.predictions"):
        mindbert.load(tagger, "fill-mask")
    with pytest.raises(mindbert.UserError, match=r"bert\.pooler"):
        mindbert.load(tagger, "embed", pooling="pooled")
    with pytest.raises(mindbert.UserError, match="one of predict"):
        mindbert.load(tagger, "classifier")
    for wrong in ("a", "b"), {"text": "a"}, None:
        with pytest.raises(mindbert.UserError, match="takes a text"):
            mindbert.load(tagger)(wrong)
