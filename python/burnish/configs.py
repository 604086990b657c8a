"""The trainers' arguments. Their defaults are those of today's Transformers and TRL."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from . import ranks
from .arguments import Config, Others
from .completions import SamplingParams

_FIXED_REFERENCE = "The reference stays the model that train began with. To move it, call train again"


@dataclasses.dataclass(init=False)
class TrainingArguments(Config):
    output_dir: str | os.PathLike[str] | None = "trainer_output"
    per_device_train_batch_size: int = 8  # on each rank; in GRPO it counts completions
    gradient_accumulation_steps: int = 1
    num_train_epochs: float = 3
    max_steps: int = -1  # in place of num_train_epochs
    train_sampling_strategy: str = "random"  # or sequential
    seed: int = 42
    data_seed: int | None = None

    optim: str = "adamw_torch"  # any AdamW; the 8-bit names keep its moments in 8 bits
    learning_rate: float = 5e-5
    embedding_learning_rate: float | None = None  # of the embedding and the head, where they are trained
    lr_scheduler_type: str = "linear"  # or cosine, constant, constant_with_warmup
    warmup_steps: float = 0  # below 1, a share of the run
    warmup_ratio: float | None = None
    weight_decay: float = 0.0
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-8
    max_grad_norm: float | None = 1.0
    neftune_noise_alpha: float | None = None
    router_aux_loss_coef: float | None = None  # by default the model's own, as in TRL
    fp16: bool = False  # only checked against the dtype that the model was loaded in
    bf16: bool | None = False  # likewise
    use_cpu: bool = False  # only checked against the device that the model is on
    ddp_timeout: float = 300  # seconds within which a rank that dies or hangs ends the job

    logging_strategy: str = "steps"  # or epoch, no
    logging_steps: float = 500
    logging_first_step: bool = False
    logging_dir: str | os.PathLike[str] | None = None  # gets a link to TensorBoard's events
    report_to: str | Sequence[str] | None = "none"  # or tensorboard, wandb, mlflow; all is tensorboard
    run_name: str | None = None
    disable_tqdm: bool | None = None
    log_level: str = "passive"  # error and critical hide the progress

    eval_strategy: str = "no"  # or steps, epoch
    eval_steps: float | None = None  # by default logging_steps
    eval_delay: float = 0
    eval_on_start: bool = False
    per_device_eval_batch_size: int = 8  # the rows in each call of preprocess_logits_for_metrics
    batch_eval_metrics: bool = False  # compute_metrics gets one such batch at a time, and compute_result
    save_strategy: str = "steps"  # or epoch, best, no
    save_steps: float = 500
    save_total_limit: int | None = None
    load_best_model_at_end: bool = False
    metric_for_best_model: str | None = (
        None  # loss, or reward in GRPO; NAME_loss of a set; or a key of compute_metrics
    )
    greater_is_better: bool | None = None  # by default, unless the name ends in loss
    resume_from_checkpoint: str | os.PathLike[str] | bool | None = None

    hub_model_id: str | None = None  # for trainer.push_to_hub(), as are the next three
    hub_private_repo: bool | None = None
    hub_revision: str | None = None
    hub_token: str | bool | None = dataclasses.field(default=None, repr=False)

    _old_names: ClassVar[Mapping[str, str]] = {"evaluation_strategy": "eval_strategy", "no_cuda": "use_cpu"}
    _others: ClassVar[Others] = Others(
        idle="dataloader_* torch_compile* torch_empty_cache_steps gradient_checkpointing* "
        "activation_checkpointing* activation_offloading use_liger_kernel liger_kernel_config tf32 fp16_* "
        "bf16_full_eval half_precision_backend eval_accumulation_steps "
        "eval_do_concat_batches prediction_loss_only auto_find_batch_size average_tokens_across_devices "
        "ddp_* local_rank log_on_each_node log_level_replica save_on_each_node save_safetensors "
        "save_only_model overwrite_output_dir remove_unused_columns label_names length_column_name "
        "skip_memory_metrics include_num_input_tokens_seen include_tokens_per_second logging_nan_inf_filter "
        "full_determinism use_cache do_train do_eval do_predict hub_* project trackio_* trust_remote_code "
        "pad_to_multiple_of unsloth_*",
        lacking={
            "dataloader_drop_last": (
                "A last, smaller batch is always trained. To drop it, cut the rows to a multiple of the batch"
            ),
            "group_by_length": "Batches are never padded, so grouping would save nothing. Leave it out",
            "label_smoothing_factor": (
                "The loss has no label smoothing. lora_dropout and weight_decay also regularize"
            ),
            "optim_args optim_target_modules": (
                "The optimizer is AdamW, on all that is trained. Set adam_beta1, adam_beta2 and adam_epsilon"
            ),
            "lr_scheduler_kwargs": (
                "The schedules take no options. Choose one by lr_scheduler_type, and set warmup_steps"
            ),
            "ignore_data_skip": "A resumed run goes on at its next row, which takes no time. Leave it out",
            "push_to_hub": "Nothing is uploaded during training. Call trainer.push_to_hub() after it",
            "deepspeed fsdp fsdp_config parallelism_config": (
                "From Python, each rank holds the whole model: start the script with mpirun. To shard a "
                "model, use the command's model.mesh_shape"
            ),
            "accelerator_config": "Accelerate is not used. For several GPUs, start the script with mpirun",
        },
    )

    @property
    def world_size(self) -> int:
        return ranks.get_world_size()

    @property
    def process_index(self) -> int:
        return ranks.get_rank()

    def __init__(self, output_dir: str | os.PathLike[str] | None = None, **arguments: Any) -> None:
        super().__init__(**arguments, **({} if output_dir is None else {"output_dir": output_dir}))


@dataclasses.dataclass(init=False)
class SFTConfig(TrainingArguments):
    learning_rate: float = 2e-5
    logging_steps: float = 10
    model_init_kwargs: Mapping[str, Any] | None = None
    dataset_text_field: str | None = "text"
    max_length: int | None = 1024  # unless given, the `max_seq_length` of `from_pretrained` if it had one
    truncation_mode: str = "keep_start"  # or keep_end
    packing: bool = False
    packing_strategy: str = "bfd"  # or bfd_split, wrapped
    completion_only_loss: bool | None = None
    assistant_only_loss: bool = False
    shuffle_dataset: bool = False
    eos_token: str | None = None
    dataset_kwargs: Mapping[str, Any] | None = None
    loss_type: str = "nll"  # chunked_nll is the same

    _old_names: ClassVar[Mapping[str, str]] = {**TrainingArguments._old_names, "max_seq_length": "max_length"}
    _others: ClassVar[Others] = TrainingArguments._others + Others(
        idle="dataset_num_proc dataset_batch_size padding_free pad_token eval_packing num_of_sequences "
        "chars_per_token",
        lacking={
            "chat_template_path": (
                "The trainer loads no template. Set tokenizer.chat_template, or call get_chat_template"
            )
        },
    )


@dataclasses.dataclass(init=False)
class PairConfig(TrainingArguments):
    learning_rate: float = 1e-6
    logging_steps: float = 10
    model_init_kwargs: Mapping[str, Any] | None = None
    max_length: int | None = 1024
    max_prompt_length: int | None = None  # older TRL's: a longer prompt keeps its end
    max_completion_length: int | None = None
    truncation_mode: str = "keep_start"  # or keep_end
    beta: float = 0.1
    disable_dropout: bool = True

    _others: ClassVar[Others] = TrainingArguments._others + Others(
        idle="dataset_num_proc padding_free padding_value pad_token label_pad_token_id generate_during_eval",
        lacking={"is_encoder_decoder": "Only decoder models are trained. Choose one from docs/models.md"},
    )


@dataclasses.dataclass(init=False)
class DPOConfig(PairConfig):
    loss_type: str | Sequence[str] = (
        "sigmoid"  # or hinge, ipo, robust, sigmoid_norm, apo_zero; and sft beside it
    )
    loss_weights: Sequence[float] | None = None  # only that of sft may differ from 1
    label_smoothing: float = 0.0
    rpo_alpha: float | None = None  # older TRL's weight of "sft"

    _others: ClassVar[Others] = PairConfig._others + Others(
        idle="precompute_ref_* ref_model_* f_alpha_divergence_coef discopop_tau use_logits_to_keep",
        lacking={
            "ld_alpha": 'LD-DPO is not built. loss_type="sigmoid_norm" also evens out the answers\' lengths',
            "use_weighting": (
                'WPO\'s weights are not built. For noisy pairs, use loss_type="robust" with label_smoothing'
            ),
            "sync_ref_model": _FIXED_REFERENCE,
            "reference_free": "DPO here always has a reference. ORPOTrainer needs none",
            "model_adapter_name ref_adapter_name": (
                "A model has one adapter, and the reference is that adapter as train finds it. Leave it out"
            ),
            "f_divergence_type": (
                "The only divergence is the reverse KL. Leave it out, and choose a loss_type"
            ),
        },
        only={"f_divergence_type": "reverse_kl"},
    )


@dataclasses.dataclass(init=False)
class ORPOConfig(PairConfig):
    pass


@dataclasses.dataclass(init=False)
class KTOConfig(PairConfig):
    train_sampling_strategy: str = "sequential"  # the rows are shuffled once, as they are read
    loss_type: str = "kto"  # or apo_zero_unpaired
    desirable_weight: float = 1.0
    undesirable_weight: float = 1.0

    _others: ClassVar[Others] = PairConfig._others + Others(
        idle="precompute_ref_* ref_model_*", lacking={"sync_ref_model": _FIXED_REFERENCE}
    )


@dataclasses.dataclass(init=False)
class RolloutConfig(TrainingArguments):
    learning_rate: float = 1e-6
    logging_steps: float = 10
    model_init_kwargs: Mapping[str, Any] | None = None
    max_prompt_length: int | None = None
    max_completion_length: int = 512
    shuffle_dataset: bool = True
    temperature: float = 1.0
    top_k: int | None = 0
    top_p: float = 1.0
    min_p: float | None = None
    repetition_penalty: float = 1.0
    generation_kwargs: Mapping[str, Any] | None = None
    vllm_sampling_params: SamplingParams | None = None
    chat_template_kwargs: Mapping[str, Any] | None = None
    disable_dropout: bool = False

    _others: ClassVar[Others] = TrainingArguments._others + Others(
        idle="use_vllm vllm_* use_transformers_* cache_implementation ds3_gather_for_generation "
        "log_unique_prompts",
        lacking={
            "vllm_structured_outputs_regex vllm_guided_decoding_regex": (
                "Completions in training cannot be restricted. Reward the format with "
                "burnish.rewards.regex(PATTERN)"
            )
        },
    )


@dataclasses.dataclass(init=False)
class DistillationConfig(RolloutConfig):
    beta: float = 1.0
    teacher_model_name_or_path: str | os.PathLike[str] | None = None
    teacher_model_revision: str | None = None
    teacher_model_init_kwargs: Mapping[str, Any] | None = None

    _others: ClassVar[Others] = RolloutConfig._others + Others(
        idle="log_completions num_completions_to_print max_tool_calling_iterations"
    )


@dataclasses.dataclass(init=False)
class GRPOConfig(RolloutConfig):
    num_generations: int = 8
    max_tool_calling_iterations: int | None = None
    steps_per_generation: int | None = None  # only as the default, which is one optimizer step
    generation_batch_size: int | None = None  # likewise

    beta: float = 0.0
    num_iterations: int = 1
    epsilon: float = 0.2
    epsilon_high: float | None = None
    delta: float | None = None
    importance_sampling_level: str = "token"  # or sequence
    mask_truncated_completions: bool = False
    loss_type: str = "dapo"  # or grpo, dr_grpo; bnpo is dapo
    scale_rewards: str | bool = "group"  # or batch, none
    reward_weights: Sequence[float] | None = None
    log_completions: bool = False
    num_completions_to_print: int | None = None

    _others: ClassVar[Others] = RolloutConfig._others + Others(
        idle="cast_lm_head_to_fp32 ref_model_* sapo_* vespo_* wandb_log_unique_prompts",
        lacking={
            "sync_ref_model": _FIXED_REFERENCE,
            "entropy_coef use_adaptive_entropy": (
                "The loss has no entropy bonus. To explore more, raise temperature or epsilon_high"
            ),
            "off_policy_mask_threshold": (
                "Stale completions are not masked. With num_iterations=1 there are none"
            ),
            "use_bias_correction_kl": "The KL term has no importance weight. Give False",
            "multi_objective_aggregation": (
                "Rewards are summed, and then normalized. Balance them by reward_weights"
            ),
            "top_entropy_quantile": (
                "Every token of a completion is trained, whatever its entropy. Leave it out"
            ),
            "num_generations_eval": (
                "Each held-out prompt is answered once. For more, repeat it in eval_dataset"
            ),
        },
        only={
            "multi_objective_aggregation": "sum_then_normalize",
            "top_entropy_quantile": 1.0,
            "num_generations_eval": 1,
        },
    )


UnslothTrainingArguments = SFTConfig
