"""What an earlier release stored must open whole. Never regenerate tests/stored: add a folder for a new version."""

import json
import shutil

import pytest

import src as mindbert
from tests.support import ROOT, command, losses

VERSIONS = pytest.mark.parametrize("stored", sorted((ROOT / "tests" / "stored").iterdir()), ids=lambda path: path.name)


@VERSIONS
def test_a_run_on_a_prepared_corpus_resumes(stored, tmp_path, capsys):
    shutil.copytree(stored, tmp_path / "copy")
    expected = json.loads((stored / "expected.json").read_text())
    command("pretrain", tmp_path / "copy" / "unfinished", train_file=tmp_path / "copy" / "corpus", **expected["flags"])
    assert "Resuming after update 2" in capsys.readouterr().err
    assert losses(tmp_path / "copy" / "unfinished") == pytest.approx(expected["losses"], rel=1e-4)


@VERSIONS
def test_a_model_gives_the_same_entities(stored):
    expected = json.loads((stored / "expected.json").read_text())["prediction"]
    entities = mindbert.load(stored / "model", precision="fp32")(expected["text"])["entities"]
    assert entities == [entity | {"score": pytest.approx(entity["score"], abs=1e-4)} for entity in expected["entities"]]
