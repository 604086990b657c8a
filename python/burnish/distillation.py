"""TRL's `DistillationTrainer`."""

import os
from collections.abc import Iterable
from typing import Any

from .arguments import require_ours
from .configs import DistillationConfig
from .encoding import LONGEST_ROW
from .errors import InputError
from .keys import Keys
from .loading import AutoModelForCausalLM
from .lora import LoraConfig
from .model import Model
from .progress import Progress
from .rollouts import RolloutTrainer
from .scoring import score_lines
from .tokenizer import Tokenizer


class DistillationTrainer(RolloutTrainer):
    """The student answers each prompt, and learns the teacher's distribution at each of its own tokens."""

    args: DistillationConfig
    _judged_by = "loss"

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        teacher_model: Model | str | os.PathLike[str] | None = None,
        args: DistillationConfig | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Tokenizer | None = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: LoraConfig | None = None,
        **others: Any,
    ) -> None:
        config = DistillationConfig() if args is None else args
        require_ours("DistillationTrainer", "args", config, DistillationConfig)
        teacher = config.teacher_model_name_or_path if teacher_model is None else teacher_model
        if teacher is None or (isinstance(teacher, Model) and teacher is model):
            raise InputError(
                "DistillationTrainer: give a teacher_model, loaded apart from the student or by name"
            )
        super().__init__(model, config, processing_class, callbacks, peft_config, others)
        self.teacher_model = (
            self._load_teacher(teacher) if isinstance(teacher, str | os.PathLike) else teacher
        )
        require_ours("DistillationTrainer", "teacher_model", self.teacher_model, Model)
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self.fire("on_init_end")

    def _load_teacher(self, name: str | os.PathLike[str]) -> Model:
        """Both compute on one device and in one precision, which are the student's."""
        facts = self.model.facts
        options = {
            "revision": self.args.teacher_model_revision,
            **(self.args.teacher_model_init_kwargs or {}),
        }
        options.pop("torch_dtype", None)
        options |= {
            "device_map": facts["device"],
            "dtype": "int8" if facts["precision"] == "int8" else facts["dtype"],
        }
        return AutoModelForCausalLM.from_pretrained(name, **options)

    def _set_divergence(self, keys: Keys) -> None:
        teacher = self.teacher_model.facts
        keys.set("teacher", None if teacher["adapter"] else teacher["name"])  # its folder is not known
        keys.set("distill.teacher_revision", teacher["revision"])
        keys.set("distill.teacher_quantization", "nf4" if teacher["quantizes"] else "none")
        keys.take(self.args, {"distill.beta": "beta", "distill.temperature": "temperature"})
        keys.set("distill.on_policy", True)
        keys.set("data.max_length", LONGEST_ROW)
        self._set_sampling(keys)

    def _run(self, keys: Keys, progress: Progress) -> str:
        self._set_batch_sizes(keys)
        self._set_divergence(keys)
        self._set_order_and_dropout(keys)
        making = self._making(self._train_encoder)
        return self.model.core.distill(self.teacher_model.core, keys.json(), making, progress)

    def _score(self, rows: Any) -> dict[str, float]:
        keys = Keys("DistillationConfig", {"evaluation.task": "divergence"})
        self._set_divergence(keys)
        redraws = not self.args.disable_tqdm
        return score_lines(self.model, self._lines(rows), keys, redraws, teacher=self.teacher_model)[0]
