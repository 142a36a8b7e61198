"""`--config_path`: a YAML file of our settings, or one in the zoo's layout."""

import json
import logging
from pathlib import Path
from typing import Any

from .config import BERT_NETWORK
from .data.files import Source
from .errors import UserError
from .zoo_flags import BLOCKS, alias_of, is_known, read_switch
from .zoo_stock import STOCK_CONFIGS

log = logging.getLogger(__name__)


def read_config(task: str, path: str) -> dict[str, str]:
    """A YAML file's settings, ready to go in front of the flags in `zoo_flags.translate`. A block becomes JSON."""
    document = _document(path)
    if isinstance(document.get("optimizer_cfg"), dict):
        document = document.pop("optimizer_cfg") | document
    texts = {str(key): _text(path, str(key), value) for key, value in document.items()}
    values = {name: text for name, text in texts.items() if text or not is_known(task, name)}

    # Every zoo file has these. They must not cancel a file or a device count that a flag gives.
    for switch, subjects in {
        "do_train": {"train_file", "train_data_file_path"},
        "do_eval": {"eval_file", "eval_data_file_path", "eval_json_path"},
        "train_with_eval": {"eval_file", "eval_data_dir"},
        "distribute": {"device_num"},
    }.items():
        if read_switch(values, switch) is False and all(values.get(name, "1") == "1" for name in subjects):
            del values[switch]
    if f"{values.get('bert_network', BERT_NETWORK)}_batch_size" in values and "batch_size" in values:
        del values["batch_size"]
        log.info("Not used: the file's batch_size (as in the zoo, the network's own batch size holds).")
    # A flag takes its name's place in the order, so no other spelling may come after that place.
    for name in list(values):
        if (alias := alias_of(task, name)) and alias.ours in values:
            del values[name]
    return values


def _document(path: str) -> dict[Any, Any]:
    """The values. A zoo file's second and third documents are its help and its choices."""
    import yaml

    file = Path(path).expanduser()
    if not file.exists():  # the zoo counts from src/model_utils
        near = Path(path.removeprefix("../../"))
        file = next((root / near for root in (Path(), Path(__file__).parents[1]) if (root / near).exists()), file)
        if not file.exists() and str(near) in STOCK_CONFIGS:
            log.info("Using the settings of the zoo's stock %s", near)
            return dict(STOCK_CONFIGS[str(near)])
    if not file.is_file():
        raise UserError(f"{path}: no such file. --config_path takes a YAML file.")
    try:
        documents = list(yaml.safe_load_all("\n".join(line for _, line in Source(path).lines(file))))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path}: not valid YAML ({' '.join(str(error).split())}). Correct it.") from None
    if len(documents) > 3:
        raise UserError(f"{path}: it has {len(documents)} documents. Keep values, help and choices at most.")
    values = documents[0] if documents and documents[0] is not None else {}
    if not isinstance(values, dict):
        raise UserError(f"{path}: write one `setting: value` a line.")
    return values


def _text(path: str, key: str, value: Any) -> str:
    if isinstance(value, dict) and (key in BLOCKS or key == "network"):
        block = {str(name): item for name, item in value.items() if _text(path, str(name), item)}
        return json.dumps(block, default=str)
    is_list = isinstance(value, list) and key in ("bucket_list", "decay_filter")
    if any(isinstance(item, list | dict) for item in (value if is_list else [value])):
        raise UserError(f"{path}: {key} takes a single value.")
    return "" if value is None else str(value)
