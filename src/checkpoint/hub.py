"""Models by name, from the Hugging Face hub or its cache."""

import logging
import re
from pathlib import Path

from ..errors import UserError
from .files import READERS, refuse_tensorflow, weight_file_names

log = logging.getLogger(__name__)

VOCABULARIES = ("tokenizer.json", "vocab.txt")
# In the order of download, so that a cache that has a later file has the earlier ones.
SMALL_FILES = ("tokenizer_config.json", "config.json", *VOCABULARIES)
_PATIENCE = 10  # seconds for the hub's first answer


def download(name: str, with_weights: bool) -> Path:
    """The model's folder in the cache. A whole copy there is used without asking the hub."""
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) or Path(name).suffix in READERS:
        raise UserError(f"{name}: no such file or folder. --model takes one of those, or a hub name.")
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str) and _is_whole(Path(cached).parent, with_weights):
            return Path(cached).parent
        # A download would retry for minutes; this fails at once.
        listed = [file.rfilename for file in hub.model_info(name, timeout=_PATIENCE).siblings or []]
        weights = weight_file_names(listed) if with_weights else []
        if with_weights and not weights:
            refuse_tensorflow(name, listed)
        if "config.json" not in listed:
            raise UserError(f"{name}: the hub has no config.json for it. Give a `transformers` model.")
        log.info("Downloading %s", name)
        paths = [hub.hf_hub_download(name, file) for file in [*SMALL_FILES, *weights] if file in listed]
        return Path(paths[-1]).parent
    except UserError:
        raise
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise UserError(
            f"{name} is not a local folder, and the hub did not give it ({type(error).__name__}). Check the "
            "name, set HF_ENDPOINT to a mirror that you can reach, or pass a local model folder as --model."
        ) from None


def _is_whole(folder: Path, with_weights: bool) -> bool:
    present = {path.name for path in folder.iterdir() if path.exists()}  # a link may have lost its file
    weights = weight_file_names(present)
    has_weights = bool(weights) and present.issuperset(weights)
    return not present.isdisjoint(VOCABULARIES) and (has_weights or not with_weights)
