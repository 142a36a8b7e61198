"""The tasks, by command."""

from .classifier import Classification
from .embed import Embedding
from .fill_mask import FillMask
from .ner import Tagging
from .pretrain import Pretraining
from .squad import Answering
from .task import Head, Task

TASKS: dict[str, type[Task]] = {
    "pretrain": Pretraining,
    "classifier": Classification,
    "ner": Tagging,
    "squad": Answering,
}
HEADS: dict[str, type[Head]] = {"fill-mask": FillMask, "embed": Embedding}  # those that nothing trains
