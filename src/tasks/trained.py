"""Opens a trained model, to use it as it is."""

from dataclasses import replace

from ..checkpoint.folder import ModelFolder
from ..config import Settings
from ..errors import UserError
from .network import Network, open_folder
from .registry import HEADS, TASKS
from .task import Head, Task
from .vocabulary import open_tokenizer

_USES_BY_ARCHITECTURE = {"BertModel": "embed", "BertForMaskedLM": "fill-mask", "BertForPreTraining": "fill-mask"}


def open_model(settings: Settings) -> tuple[Head, Network]:
    """For `predict` and `export`, the model's config.json says what the task is."""
    if not settings.model:
        raise UserError("Name the model with --model: a hub name, a model folder or a checkpoint file.")
    folder = open_folder(settings.model, settings)
    name = settings.task if settings.task in HEADS else _command(folder, settings)
    tokenizer, kind = open_tokenizer(settings, folder), HEADS.get(name) or TASKS[name]
    network, settings = Network.of(settings, folder, tokenizer), replace(settings, task=name)
    task = kind(replace(settings, seq_length=network.seq_length(kind, settings)), tokenizer, folder.saved)
    if isinstance(task, Task):
        task.prepare({}, {}, dict(folder.saved.get("mindbert", {})))
    return task, network


def command_for(settings: Settings) -> str:
    """The command that suits a model's head."""
    folder = open_folder(settings.model, settings)
    return "predict" if _fine_tuned_for(folder) else _untuned_use(folder)


def _untuned_use(folder: ModelFolder) -> str:
    """The weights are read only if config.json does not say whether there is a masked-LM head."""
    stated = _USES_BY_ARCHITECTURE.get(next(iter(folder.saved.get("architectures") or []), ""))
    return stated or ("fill-mask" if "cls.predictions.bias" in folder.weights() else "embed")


def _fine_tuned_for(folder: ModelFolder) -> list[str]:
    architectures = folder.saved.get("architectures") or []
    return [name for name, kind in TASKS.items() if kind.fine_tunes and kind.architecture in architectures]


def _command(folder: ModelFolder, settings: Settings) -> str:
    names = _fine_tuned_for(folder)
    if names == ["classifier", "ner"]:  # the zoo's checkpoints of the two look alike
        if not settings.label_file_path:
            raise UserError(
                f"{folder.name} could be a classifier or a tagger. Put `classifier` in its file name, or give a "
                "tagger's --label_file_path."
            )
        return "ner"
    if names:
        return names[0]
    if settings.task == "predict":
        raise UserError(f"{settings.model} is not fine-tuned. Fine-tune it, or use `fill-mask` or `embed`.")
    return _untuned_use(folder)
