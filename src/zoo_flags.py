"""The MindSpore zoo's flags and blocks of settings, under the names of our settings. Every value is text."""

import json
import logging
from typing import Any, NamedTuple

from .config import BERT_NETWORK, FINE_TUNING, RUNS, SWITCHES, BertConfig, Settings, flags_of
from .errors import UserError
from .zoo_stock import ZOO_NUMERICS

log = logging.getLogger(__name__)


class Alias(NamedTuple):
    tasks: tuple[str, ...]
    ours: str = ""  # the setting that takes the value
    instead: str = ""  # or what happens in its place, which is logged
    usual: str = ""  # unless the value is this one, which asks for what happens anyway


_PRETRAIN = ("pretrain",)
_OPTIMIZERS = ("AdamWeightDecay", "Lamb", "Momentum", "Thor")
_NETWORKS = ("base", "nezha", "large", "large_boost")

# Names that are the same here and there need no row. A row without `ours` or `instead` steers `translate`.
_ROWS = {
    "data_dir": Alias(_PRETRAIN, "train_file"),
    "eval_data_dir": Alias(_PRETRAIN, "eval_file"),
    "load_checkpoint_path eval_ckpt": Alias(_PRETRAIN, "model"),
    "save_checkpoint_path": Alias(_PRETRAIN, "output_dir"),
    "epoch_size": Alias(_PRETRAIN, "epoch_num"),
    "batch_size " + " ".join(f"{size}_batch_size" for size in _NETWORKS): Alias(_PRETRAIN, "train_batch_size"),
    "loss_scale_value": Alias(_PRETRAIN, "loss_scale"),
    "train_data_file_path": Alias(FINE_TUNING, "train_file"),
    "eval_data_file_path": Alias(FINE_TUNING, "eval_file"),
    "eval_json_path": Alias(("squad",), "eval_file"),
    "load_pretrain_checkpoint_path load_finetune_checkpoint_path": Alias(FINE_TUNING, "model"),
    "save_finetune_checkpoint_path": Alias(FINE_TUNING, "output_dir"),
    "do_train do_eval": Alias(FINE_TUNING),
    "train_with_eval distribute": Alias(_PRETRAIN),
    "description enable_modelarts": Alias(RUNS),
    "data_url train_url checkpoint_url data_path output_path load_path": Alias(
        RUNS, instead="files are read and written in place"
    ),
    "dataset_format schema_dir schema_file schema_file_path": Alias(
        RUNS, instead="the format and the columns are read from the files"
    ),
    "assessment_method": Alias(
        FINE_TUNING, instead="every score that applies is reported, and NER's F1 counts whole entities"
    ),
    "num_class": Alias(("squad",), instead="the head gives a start and an end", usual="2"),
    "do_shuffle train_data_shuffle": Alias(RUNS, instead="training is shuffled by --seed", usual="true"),
    "eval_data_shuffle": Alias(FINE_TUNING, instead="evaluation keeps the file's order", usual="false"),
    "eval_batch_size": Alias(FINE_TUNING, instead="evaluation sizes its own batches, and drops no example"),
    "num_samples eval_samples": Alias(_PRETRAIN, instead="every example is used", usual="none"),
    "bucket_list": Alias(_PRETRAIN, instead="examples are packed, so they need no buckets", usual="[]"),
    "enable_data_sink data_sink_steps": Alias(_PRETRAIN, instead="batches are fed update by update"),
    "enable_save_ckpt": Alias(_PRETRAIN, instead="checkpoints are always saved", usual="true"),
    "save_checkpoint_num": Alias(_PRETRAIN, instead="only what resuming needs is kept", usual="1"),
    "enable_lossscale": Alias(_PRETRAIN, instead="the loss is scaled whenever it is fp16", usual="true"),
    "scale_factor": Alias(_PRETRAIN, instead="the loss scale halves and doubles", usual="2"),
    "scale_window": Alias(_PRETRAIN, instead="the loss scale doubles after 1000 updates", usual="1000"),
    "enable_global_norm": Alias(_PRETRAIN, instead="clipping is by the global norm", usual="true"),
    "allreduce_post_accumulation": Alias(_PRETRAIN, instead="ranks sum once an update", usual="true"),
    "enable_profiling": Alias(RUNS, instead="log.jsonl has each update's time", usual="false"),
    "use_pynative_mode": Alias(FINE_TUNING, instead="--kernels decides what is compiled", usual="false"),
    "export_ckpt_file export_file_name export_batch_size file_format": Alias(
        FINE_TUNING, instead="`mindbert export` does the exporting"
    ),
}
ALIASES = {name: alias for names, alias in _ROWS.items() for name in names.split()}

