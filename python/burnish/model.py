"""A loaded model: what Transformers, PEFT and Unsloth let one do with it."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from . import generation, logits, ranks, saving
from .arguments import refuse, require_ours, whole_number
from .completions import LoRARequest, RequestOutput, SamplingParams, complete
from .devices import Device, device_key, note_unmet_dtype, precision_key
from .errors import InputError, UnsupportedError, warn
from .facts import Parameter
from .generation_config import GenerationConfig
from .hub import Upload, find_adapter
from .keys import Keys
from .listener import Listener
from .lora import LoraConfig
from .model_state import ModelState
from .tokenizer import Tokenizer

Folder = str | os.PathLike[str]


class Model(ModelState):
    """Made by `from_pretrained`. Its memory is returned when the last reference to it goes."""

    def __repr__(self) -> str:
        adapter = f", an adapter of rank {self.facts['adapter']['r']}" if self.has_adapter else ""
        return f"Model({self.name_or_path!r}{adapter}, on {self.device})"

    def __reduce__(self) -> Any:
        raise TypeError("a Model cannot be pickled or copied. Use save_pretrained and from_pretrained")

    def __call__(self, *inputs: Any, **named: Any) -> logits.CausalLMOutput:
        """As in Transformers: the result has `logits`, and `loss` if there are `labels`."""
        return logits.forward(self, *inputs, **named)

    forward = __call__

    @property
    def device(self) -> Device:
        return Device(self.facts["device"])

    @property
    def dtype(self) -> str:
        """Of its products."""
        return str(self.facts["dtype"])

    @property
    def peft_config(self) -> dict[str, LoraConfig]:
        fields = {
            name: value for name, value in (self.facts["adapter"] or {}).items() if name != "parameters"
        }
        return {"default": LoraConfig(**fields)} if self.has_adapter else {}

    def get_nb_trainable_parameters(self) -> tuple[int, int]:
        if self.is_fully_tuned or self.wants_full_tuning:
            return self.facts["parameters"], self.facts["parameters"]
        trainable = self.facts["adapter"]["parameters"] if self.has_adapter else 0
        return trainable, trainable + self.facts["parameters"]

    def num_parameters(self, only_trainable: bool = False) -> int:
        return self.get_nb_trainable_parameters()[0 if only_trainable else 1]

    def parameters(self) -> Iterator[Parameter]:
        yield Parameter(
            self.facts["parameters"], self.is_fully_tuned or self.wants_full_tuning, self.device, self.dtype
        )
        if self.has_adapter:
            yield Parameter(self.num_parameters(only_trainable=True), True, self.device, "float32")

    def print_trainable_parameters(self) -> None:
        trainable, total = self.get_nb_trainable_parameters()
        print(
            f"trainable params: {trainable:,} || all params: {total:,} || trainable%: "
            f"{100 * trainable / total:.4f}"
        )

    def get_memory_footprint(self) -> int:
        return int(self.facts["loaded_bytes"])

    def to(self, device: object = None, dtype: object = None) -> "Model":
        if "float" in str(device):
            device, dtype = None, device
        place = self.device if device is None else device_key("to", device)
        if place not in ("auto", self.device, self.device.type):
            refuse(
                "to",
                "device",
                device,
                "A model stays where it was loaded, so give device_map to from_pretrained",
            )
        precision = precision_key("to", dtype, self.device)
        if precision not in ("auto", self.facts["precision"]):
            if precision != "fp32" or self.device.type != "cpu":
                refuse(
                    "to",
                    "dtype",
                    dtype,
                    "A model keeps the type that it was loaded in. Give dtype to from_pretrained",
                )
            self._take_facts(self.core.switch_to_fp32(Listener()))
        note_unmet_dtype(dtype, self.dtype)
        return self

    def cuda(self, device: object = "cuda") -> "Model":
        return self.to(device)

    def train(self, *mode: object, **options: object) -> "Model":
        """Like the other switches of mode, it does nothing: each job takes the mode that it needs."""
        return self

    eval = for_inference = for_training = enable_input_require_grads = train
    gradient_checkpointing_enable = gradient_checkpointing_disable = train

    def resize_token_embeddings(
        self,
        new_num_tokens: int | None = None,
        pad_to_multiple_of: int | None = None,
        mean_resizing: bool = True,
    ) -> None:
        """A new row is always the mean of the others. Those that a run uses, it trains."""
        owner = "resize_token_embeddings"
        rows = whole_number(owner, "new_num_tokens", new_num_tokens or self.facts["vocabulary"])
        rows += -rows % whole_number(owner, "pad_to_multiple_of", pad_to_multiple_of or 1)
        if rows == self.facts["vocabulary"]:
            return
        self.settle_base()
        if self.has_adapter and rows > self.facts["vocabulary"]:
            raise InputError(f"{owner}: the model has an adapter already. Call it before get_peft_model")
        if not self.has_adapter:  # else the spare rows stay, and do no harm
            with Listener() as listener:
                self._take_facts(self.core.resize_tables(rows, listener))
            self.history.append(rows)

    def settle_base(self) -> None:
        """A merged or fully tuned model becomes the base of what follows. An adapter needs that on disk."""
        if not (self.is_merged or self.is_fully_tuned):
            return
        places = (Path("outputs", "bases", str(number)).absolute() for number in itertools.count(1))
        folder = ranks.leaders("a new base", next(place for place in places if not place.exists()))
        self.save_pretrained(folder)
        warn(f"the model so far is saved in {folder}. Keep that: it is the base of what is trained next")
        self.reopen(folder)

    def tune_fully(self) -> None:
        if self.facts["quantizes"]:
            raise InputError(
                "the model has no adapter, and 4-bit weights cannot be trained. "
                "Call get_peft_model, or load it with full_finetuning=True"
            )
        with Listener() as listener:
            self._take_facts(
                self.core.add_adapter(Keys("the trainer", {"model.tuning": "full"}).json(), listener)
            )

    def require_unmerged(self, call: str) -> None:
        if self.is_merged:
            raise UnsupportedError(
                f"{call}: merge_and_unload merges only when the model is saved. "
                "Call save_pretrained(FOLDER), and go on with from_pretrained(FOLDER)"
            )

    def add_adapter(self, config: LoraConfig, seed: int, of_tower: list[str] | None = None) -> None:
        """`of_tower` names the tower's modules to adapt, and is empty for them all."""
        keys = config.keys(ranks.leaders("get_peft_model", seed))
        keys.set("model.tune_vision", of_tower is not None, "finetune_vision_layers")
        keys.set("model.lora_vision_targets", of_tower or None)
        with Listener() as listener:
            self._take_facts(self.core.add_adapter(keys.json(), listener))
        self.history.append(keys.values())

    def load_adapter(
        self, model_id: Folder, adapter_name: str = "default", is_trainable: bool = True
    ) -> None:
        """Takes an adapter, from a folder or the hub, in place of any that it has."""
        self.settle_base()
        if self.has_adapter and adapter_name != "default":
            refuse(
                "load_adapter", "adapter_name", adapter_name, "A model has one adapter, so call unload first"
            )
        ranks.wait_for_saves()
        folder = find_adapter(model_id, self.hub.at("main"))
        self._adopt(folder)
        self.history.append(os.fspath(model_id))
        if self.tokenizer is not None:
            self.tokenizer.max_image_tokens = (
                self.facts["max_image_tokens"] or self.tokenizer.max_image_tokens
            )
        if self.tokenizer is None or not (folder / "tokenizer.json").exists():
            return
        if len(theirs := Tokenizer(str(folder))) > len(self.tokenizer):
            warn(f"the adapter has {len(theirs) - len(self.tokenizer)} new tokens, and brings its tokenizer")
            theirs.model_folder, theirs.max_image_tokens = (
                self.tokenizer.model_folder,
                self.tokenizer.max_image_tokens,
            )
            vars(self.tokenizer).update(vars(theirs))

    def _adopt(self, folder: Path) -> None:
        with Listener() as listener:
            self._take_facts(self.core.adopt_adapter(folder, listener))

    def unload(self) -> "Model":
        """Drops the adapter."""
        self.require_unmerged("unload")
        if self.is_fully_tuned:
            raise InputError("unload: the whole model was tuned, and has no adapter. Load the base anew")
        self._drop_adapter()
        self.history.append("unload")
        return self

    def _drop_adapter(self) -> None:
        self._take_facts(self.core.drop_adapter(Listener()))

    @contextlib.contextmanager
    def disable_adapter(self) -> Iterator[None]:
        self.require_unmerged("disable_adapter")
        before, self.uses_adapter = self.uses_adapter, False
        try:
            yield
        finally:
            self.uses_adapter = before

    def merge_and_unload(self, progressbar: bool = False, safe_merge: bool = False) -> "Model":
        """The merging itself waits for `save_pretrained`, so it takes no memory."""
        self.is_merged = self.has_adapter
        return self

    def share_tokenizer(self, tokenizer: Tokenizer | None) -> None:
        """Gives the core the tokenizer as it is now, with any new template, for a run to save."""
        self.tokenizer = tokenizer or self.tokenizer
        if self.tokenizer is None:
            return
        digest = hash((*self.tokenizer.files().items(), self.tokenizer.max_image_tokens))
        if digest != self._text_digest:
            folder = tempfile.TemporaryDirectory(prefix="burnish-tokenizer-")
            self.tokenizer.write_to(folder.name)
            self._take_facts(self.core.adopt_tokenizer(Path(folder.name), Listener()))
            self._text_folder, self._text_digest = folder, digest

    def generate(
        self, inputs: Any = None, generation_config: GenerationConfig | None = None, **options: Any
    ) -> Any:
        """As in Transformers: the result has each prompt's ids, and then its answer's."""
        return generation.generate(self, inputs, generation_config, **options)

    def fast_generate(
        self,
        prompts: Any,
        sampling_params: SamplingParams | None = None,
        lora_request: LoRARequest | None = None,
        use_tqdm: bool = True,
    ) -> list[RequestOutput]:
        """As in vLLM: a prompt may have `multi_modal_data`, and without a `lora_request` the base answers."""
        params = sampling_params or SamplingParams()
        if lora_request is None:
            return complete(self, prompts, params, with_adapter=self.is_merged or self.is_fully_tuned)
        require_ours("fast_generate", "lora_request", lora_request, LoRARequest)
        self.settle_base()

        def answer() -> list[RequestOutput]:
            with self._borrowed(lora_request.lora_path):
                return complete(self, prompts, params, with_adapter=True)

        return self.core.holding(answer, Listener())

    def load_lora(self, save_directory: Folder, load_tensors: bool = False) -> LoRARequest:
        """For `fast_generate`. The model's own adapter stays."""
        ranks.wait_for_saves()
        folder = Path(save_directory).expanduser().absolute()
        if not (folder / "adapter_config.json").exists():
            raise InputError(
                f"{save_directory} has no adapter_config.json. Name a folder that save_lora wrote"
            )
        return LoRARequest(folder)

    @contextlib.contextmanager
    def _borrowed(self, adapter: Path) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as own:
            had_adapter = self.has_adapter
            if had_adapter:
                self.core.write_adapter(Path(own), Listener())
            self.history.append(adapter)
            try:
                self._adopt(adapter)
                yield
            finally:
                self._adopt(Path(own)) if had_adapter else self._drop_adapter()
                self.history.pop()

    def save_lora(self, save_directory: Folder) -> None:
        saving.write_adapter(self, save_directory, None)

    def save_pretrained(self, save_directory: Folder, **options: Any) -> None:
        """PEFT's files and the tokenizer; or the whole model, if it has no adapter or was merged."""
        if self.has_adapter and not self.is_merged:
            saving.SAVING.check("save_pretrained", options)
            return self.save_lora(save_directory)
        keeps_fp32 = self.is_fully_tuned and self.dtype == "float32"
        return saving.write_merged(self, save_directory, None, "merged_16bit", in_fp32=keeps_fp32, **options)

    def save_pretrained_merged(
        self,
        save_directory: Folder,
        tokenizer: Tokenizer | None = None,
        save_method: str = "merged_16bit",
        **options: Any,
    ) -> None:
        saving.write_merged(self, save_directory, tokenizer, save_method, **options)

    def save_pretrained_gguf(
        self,
        save_directory: Folder,
        tokenizer: Tokenizer | None = None,
        quantization_method: str | Sequence[str] = "q8_0",
        **options: Any,
    ) -> dict[str, Any]:
        """Writes `model.Q8_0.gguf` and so on, and a Modelfile for the first."""
        files = saving.write_gguf(self, save_directory, tokenizer, quantization_method, **options)
        if text := tokenizer or self.tokenizer:
            text._ollama_modelfile = files["modelfile"]
        return files

    def push_to_hub(
        self, repo_id: str, token: str | None = None, private: bool | None = None, **options: Any
    ) -> None:
        options |= {"token": token, "private": private}
        Upload.take_from(options).send(repo_id, lambda folder: self.save_pretrained(folder, **options))

    def push_to_hub_merged(self, repo_id: str, *saved: Any, **options: Any) -> None:
        upload = Upload.take_from(options)
        upload.send(repo_id, lambda folder: self.save_pretrained_merged(folder, *saved, **options))

    def push_to_hub_gguf(self, repo_id: str, *saved: Any, **options: Any) -> None:
        upload = Upload.take_from(options)
        upload.send(repo_id, lambda folder: self.save_pretrained_gguf(folder, *saved, **options))
