"""Every default: network sizes, published models, optimizers, tasks and the flags that override them."""

from dataclasses import dataclass, field, fields, replace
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
            if key.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise UserError(f"{key.name} must be a number from 0 to below 1, not {value!r}.")
        if self.hidden_size % self.num_attention_heads:
            raise UserError(f"num_attention_heads must divide hidden_size ({self.hidden_size}).")
        if self.hidden_act not in (forms := ["gelu", *SIGMOID_GELUS]):
            raise UserError(f"hidden_act must be one of {', '.join(forms)}, not {self.hidden_act!r}.")


NETWORKS = {
    "tiny": BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512),
    "base": BertConfig(),
    "large": BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    ),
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
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


OPTIMIZERS = {"AdamWeightDecay": OptimizerConfig()}


class TaskDefaults(NamedTuple):
    epoch_num: int
    train_batch_size: int
    seq_length: int
    learning_rate: float  # for trained weights of Base's width


TASK_DEFAULTS = {
    "pretrain": TaskDefaults(epoch_num=40, train_batch_size=16, seq_length=128, learning_rate=3e-5),
    "classifier": TaskDefaults(epoch_num=3, train_batch_size=32, seq_length=128, learning_rate=4e-5),
    "ner": TaskDefaults(epoch_num=3, train_batch_size=32, seq_length=128, learning_rate=7e-5),
    "squad": TaskDefaults(epoch_num=2, train_batch_size=16, seq_length=384, learning_rate=5e-5),
}
RANDOM_WEIGHTS_LEARNING_RATE = (
    1e-4  # default rates shrink with width: they are multiplied by 768 / hidden_size
)
# A few epochs of a small file are too few updates to learn from, so the default number of epochs grows.
FEWEST_DEFAULT_UPDATES, MOST_DEFAULT_EPOCHS = 150, 20

MASKED_SHARE = 0.15  # of a pair's tokens; of those, 80% become [MASK], 10% a random token and 10% stay
MAX_UNKNOWN_SHARE = 0.3  # of a text's tokens; above it, the vocabulary does not suit the text
LOSS_SCALE, LOSS_SCALE_WINDOW = 65536.0, 1000  # fp16: the first scale, and the clean updates that double it

FINE_TUNING = ("classifier", "ner", "squad")


def _flag(
    default: Any,
    group: str,
    help: str,
    tasks: tuple[str, ...] = tuple(TASK_DEFAULTS),
    choices: tuple[str, ...] = (),
    within: tuple[float, float] = (0, 2**31),
) -> Any:
    metadata = {"group": group, "help": help, "tasks": tasks, "choices": choices, "within": within}
    return field(default=default, metadata=metadata)


_POSITIVE = (1, 2**31)