BLOCKS = {*_OPTIMIZERS, "bert_net_cfg", *(f"{size}_net_cfg" for size in _NETWORKS)}
_OPTIMIZER_KEYS = {"power": "decay_power"} | {
    key: key
    for key in "learning_rate end_learning_rate warmup_steps weight_decay beta1 beta2 eps momentum".split()  # noqa: SIM905
}
_CONSTANT_RATE: dict[str, Any] = {"power": 0, "warmup_steps": 0, "weight_decay": 0}  # the zoo's Momentum
_ACTIVATIONS = {"gelu": "gelu_new", "fast_gelu": "quick_gelu"}  # the zoo's "gelu" is the tanh form


def translate(task: str, values: dict[str, str]) -> dict[str, str]:
    """`values` under our names. Of two spellings the later wins, and either wins over a YAML block.

    Empty values are left out. Unknown names pass through, to be refused.
    """
    if task not in RUNS:
        return values
    unknown = {name: "" for name in values if not is_known(task, name)}
    values = {name: text for name, text in values.items() if text}
    _check_script(task, values)
    settings = unknown | _optimizer_block(values) | _network_block(values)
    values = {name: text for name, text in values.items() if name not in BLOCKS}
    unused = _unused(task, values)

    for name, text in values.items():
        alias = alias_of(task, name)
        if alias and alias.instead and text.lower() != alias.usual:
            unused[name] = alias.instead
        elif name not in unused and (ours := alias.ours if alias else name):
            # A network is given key by key.
            settings[ours] = _joined(settings.get(ours, "{}"), text) if ours == "network" else text
    for reason in dict.fromkeys(filter(None, unused.values())):
        log.info("Not used: %s (%s).", ", ".join(name for name in unused if unused[name] == reason), reason)

    if settings.get("bert_network") == "large_boost":
        settings["bert_network"] = "large"
    if task == "classifier" and values.get("assessment_method", "").lower() == "spearman_correlation":
        settings.setdefault("problem_type", "regression")
        settings.pop("num_class", None)
    return settings


def alias_of(task: str, name: str) -> Alias | None:
    return ALIASES[name] if name in ALIASES and task in ALIASES[name].tasks else None


def is_known(task: str, name: str) -> bool:
    return name in flags_of(task) or name in BLOCKS or alias_of(task, name) is not None


def read_switch(values: dict[str, str], name: str) -> bool | None:
    if name in values and values[name].lower() not in SWITCHES:
        raise UserError(f"--{name} must be true or false, not {values[name]!r}.")
    return SWITCHES.get(values.get(name, "").lower())


def _check_script(task: str, values: dict[str, str]) -> None:
    if read_switch(values, "enable_modelarts"):
        raise UserError("ModelArts is not supported. Set enable_modelarts to False, and give local paths.")
    if values.get("optimizer", "").lower() == "thor":
        raise UserError("The Thor optimizer is not supported. Pass --optimizer Lamb or AdamWeightDecay.")
    script = values.get("description", "")
    if script != f"run_{task}" and script in [f"run_{other}" for other in RUNS]:
        raise UserError(f"--config_path describes {script}, not run_{task}. Give this script's own file.")
    if task == "pretrain" and "data_dir" in values and not script:
        log.info("The defaults are mindbert's. For the zoo's, pass --config_path pretrain_config.yaml.")


