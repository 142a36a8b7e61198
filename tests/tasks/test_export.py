"""The zoo's checkpoints, in and out again in every format, against the zoo's arithmetic in NumPy."""

import itertools
import json
import re

import mindspore as ms
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from src.checkpoint.folder import ModelFolder
from src.cli import main, parse
from src.errors import UserError
from src.tasks.export import export
from tests import zoo
from tests.support import ROOT, VOCAB, arguments

MODELS = {
    "classifier": ("classifier", {}),
    "regression": ("classifier", {"labels": 1}),
    "squad": ("squad", {}),
    "nezha": ("ner", {"nezha": True}),
    "lstm": ("ner", {"crf": True, "lstm": True, "positions": 12}),
    "boost": ("pretrain", {}),
}


def exported(model, output, **flags):
    return export(parse(arguments("export", model=model, output=output, file_format=output.suffix[1:], **flags)))


def from_zoo(folder, name, suffix):
    head, options = MODELS[name]
    weights = zoo.random_weights(head, **options)
    network = zoo.NETWORK | ({"hidden_act": "quick_gelu"} if name == "boost" else {})
    (folder / "types.txt").write_text("place\n")
    flags = {"vocab_file_path": VOCAB, "network": json.dumps(network), "label_file_path": folder / "types.txt"}
    model = zoo.write_ckpt(folder / f"{head}-3_100.ckpt", weights)
    return weights, exported(model, folder / "模型 out" / f"a b.{suffix}", **flags)


def runner(path):
    if path.suffix == ".onnx":
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        return lambda rows: session.run(None, dict(zip(("input_ids", "input_mask", "token_type_ids"), rows)))[0]
    graph = ms.nn.GraphCell(ms.load(str(path)))
    return lambda rows: graph(*map(ms.Tensor, rows)).asnumpy()


@pytest.mark.parametrize("suffix", ["onnx", "mindir"])
@pytest.mark.parametrize("name", MODELS)
def test_graphs_give_the_zoos_logits_at_two_shapes(name, suffix, tmp_path):
    weights, path = from_zoo(tmp_path, name, suffix)
    run, head = runner(path), MODELS[name][0]
    for shape in [(1, 7), (3, 12 if name == "lstm" else 41)]:
        rows = zoo.padded_rows(*shape)
        for got, ids, mask, types in zip(run(rows), *rows):
            want = zoo.logits(weights, head, ids[mask > 0], types[mask > 0], name == "boost")
            got = got if head == "classifier" else got[mask > 0]
            assert_allclose(got, want[:, :-2] if name == "lstm" else want, atol=5e-5, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_ckpt_comes_out_as_it_went_in(name, tmp_path):
    weights, path = from_zoo(tmp_path, name, "ckpt")
    again = {key: value.asnumpy() for key, value in ms.load_checkpoint(str(path)).items()}
    if name == "nezha":
        del weights[zoo.E + "postprocessor.full_position_embedding.embedding_table"]
    assert again.keys() == weights.keys() | {"mindbert_config"}
    for key, want in weights.items():
        assert again[key].shape == want.shape
        if name == "lstm" and key == "loss.transitions":  # nothing goes to START, or comes from STOP
            assert_array_equal(again[key][:-2, :-1], want[:-2, :-1])
            assert_array_equal(again[key][-1, :-2], want[-1, :-2])
        else:
            tags = slice(-2 if name == "lstm" and "dense_1" in key else None)
            assert_array_equal(again[key][tags], want[tags])
    folder = ModelFolder.open(str(path))
    assert folder.config.num_attention_heads == zoo.HEADS and folder.tokenizer().size == zoo.TOKENS


@pytest.mark.parametrize("architecture", ["BertForPreTraining", "BertModel"])
def test_published_numerics_survive_every_format(architecture, small_bert, tmp_path, capsys):
    import torch
    import transformers

    theirs = getattr(transformers, architecture).from_pretrained(small_bert).eval()
    theirs.save_pretrained(tmp_path / "model")
    flags = {"model": tmp_path / "model", "vocab_file_path": VOCAB, "file_format": "ckpt", "output": tmp_path / "a"}
    assert main(arguments("export", **flags)) == 0
    assert "tanh GELU" in capsys.readouterr().err
    rows = zoo.padded_rows(2, 9)
    want = theirs(*(torch.tensor(x).long() for x in rows))[0].detach().numpy()
    for suffix in ("onnx", "mindir"):
        got = runner(exported(tmp_path / "a.ckpt", tmp_path / f"b.{suffix}"))(rows)
        assert_allclose(got[rows[1] > 0], want[rows[1] > 0], atol=1e-5, rtol=0)


def test_the_documented_decoder_finds_the_zoos_best_legal_path(tmp_path):
    weights, path = from_zoo(tmp_path, "lstm", "onnx")
    decoding = json.loads(path.with_name("a b.onnx.files").joinpath("decoding.json").read_text())
    assert decoding["tags"] == ["O", "S-place", "B-place", "M-place", "E-place"]
    documented = {"np": np}
    exec(
        re.search(r"def best_tags.*?\n\n\n", (ROOT / "docs" / "using-models.md").read_text(), re.DOTALL)[0], documented
    )

    def score(tags, emissions):  # transitions are [to, from]; START is 5 and STOP is 6
        return emissions[range(4), tags].sum() + weights["loss.transitions"][[*tags, 6], [5, *tags]].sum()

    paths = itertools.product(range(5), repeat=4)
    legal = [tags for tags in paths if re.fullmatch("(0|1|23*4)*", "".join(map(str, tags)))]
    for emissions in np.random.default_rng(0).normal(0, 0.3, (20, 4, 5)):
        best = max(legal, key=lambda tags: score(tags, emissions))
        assert documented["best_tags"](emissions, decoding) == [decoding["tags"][tag] for tag in best]


def test_a_large_mindir_keeps_its_weights_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("mindspore.train.serialization.TOTAL_SAVE", 1)
    weights, path = from_zoo(tmp_path, "squad", "mindir")
    assert path.name == "a_b_graph.mindir"
    rows = zoo.padded_rows(1, 5)
    assert_allclose(runner(path)(rows)[0], zoo.logits(weights, "squad", rows[0][0], rows[2][0]), atol=5e-5)


def test_the_output_must_suit_the_format_and_spare_the_model(tmp_path):
    with pytest.raises(UserError, match="--file_format onnx"):
        export(parse(arguments("export", model="any", output=tmp_path / "a.onnx")))
    with pytest.raises(UserError, match="the model itself"):
        exported(tmp_path / "a.ckpt", tmp_path / "a.ckpt")
