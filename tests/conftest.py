from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINDBERT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which is not part of the repository."""
    if not DATA.is_dir():
        pytest.skip(f"no data sets in {DATA}")
    return DATA


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    """A model folder written by `transformers`: random weights, awkward sizes, the samples' vocabulary."""
    from tests.support import write_small_bert

    return write_small_bert(tmp_path_factory.mktemp("small_bert"))