def _unused(task: str, values: dict[str, str]) -> dict[str, str]:
    """The names that the other values rule out, each with its reason, or "" if none is worth a line."""
    size = values.get("bert_network", BERT_NETWORK)
    unused = {f"{other}_batch_size": "" for other in _NETWORKS if other != size and task == "pretrain"}
    if values.get("train_steps") in ("-1", "0"):  # as many as the epochs make
        unused["train_steps"] = ""
    if read_switch(values, "distribute") is False and values.get("device_num", "1") != "1":
        unused["device_num"] = "distribute is false"
    if task == "squad" and not values.get("eval_data_file_path", ".json").endswith(".json"):
        unused["eval_data_file_path"] = "answers are scored on the JSON in --eval_json_path"

    def files(stage: str) -> list[str]:
        spellings = {name: alias.ours if (alias := alias_of(task, name)) else name for name in values}
        return [name for name in values if spellings[name] == f"{stage}_file" and name not in unused]

    # The zoo's files wait for their switches, and ours need none. With no switch on, the files decide.
    switches = {"eval": "train_with_eval"} if task == "pretrain" else {"train": "do_train", "eval": "do_eval"}
    on = {stage: read_switch(values, name) for stage, name in switches.items()}
    on.setdefault("train", bool(files("train")))
    has_files = bool(files("train") or files("eval"))
    if "eval_data_file_path" in unused and not files("eval") and (on["eval"] or not has_files):
        raise UserError("Answers are scored on the questions' JSON, not on records. Give --eval_json_path.")
    for stage, switch in switches.items():
        if on[stage] and has_files and not files(stage):
            raise UserError(f"--{switch} is true, but there is no file for it. Give --{stage}_file.")
        for name in files(stage):
            waiting = on[stage] is False or (not on[stage] and name in ALIASES and any(on.values()))
            if waiting and (task != "pretrain" or on["train"]):
                unused[name] = f"{switch} is not true"
    if has_files and not (files("train") or files("eval") or "predict_file" in values):
        raise UserError("There is nothing to do. Pass --do_train=true, --do_eval=true or both.")

    if files("train") or not has_files:
        ruled_out = ["load_finetune_checkpoint_path", "eval_ckpt"] if has_files else []
        reason = "the model that this run trains is the one evaluated"
    else:
        ruled_out = ["save_finetune_checkpoint_path", "save_checkpoint_path", "load_pretrain_checkpoint_path"]
        ruled_out += ["load_checkpoint_path"] * ("eval_ckpt" in values)
        reason = "nothing is trained"
    return unused | {name: reason for name in ruled_out if name in values and alias_of(task, name)}


def _optimizer_block(values: dict[str, str]) -> dict[str, str]:
    chosen = values.get("optimizer", Settings.optimizer).lower()
    name = next((name for name in _OPTIMIZERS if name.lower() == chosen and name in values), None)
    if name is None:
        return {}
    block = (_CONSTANT_RATE if name == "Momentum" else {}) | _object(name, values[name])
    if block.pop("decay_filter", None) not in (None, ["layernorm", "bias"], ["bias", "layernorm"]):
        log.info("Not used: decay_filter (weight decay spares biases and norms).")
    if "warmup_ratio" in values:
        block.pop("warmup_steps", None)
    if unknown := [key for key in block if key not in _OPTIMIZER_KEYS]:
        raise UserError(f"--config_path: {name} has no setting {unknown[0]!r}. Remove it.")
    return {_OPTIMIZER_KEYS[key]: str(value) for key, value in block.items()}


def _network_block(values: dict[str, str]) -> dict[str, str]:
    size = values.get("bert_network", BERT_NETWORK)
    name = next((name for name in (f"{size}_net_cfg", "bert_net_cfg") if name in values), None)
    boost = {"hidden_act": "fast_gelu"} if size == "large_boost" else {}
    if not (name or boost):
        return {}
    block, settings = boost | (_object(name, values[name]) if name else {}), {}
    if "seq_length" in block:
        settings["seq_length"] = str(block.pop("seq_length"))
    block.pop("dtype", None)  # of the weights, which are float32
    if (compute_type := block.pop("compute_type", None)) == "mstype.float32":
        settings["precision"] = "fp32"
    elif compute_type:
        log.info("Not used: compute_type (--precision auto takes the narrow type that suits the device).")
    if unknown := [key for key in block if not hasattr(BertConfig, key)]:
        raise UserError(f"--config_path: {name} has no setting {unknown[0]!r}. Remove it.")
    if "hidden_act" in block:
        block["hidden_act"] = _ACTIVATIONS.get(str(block["hidden_act"]), block["hidden_act"])
    return settings | {"network": json.dumps(ZOO_NUMERICS | block)}


def _object(name: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise UserError(f'{name} must be a block of settings, such as {{"key": 1}}, not {text!r}.')
    return value


def _joined(earlier: str, later: str) -> str:
    return json.dumps(_object("--network", earlier) | _object("--network", later))
