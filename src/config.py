"""Every default: network sizes, published models, optimizers, tasks and the flags that override them."""

import json
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields, replace
from functools import partial
from typing import Any, NamedTuple

from .errors import UserError

BERT_NETWORK = "base"  # "large" here switches pretraining and fine-tuning alike

# Approximations of GELU, as (a, b) in x * sigmoid(a x + b x^3). "gelu" itself is the exact, erf form.
_TANH_FORM = (1.5957691216, 0.0713548163)
SIGMOID_GELUS = {"gelu_new": _TANH_FORM, "gelu_pytorch_tanh": _TANH_FORM, "quick_gelu": (1.702, 0.0)}


@dataclass(frozen=True)
class BertConfig:
    """A network, under the keys of a model folder's config.json. The defaults are Base."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    use_relative_positions: bool = False  # NEZHA: attention sees distances, and no absolute positions

    def __post_init__(self) -> None:
        for key in fields(self):
            value = getattr(self, key.name)
            if key.type is int and not (isinstance(value, int) and value > 0):
                raise UserError(f"{key.name} must be a positive whole number, not {value!r}.")
            if key.type is bool and not isinstance(value, bool):
                raise UserError(f"{key.name} must be true or false, not {value!r}.")
            if key.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise UserError(f"{key.name} must be a number from 0 to below 1, not {value!r}.")
        if self.hidden_size % self.num_attention_heads:
            raise UserError(f"num_attention_heads must divide hidden_size ({self.hidden_size}).")
        if self.hidden_act not in (forms := ["gelu", *SIGMOID_GELUS]):
            raise UserError(f"hidden_act must be one of {', '.join(forms)}, not {self.hidden_act!r}.")


NETWORKS = {
    "tiny": BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512),
    "base": BertConfig(),
    "large": BertConfig(hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096),
}
NETWORKS["nezha"] = replace(NETWORKS["large"], use_relative_positions=True)

# What a run without --model starts from, by size and language. Pretraining takes only Base's vocabulary.
PUBLISHED_MODELS = {
    ("tiny", "en"): "google/bert_uncased_L-2_H-128_A-2",
    ("base", "en"): "google-bert/bert-base-uncased",
    ("large", "en"): "google-bert/bert-large-uncased",
    ("base", "zh"): "google-bert/bert-base-chinese",
}


@dataclass(frozen=True)
class OptimizerConfig:
    rate_factor: float = 1.0  # times the default learning rates below, which are Adam's
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    momentum: float = 0.9


OPTIMIZERS = {
    "AdamWeightDecay": OptimizerConfig(),
    "Lamb": OptimizerConfig(rate_factor=20.0, eps=1e-6),
    "Momentum": OptimizerConfig(rate_factor=100.0),
}


class TaskConfig(NamedTuple):
    summary: str
    epoch_num: int
    train_batch_size: int
    seq_length: int
    learning_rate: float  # for trained weights of Base; other widths get it times 768 / hidden_size


# A row makes a command, which the module of that name in tasks/ carries out.
TASK_DEFAULTS = {
    "pretrain": TaskConfig("Pretrain BERT on plain text", 40, 16, 128, 3e-5),
    "classifier": TaskConfig("Fine-tune to classify or score texts and pairs", 3, 32, 128, 4e-5),
    "ner": TaskConfig("Fine-tune to find named entities", 3, 32, 128, 7e-5),
    "squad": TaskConfig("Fine-tune to answer questions from a context", 2, 16, 384, 5e-5),
}
# Large files make thousands of updates, for which published recipes take a lower rate.
LARGE_FILE_ROWS = 50_000
LARGE_FILE_DEFAULTS = {"classifier": TASK_DEFAULTS["classifier"]._replace(epoch_num=2, learning_rate=2e-5)}
RANDOM_WEIGHTS_LEARNING_RATE = 1e-4
# A few epochs of a small file are too few updates to learn from, so the default number of epochs grows.
FEWEST_DEFAULT_UPDATES, MOST_DEFAULT_EPOCHS = 150, 20

MASKED_SHARE = 0.15  # of a pair's tokens; of those, 80% become [MASK], 10% a random token and 10% stay
MAX_UNKNOWN_SHARE = 0.3  # of a text's tokens; above it, the vocabulary does not suit the text
LOSS_SCALE, LOSS_SCALE_WINDOW = 65536.0, 1000  # fp16: the first scale, and the clean updates that double it
RELATIVE_DISTANCE = 16  # NEZHA tells distances apart up to this one
HIDDEN_SCORE = -1e9  # added to the score of what a softmax must not see

# The commands that take a flag, by the short names used below.
RUNS = tuple(TASK_DEFAULTS)
FINE_TUNING = tuple(task for task in RUNS if task != "pretrain")
USES, _TEXT = ("predict", "fill-mask", "embed"), ("prepare", "vocab")
_LOADS = (*RUNS, *USES, "prepare", "export")
SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_COUNT, _SHARE = (1, 2**31), (0, 1)


def _flag(
    group: str, default: Any, help: str, *tasks: str, choices: Iterable[str] = (), within: tuple = (0, 2**31)
) -> Any:
    metadata = {"group": group, "help": help, "tasks": tasks or RUNS, "choices": tuple(choices), "within": within}
    return field(default=default, metadata=metadata)


_data, _model, _training, _output, _device = (
    partial(_flag, group) for group in ("Data", "Model", "Training", "Output", "Device")
)


@dataclass(frozen=True)
class Settings:
    """One command. Each field but `task` is a flag and a YAML key; None leaves the choice to the task or model."""

    task: str

    train_file: str = _data("", "file, folder or glob to train on", *RUNS, *_TEXT)
    eval_file: str = _data("", "file, folder or glob to score on")
    predict_file: str = _data("", "file, folder or glob to predict on", *FINE_TUNING, *USES)
    eval_share: float = _data(0.0, "share of the training file to hold out", *FINE_TUNING, within=(0, 0.9))
    encoding: str = _data("utf-8", "encoding of the files, such as gbk", *RUNS, *USES, *_TEXT)
    skip_bad_rows: bool = _data(False, "list malformed rows and go on without them", *RUNS, *_TEXT)
    cache_dir: str = _data("", "for tokenised corpora and records (default: ~/.cache/mindbert)")
    seq_length: int | None = _data(None, "most tokens seen at once", *_LOADS, within=(8, 2**16))
    text_columns: str = _data("", "one or two names or numbers, such as a,b", "classifier", *USES)
    label_column: str = _data("", "a name or a number; or a,b,c, if each label has a 0/1 column", "classifier")
    problem_type: str = _data(
        "auto", "what the labels are", "classifier", choices=("auto", "classes", "multi_label", "regression")
    )
    num_class: int | None = _data(None, "classes in record files", "classifier", within=_COUNT)
    label_file_path: str = _data("", "entity types of the zoo's files, one a line", "ner", "predict", "export")
    whole_word_mask: bool = _data(False, "mask all of a word's tokens together", "pretrain", "prepare")
    next_sentence: bool = _data(True, "train on pairs, and tell true ones from random", "pretrain")
    doc_stride: int = _data(128, "most tokens between a context's windows", "squad", "predict", within=_COUNT)
    max_answer_length: int | None = _data(
        None, "in tokens (default: 30, or what training needs)", "squad", "predict", within=(1, 2**16)
    )
    null_threshold: float | None = _data(
        None, 'lead that "no answer" needs (default: 0, if trained with it)', "squad", "predict", within=(-1e9, 1e9)
    )

    model: str = _model("", "hub name, model folder or checkpoint file", *_LOADS)
    bert_network: str = _model(BERT_NETWORK, "size, when there is no --model", choices=NETWORKS)
    network: str = _model("", 'keys of config.json to override, as in {"num_attention_heads": 4}', *_LOADS)
    vocab_file_path: str = _model("", "vocab.txt or tokenizer.json (default: the model's)", *_LOADS)
    do_lower_case: bool | None = _model(None, "lower-case (default: as the vocabulary needs)", *_LOADS, "vocab")
    vocab_size: int = _model(30000, "tokens to learn", "vocab", within=_COUNT)
    use_crf: bool | None = _model(None, "score whole tag sequences (default: as the model does)", "ner")
    with_lstm: bool | None = _model(None, "add a two-way LSTM (default: as the model does)", "ner")

    epoch_num: int | None = _training(None, "passes over the training data", within=_COUNT)
    train_steps: int | None = _training(None, "updates, in place of --epoch_num", within=_COUNT)
    train_batch_size: int | None = _training(None, "examples per device and pass", within=_COUNT)
    accumulation_steps: int = _training(1, "passes per update", within=_COUNT)
    optimizer: str = _training("AdamWeightDecay", "update rule", choices=OPTIMIZERS)
    learning_rate: float | None = _training(None, "peak rate")
    crf_learning_rate: float = _training(1e-2, "peak rate of the CRF's transitions", "ner")
    end_learning_rate: float = _training(0.0, "the rate that the fall ends at")
    warmup_ratio: float = _training(0.1, "share of the run in which the rate rises", within=_SHARE)
    warmup_steps: int | None = _training(None, "updates in which it rises, in place of --warmup_ratio")
    decay_power: float = _training(1.0, "power of the rate's fall; 1 is linear")
    weight_decay: float = _training(0.01, "on all but biases and norms")
    beta1: float | None = _training(None, "of Adam and Lamb", within=(0, 0.99999))
    beta2: float | None = _training(None, "of Adam and Lamb", within=(0, 0.99999))
    eps: float | None = _training(None, "of Adam and Lamb", within=(1e-20, 1))
    momentum: float | None = _training(None, "of Momentum", within=_SHARE)
    max_grad_norm: float = _training(1.0, "limit on the gradient's global norm; 0 for none")
    dropout: float | None = _training(None, "dropout rate (default: the model's)", within=(0, 0.9))
    keep_best: bool = _training(False, "keep the epoch that scores best, not the last")
    early_stopping_patience: int = _training(0, "epochs without a better score that end the run")
    seed: int = _training(42, "decides order, masking, dropout and new weights", *RUNS, "prepare", within=(0, 2**63))

    output_dir: str = _output("", "where everything goes (a run's default: output/<task>-<hash>)", *RUNS, *_TEXT)
    save_checkpoint_steps: int = _output(10000, "updates between checkpoints", within=_COUNT)
    save_checkpoint_minutes: float = _output(10.0, "most time between checkpoints")
    dataset_format: str = _output("shards", "what to write", "prepare", choices=("shards", "mindrecord"))
    top_k: int = _output(5, "candidates for each [MASK]", "fill-mask", within=_COUNT)
    pooling: str = _output("mean", "which vectors", "embed", choices=("mean", "cls", "pooled", "tokens"))
    output: str = _output("", "the file to write", "embed", "export")
    file_format: str = _output("mindir", "what to write", "export", choices=("mindir", "onnx", "ckpt"))

    device_target: str = _device(
        "auto", "auto takes what is there", *RUNS, *USES, choices=("auto", "CPU", "GPU", "Ascend")
    )
    device_id: int = _device(0, "which accelerator", *RUNS, *USES)
    device_num: int = _device(1, "devices of this host; a rank table gives those of all", within=_COUNT)
    rank_table_file: str = _device("", "the hosts and their devices")
    host: str = _device("", "this host's server_id in the rank table (default: found by address)")
    port: int | None = _device(None, "on the first host, where the ranks meet", within=(1, 65535))
    dry_run: bool = _device(False, "print how the ranks would start, and stop")
    precision: str = _device("auto", "of matrix products", *RUNS, *USES, choices=("auto", "fp32", "bf16", "fp16"))
    loss_scale: float = _device(LOSS_SCALE, "the first one, in fp16", within=_COUNT)
    kernels: str = _device("auto", "cpu is the fast set", *RUNS, *USES, choices=("auto", "cpu", "mindspore"))
    recompute: bool = _device(False, "run each layer twice, to save memory")

    def __post_init__(self) -> None:
        for flag in fields(self)[1:]:
            value, choices, (low, high) = getattr(self, flag.name), flag.metadata["choices"], flag.metadata["within"]
            if choices and value not in choices:
                raise UserError(f"--{flag.name} must be one of {', '.join(choices)}, not {value!r}.")
            if isinstance(value, int | float) and not low <= value <= high:
                raise UserError(f"--{flag.name} must be from {low} to {high:,}, not {value}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UserError(f"--encoding {self.encoding} is unknown. Try utf-8, gbk, utf-16 or cp1252.") from None
        if self.eval_share and (self.eval_file or not self.train_file):
            raise UserError("--eval_share splits --train_file. Give that, and no --eval_file.")
        if self.keeps_best and self.train_file and not (self.eval_file or self.eval_share):
            raise UserError("Finding the best epoch needs scores. Give --eval_file or --eval_share.")

    def in_use(self) -> dict[str, Any]:
        """The settings that this command reads and that are set. A flag added later must default to None, or
        unfinished runs would no longer match their folders."""
        used = ["task", *flags_of(self.task)]
        return {name: value for name in used if (value := getattr(self, name)) not in (None, "")}

    @property
    def network_overrides(self) -> dict[str, Any]:
        try:
            overrides = dict(json.loads(self.network or "{}"))
        except (ValueError, TypeError, RecursionError):
            raise UserError('--network must be a JSON object, such as {"num_attention_heads": 4}.') from None
        if unknown := overrides.keys() - {key.name for key in fields(BertConfig)}:
            raise UserError(f"--network: {min(unknown)} is not a key of BertConfig.")
        return overrides

    @property
    def own_rates(self) -> dict[str, float]:
        """The peak rates of the model's modules that do not take --learning_rate."""
        return {"crf": self.crf_learning_rate}

    @property
    def keeps_best(self) -> bool:
        return self.keep_best or self.early_stopping_patience > 0


def task_defaults(task: str, training_rows: int) -> TaskConfig:
    return (TASK_DEFAULTS | LARGE_FILE_DEFAULTS if training_rows >= LARGE_FILE_ROWS else TASK_DEFAULTS)[task]


def flags_of(task: str) -> dict[str, Field]:
    return {flag.name: flag for flag in fields(Settings)[1:] if task in flag.metadata["tasks"]}
