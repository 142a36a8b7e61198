"""Models in from folders, files and the hub, and out to `transformers`."""

import json
import shutil
import socket
import sys
import time
from types import SimpleNamespace

import huggingface_hub
import mindspore as ms
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

from src.bert_for_pre_training import BertPreTraining
from src.checkpoint.folder import ModelFolder
from src.checkpoint.names import WORDS
from src.checkpoint.weights import load_weights
from src.errors import UserError
from tests import zoo
from tests.support import VOCAB, begin, command, sample

QUERY = "bert.encoder.layer.1.attention.self.query.weight"


@pytest.fixture
def tensors(small_bert):
    return safetensors.torch.load_file(small_bert / "model.safetensors")


@pytest.fixture
def write(small_bert, tmp_path):
    def write(tensors, name="model.safetensors", **config):
        saved = json.loads((small_bert / "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(saved | config))
        (torch.save if name.endswith(".bin") else safetensors.torch.save_file)(tensors, tmp_path / name)
        return str(tmp_path)

    return write


def assert_holds(name, tensors):
    weights = ModelFolder.open(name).weights()
    assert weights.keys() == tensors.keys()
    for key, array in weights.items():
        assert array.dtype == np.float32
        assert_array_equal(array, tensors[key].float())


def load(name):
    folder = ModelFolder.open(name)
    load_weights(BertPreTraining(folder.config), folder)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_old_names_and_narrow_types(name, dtype, tensors, write):
    tensors = {key: tensor.to(dtype) for key, tensor in tensors.items() if "decoder" not in key}
    old = {key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x for key, x in tensors.items()}
    old |= {"bert.embeddings.position_ids": torch.arange(9)[None], "cls.predictions.decoder.weight": old[WORDS].clone()}
    assert_holds(write(old, name), tensors)


def test_a_bare_encoder_loads_but_lacks_heads(tensors, write):
    encoder = {key: tensor for key, tensor in tensors.items() if key.startswith("bert.")}
    name = write({key.removeprefix("bert."): tensor for key, tensor in encoder.items()})
    assert_holds(name, encoder)
    with pytest.raises(UserError, match=r"no trained cls\.predictions"):
        load(name)


def test_shards_are_joined_and_all_needed(tensors, write, tmp_path):
    write({QUERY: tensors[QUERY] + 1}, "model_old.safetensors")
    name = write({key: x for key, x in tensors.items() if key != QUERY}, "model-00002-of-00002.safetensors")
    with pytest.raises(UserError, match="00001-of-00002"):
        load(name)
    write({QUERY: tensors[QUERY]}, "model-00001-of-00002.safetensors")
    assert_array_equal(ModelFolder.open(name).weights()[QUERY], tensors[QUERY])


@pytest.mark.parametrize(
    ("query", "config", "message"),
    [
        (None, {}, f"{QUERY} is missing"),
        (torch.zeros(3, 3), {}, r"has shape \(3, 3\)"),
        (torch.zeros(48, 48, dtype=torch.int8), {}, "quantised"),
        (torch.zeros(48, 48), {"num_hidden_layers": 1}, "no place for"),
        (None, {"model_type": "roberta"}, "roberta"),
        (None, {"hidden_act": "relu"}, "hidden_act"),
        (None, {"mindbert": {"format_version": 99}}, "newer"),
    ],
)
def test_what_does_not_fit_is_refused(query, config, message, tensors, write):
    with pytest.raises(UserError, match=message):
        load(write({key: x for key, x in (tensors | {QUERY: query}).items() if x is not None}, **config))


def test_a_folders_own_network_holds(small_bert):
    folder = ModelFolder.open(str(small_bert), overrides={"num_attention_heads": 12, "hidden_dropout_prob": 0.3})
    assert (folder.config.num_attention_heads, folder.config.hidden_dropout_prob) == (3, 0.3)
    assert folder.tokenizer().options["do_lower_case"]  # it has no tokenizer_config.json, and no capitals


def test_a_pickle_runs_no_code(write, tmp_path, monkeypatch):
    class Mark:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    name = write({WORDS: Mark()}, "pytorch_model.bin")
    with pytest.raises(UserError, match="more than named tensors"):
        load(name)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"mindbert\[torch\]"):
        load(name)


@pytest.mark.parametrize("name", ["", "bert_model.ckpt", "bert_model.ckpt.index"])
def test_tensorflow_gets_directions(name, tmp_path):
    (tmp_path / "bert_model.ckpt.index").touch()
    with pytest.raises(UserError, match="from_tf=True"):
        ModelFolder.open(str(tmp_path / name))


def test_a_damaged_or_foreign_ckpt_is_refused(tmp_path):
    weights = zoo.random_weights("squad")
    whole = zoo.write_ckpt(tmp_path / "a.ckpt", weights).read_bytes()
    foreign = zoo.write_ckpt(tmp_path / "b.ckpt", {"conv.weight": np.ones((2, 2), np.float32)}).read_bytes()
    extra = zoo.write_ckpt(tmp_path / "c.ckpt", weights | {"bert.bert.gate": np.ones(2, np.float32)}).read_bytes()
    cases = {whole[:9000]: "cut short", b"PK\3\4": "no MindSpore", b"\n\2\xff\xff": "no MindSpore", b"": "no matrix"}
    for content, message in (cases | {foreign: "no matrix", extra: "bert.bert.gate"}).items():
        (tmp_path / "d.ckpt").write_bytes(content)
        with pytest.raises(UserError, match=message):
            ModelFolder.open(str(tmp_path / "d.ckpt"), overrides=zoo.NETWORK).weights()
    with pytest.raises(UserError, match="number of heads"):
        ModelFolder.open(str(tmp_path / "a.ckpt"))


def test_a_ckpt_may_be_sliced_narrow_and_checksummed(tmp_path, monkeypatch):
    monkeypatch.setattr("mindspore.train.serialization.SLICE_SIZE", 8)  # in KB
    weights = {name: array.astype(np.float16) for name, array in zoo.random_weights("pretrain").items()}
    entries = [{"name": name, "data": ms.Tensor(array)} for name, array in weights.items()]
    ms.save_checkpoint(entries, str(tmp_path / "a.ckpt"), append_dict={"epoch_num": 2, "note": "x"}, crc_check=True)
    found = ModelFolder.open(str(tmp_path / "a.ckpt"), overrides=zoo.NETWORK).weights()
    assert len(found) == len(weights)
    assert_array_equal(found[WORDS], weights[zoo.E + "lookup.embedding_table"])


@pytest.fixture
def cached(tmp_path, small_bert, monkeypatch):
    """The cache's folder for the model org/bert, with the hub at a loopback port where nothing listens."""
    snapshot = tmp_path / "models--org--bert" / "snapshots" / ("0" * 40)
    shutil.copytree(small_bert, snapshot)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        api = huggingface_hub.HfApi(endpoint=f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        yield snapshot


@pytest.mark.parametrize("lost", ["model.safetensors", "vocab.txt", "config.json"])
def test_without_the_hub_only_a_whole_cache_serves(lost, cached):
    assert ModelFolder.open("org/bert").path == cached
    (cached / lost).unlink()
    started = time.monotonic()
    with pytest.raises(UserError, match="HF_ENDPOINT"):
        ModelFolder.open("org/bert")
    assert time.monotonic() - started < 5


@pytest.mark.parametrize("offered", [["pytorch_model.bin"], ["model.safetensors", "pytorch_model.bin"]])
def test_the_hub_gives_one_kind_of_weights(offered, cached, monkeypatch):
    (cached / "model.safetensors").unlink()
    siblings = [SimpleNamespace(rfilename=name) for name in ["config.json", "vocab.txt", "tf_model.h5", *offered]]
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: SimpleNamespace(siblings=siblings))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: (cached / name).touch() or cached / name)
    assert ModelFolder.open("org/bert").weight_files == list(cached.glob("*model*")) == [cached / offered[0]]


