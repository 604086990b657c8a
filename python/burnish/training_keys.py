"""`TrainingArguments` as the command's keys."""

from .arguments import choose, whole_number
from .configs import TrainingArguments
from .keys import Keys

_OPTIMIZERS = {
    **dict.fromkeys(
        ["adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused", "paged_adamw_32bit"], "adamw"
    ),
    **dict.fromkeys(["adamw_8bit", "adamw_bnb_8bit", "adamw_torch_8bit", "paged_adamw_8bit"], "adamw_8bit"),
}
_SCHEDULES = {
    "linear": "linear",
    "cosine": "warmup_cosine",
    "constant": "constant",
    "constant_with_warmup": "warmup_constant",
}
_KEYS = {
    "seed": "seed",
    "training.data_seed": "data_seed",
    "optimizer.learning_rate": "learning_rate",
    "optimizer.embedding_learning_rate": "embedding_learning_rate",
    "optimizer.weight_decay": "weight_decay",
    "optimizer.beta1": "adam_beta1",
    "optimizer.beta2": "adam_beta2",
    "optimizer.epsilon": "adam_epsilon",
}


def training_keys(args: TrainingArguments) -> Keys:
    owner = type(args).__name__
    # The trainer gives the held-out rows, and says when to save.
    keys = Keys(
        owner, {"data.eval_fraction": 0, "data.cache_dir": None, "training.save_interval_steps": None}
    )
    keys.take(args, _KEYS)
    keys.set("optimizer.name", choose(owner, "optim", args.optim, _OPTIMIZERS))
    keys.set("scheduler.name", choose(owner, "lr_scheduler_type", args.lr_scheduler_type, _SCHEDULES))
    keys.set("optimizer.max_grad_norm", args.max_grad_norm or None, "max_grad_norm")
    keys.set("training.neftune_noise_alpha", args.neftune_noise_alpha or 0, "neftune_noise_alpha")
    keys.set("training.max_checkpoints_to_keep", args.save_total_limit or None, "save_total_limit")
    keys.set("training.keep_best", bool(args.load_best_model_at_end))
    if args.save_strategy == "no":
        keys.set("training.save_interval_minutes", None)
    is_share = isinstance(args.warmup_steps, float) and 0 < args.warmup_steps < 1
    ratio = args.warmup_steps if is_share else 0 if args.warmup_steps else args.warmup_ratio or 0
    keys.set("optimizer.warmup_ratio", ratio, "warmup_ratio")
    if args.warmup_steps and not is_share:
        keys.set("optimizer.warmup_steps", whole_number(owner, "warmup_steps", args.warmup_steps))
    has_limit = args.max_steps not in (None, -1, 0)  # which takes as many epochs as it needs
    keys.set("training.num_batches", args.max_steps if has_limit else None, "max_steps")
    keys.set("training.num_epochs", 10**6 if has_limit else args.num_train_epochs, "num_train_epochs")
    keys.set(
        "data.shuffle",
        choose(
            owner,
            "train_sampling_strategy",
            args.train_sampling_strategy,
            {"random": True, "sequential": False},
        ),
    )
    return keys
