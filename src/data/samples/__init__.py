"""Small English and Chinese files for every task, so that each command runs with no data of one's own.

The text is fictional, model-written and model-labelled. A few names and sentence frames recur, so that a
tiny model can learn them in seconds: scores on these files say nothing about real text.
"""

from pathlib import Path

from ...errors import UserError


def sample_path(task: str, language: str, split: str) -> Path:
    """The file for a task (pretrain, ner, classifier, squad), language (en, zh) and split.

    The splits are train, eval and, except in pretraining, predict.
    """
    for path in Path(__file__).parent.glob(f"{task}_{language}_{split}.*"):
        return path
    raise UserError(f"No sample of {task} is bundled. Give --train_file.")
