"""What the zoo's stock YAML files select, so that their names work without the files.

The device is left to what the machine has, and a network's size to --bert_network or the checkpoint.
"""

from typing import Any

ZOO_NUMERICS = {"hidden_act": "gelu_new", "layer_norm_eps": 1e-7}  # published BERT has "gelu" and 1e-12


def _schedule(rate: float, end: float, power: float, decay: float, **more: float) -> dict[str, float]:
    return {"learning_rate": rate, "end_learning_rate": end, "power": power, "weight_decay": decay, **more}


def _fine_tuning(task: str, optimizer: str) -> dict[str, Any]:
    squad = task == "squad"
    rate, end, power = (1e-4, 1e-11, 5) if squad else (2e-5, 1e-10, 1)
    return {
        "description": f"run_{task}",
        "epoch_num": 5 if task == "ner" else 3,
        "train_batch_size": 32,
        "seq_length": 384 if squad else 128,
        "save_finetune_checkpoint_path": f"./{task}_finetune/ckpt/",
        "optimizer": optimizer,
        "AdamWeightDecay": _schedule(rate, end, power, 1e-3 if squad else 1e-5, eps=1e-6),
        "Lamb": _schedule(rate, end, power, 0.01),
        "Momentum": {"learning_rate": rate, "momentum": 0.9},
    }


_CHINESE = {"seq_length": 128, "vocab_size": 21128, "hidden_act": "gelu"}
_ENGLISH = {"seq_length": 512, "vocab_size": 30522, "hidden_act": "gelu"}
_PRETRAINING = {
    "description": "run_pretrain",
    "epoch_size": 40,
    "optimizer": "Lamb",
    "AdamWeightDecay": _schedule(3e-5, 0, 5, 1e-5, eps=1e-6, warmup_steps=10000),
    "Lamb": _schedule(3e-4, 0, 2, 0.01, eps=1e-8, warmup_steps=10000, beta1=0.99, beta2=0.999),
    "Momentum": {"learning_rate": 2e-5, "momentum": 0.9},
    "base_batch_size": 256,
    "base_net_cfg": _CHINESE,
    "nezha_batch_size": 96,
    "nezha_net_cfg": _CHINESE,
    "large_batch_size": 24,
    "large_net_cfg": _ENGLISH,
    "large_boost_batch_size": 24,
    "large_boost_net_cfg": _ENGLISH | {"hidden_act": "fast_gelu"},
}
_BOOST = {
    "bert_network": "large_boost",
    "train_steps": 17000,
    "dropout": 0,
    "Lamb": _schedule(3.5e-4, 1e-9, 1.2, 0.0166629, eps=1e-6, warmup_steps=0, beta1=0.86, beta2=0.98),
}

STOCK_CONFIGS: dict[str, dict[str, Any]] = {
    "pretrain_config.yaml": _PRETRAINING,
    "pretrain_config_Ascend_Boost.yaml": _PRETRAINING | _BOOST,
    "pretrain_config_Ascend_Thor.yaml": _PRETRAINING | {"bert_network": "large_boost", "optimizer": "Thor"},
    "task_classifier_config.yaml": _fine_tuning("classifier", "Lamb"),
    "task_classifier_cpu_config.yaml": _fine_tuning("classifier", "AdamWeightDecay") | {"device_target": "CPU"},
    "task_ner_config.yaml": _fine_tuning("ner", "Lamb"),
    "task_ner_cpu_config.yaml": _fine_tuning("ner", "AdamWeightDecay") | {"device_target": "CPU"},
    "task_squad_config.yaml": _fine_tuning("squad", "AdamWeightDecay"),
}