@dataclass(frozen=True)
class Settings:
    """One run. Each field but `task` is a flag and a YAML key; None leaves the choice to the task or model."""

    task: str

    train_file: str = _flag("", "Data", "file, folder or glob to train on")
    eval_file: str = _flag("", "Data", "file, folder or glob to score on")
    predict_file: str = _flag("", "Data", "file, folder or glob to predict on", FINE_TUNING)
    eval_share: float = _flag(
        0.0, "Data", "share of the training file to hold out", FINE_TUNING, within=(0, 0.9)
    )
    cache_dir: str = _flag("", "Data", "for tokenised corpora and records (default: ~/.cache/mindbert)")
    encoding: str = _flag("utf-8", "Data", "encoding of the files, such as gbk")
    skip_bad_rows: bool = _flag(False, "Data", "list malformed rows and go on without them")
    text_columns: str = _flag("", "Data", "one or two names or numbers, such as a,b", ("classifier",))
    label_column: str = _flag("", "Data", "a name or a number", ("classifier",))
    problem_type: str = _flag(
        "auto",
        "Data",
        "what the labels are",
        ("classifier",),
        ("auto", "classes", "multi_label", "regression"),
    )
    seq_length: int | None = _flag(None, "Data", "most tokens that the model sees at once", within=(8, 2**16))
    num_class: int | None = _flag(None, "Data", "classes in record files", ("classifier",), within=_POSITIVE)
    label_file_path: str = _flag("", "Data", "entity types of record files, one a line", ("ner",))
    whole_word_mask: bool = _flag(False, "Data", "mask all of a word's tokens together", ("pretrain",))
    next_sentence: bool = _flag(True, "Data", "train on pairs, and tell true ones from random", ("pretrain",))
    doc_stride: int = _flag(
        128, "Data", "most tokens between a context's windows", ("squad",), within=_POSITIVE
    )
    max_answer_length: int | None = _flag(
        None, "Data", "in tokens (default: 30, or what training needs)", ("squad",), within=(1, 2**16)
    )
    null_threshold: float | None = _flag(
        None,
        "Data",
        'lead that "no answer" needs (default: 0, if trained with it)',
        ("squad",),
        within=(-1e9, 1e9),
    )

    model: str = _flag("", "Model", "hub name or folder to start from (default: the published model)")
    bert_network: str = _flag(
        BERT_NETWORK, "Model", "size, when there is no --model", choices=tuple(NETWORKS)
    )
    vocab_file_path: str = _flag("", "Model", "vocab.txt or tokenizer.json (default: the model's)")
    do_lower_case: bool | None = _flag(
        None, "Model", "lower-case (default: if the vocabulary has no capitals)"
    )
    use_crf: bool | None = _flag(
        None, "Model", "score whole tag sequences (default: as the model does)", ("ner",)
    )

    with_lstm: bool | None = _flag(None, "Model", "add a two-way LSTM (default: as the model does)", ("ner",))

    epoch_num: int | None = _flag(None, "Training", "passes over the training data", within=_POSITIVE)
    train_steps: int | None = _flag(None, "Training", "updates, in place of --epoch_num", within=_POSITIVE)
    train_batch_size: int | None = _flag(None, "Training", "examples per device and pass", within=_POSITIVE)
    accumulation_steps: int = _flag(1, "Training", "passes per update", within=_POSITIVE)
    optimizer: str = _flag("AdamWeightDecay", "Training", "update rule", choices=tuple(OPTIMIZERS))
    learning_rate: float | None = _flag(None, "Training", "peak rate")
    crf_learning_rate: float = _flag(1e-2, "Training", "peak rate of the CRF's transitions", ("ner",))
    warmup_ratio: float = _flag(0.1, "Training", "share of the run in which the rate rises", within=(0, 1))
    decay_power: float = _flag(1.0, "Training", "power of the rate's fall to 0; 1 is linear")
    weight_decay: float = _flag(0.01, "Training", "on all but biases and norms")
    max_grad_norm: float = _flag(1.0, "Training", "limit on the gradient's global norm; 0 for none")
    dropout: float | None = _flag(None, "Training", "dropout rate (default: the model's)", within=(0, 0.9))
    keep_best: bool = _flag(False, "Training", "keep the epoch that scores best, not the last")
    early_stopping_patience: int = _flag(0, "Training", "epochs without a better score that end the run")
    seed: int = _flag(42, "Training", "decides order, masking, dropout and new weights", within=(0, 2**63))

    output_dir: str = _flag("", "Output", "default: output/<task>-<hash of settings and data>")
    save_checkpoint_steps: int = _flag(10000, "Output", "updates between checkpoints", within=_POSITIVE)
    save_checkpoint_minutes: float = _flag(10.0, "Output", "most time between checkpoints")

    device_target: str = _flag(
        "auto", "Device", "auto takes what is there", choices=("auto", "CPU", "GPU", "Ascend")
    )
    device_id: int = _flag(0, "Device", "which accelerator")
    device_num: int = _flag(1, "Device", "devices, on all hosts together", within=_POSITIVE)
    rank_table_file: str = _flag("", "Device", "the hosts and their devices")
    host: str = _flag("", "Device", "this host's server_id in the rank table (default: found by address)")
    port: int | None = _flag(None, "Device", "on the first host, where the ranks meet", within=(1, 65535))
    dry_run: bool = _flag(False, "Device", "print how the ranks would start, and stop")
    recompute: bool = _flag(False, "Device", "run each layer twice, to save memory")
    precision: str = _flag("auto", "Device", "of matrix products", choices=("auto", "fp32", "bf16", "fp16"))
    kernels: str = _flag("auto", "Device", "cpu is the fast set", choices=("auto", "cpu", "mindspore"))

    def __post_init__(self) -> None:
        for flag in fields(self)[1:]:
            value, choices, (low, high) = (
                getattr(self, flag.name),
                *map(flag.metadata.get, ("choices", "within")),
            )
            if choices and value not in choices:
                raise UserError(f"--{flag.name} must be one of {', '.join(choices)}, not {value!r}.")
            if isinstance(value, int | float) and not low <= value <= high:
                raise UserError(f"--{flag.name} must be from {low} to {high:,}, not {value}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UserError(
                f"--encoding {self.encoding} is unknown. Try utf-8, gbk, utf-16 or cp1252."
            ) from None
        if self.eval_share and (self.eval_file or not self.train_file):
            raise UserError("--eval_share splits --train_file. Give that, and no --eval_file.")
        if self.keeps_best and self.train_file and not (self.eval_file or self.eval_share):
            raise UserError("Finding the best epoch needs scores. Give --eval_file or --eval_share.")

    def in_use(self) -> dict[str, Any]:
        """The settings that this task reads and that are set. A flag added later must default to None, or
        unfinished runs would no longer match their folders."""
        used = [flag.name for flag in fields(self) if self.task in flag.metadata.get("tasks", [self.task])]
        return {name: value for name in used if (value := getattr(self, name)) not in (None, "")}

    @property
    def total_batch_size(self) -> int:
        """Examples an update."""
        batch_size = self.train_batch_size or TASK_DEFAULTS[self.task].train_batch_size
        return batch_size * self.accumulation_steps * self.device_num

    @property
    def keeps_best(self) -> bool:
        return self.keep_best or self.early_stopping_patience > 0