@pytest.mark.parametrize(
    ("task", "auto", "flags"),
    [
        ("pretrain", "PreTraining", {}),
        ("classifier", "SequenceClassification", {}),
        ("ner", "TokenClassification", {"use_crf": True}),
        ("squad", "QuestionAnswering", {}),
    ],
)
def test_transformers_loads_what_a_run_saves(task, auto, flags, tmp_path):
    flags = flags | {"network": json.dumps(zoo.NETWORK), "vocab_file_path": VOCAB, "cache_dir": tmp_path / "cache"}
    start = zoo.write_ckpt(tmp_path / "a.ckpt", zoo.random_weights("pretrain"))
    command(task, tmp_path / "run", model=start, train_file=sample(task), train_steps=1, **flags)
    path = tmp_path / "run" / "model"
    theirs, report = getattr(transformers, f"AutoModelFor{auto}").from_pretrained(path, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]

    run = begin(task, tmp_path, model=path, eval_file=sample(task), kernels="mindspore")
    encoded = transformers.AutoTokenizer.from_pretrained(path)("Who lived in Paris?", "She did.", return_tensors="pt")
    rows = [ms.Tensor(encoded[key].int().numpy()) for key in ("input_ids", "attention_mask", "token_type_ids")]
    assert_array_equal(
        rows[0][0], run.task.tokenizer.join(*run.task.tokenizer.ids(["Who lived in Paris?", "She did."]))[0]
    )
    ours, want = run.engine.network.model, theirs(**encoded)
    got = ours(*rows, None)[0].asnumpy()
    want = (
        torch.stack(want[:2], -1).log_softmax(1)
        if task == "squad"
        else want[0]
        if task == "ner"
        else want[0].log_softmax(-1)
    )
    assert_allclose(got, want[0].detach(), atol=1e-4)


@pytest.mark.parametrize(("nezha", "lstm"), [(True, False), (False, True)])
def test_transformers_refuses_what_it_would_run_in_part(nezha, lstm, tmp_path):
    flags = {"network": json.dumps(zoo.NETWORK), "vocab_file_path": VOCAB, "with_lstm": lstm, "train_steps": 1}
    start = zoo.write_ckpt(tmp_path / "a.ckpt", zoo.random_weights("pretrain", nezha=nezha))
    trained = command(
        "ner", tmp_path / "a", model=start, train_file=sample("ner"), eval_file=sample("ner", "eval"), **flags
    )
    with pytest.raises(ValueError, match="mindbert"):
        transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "a" / "model")
    assert (
        command("ner", tmp_path / "b", model=tmp_path / "a" / "model", eval_file=sample("ner", "eval"))["f1"]
        == trained["f1"]
    )
