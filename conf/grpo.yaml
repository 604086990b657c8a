defaults:
  - grpo_keys  # made from the keys that src/commands/training/grpo_options.cpp declares
  - _self_
  - model: gemma3_270m
  - data: gsm8k
  - optimizer: adamw
  - scheduler: warmup_cosine

output_dir: outputs/grpo/${now:%Y-%m-%d}/${now:%H-%M-%S}
inference_config: greedy

model:
  lora_rank: 32
  lora_alpha: 32

optimizer:
  learning_rate: 3e-6
  beta2: 0.99
  weight_decay: 0.1
  max_grad_norm: 0.1

training:
  micro_batch_size: 4

generation:
  max_prompt_length: 256
  max_generation_steps: 512
  temperature: 0.9
  top_k: 50
  top_p: 1.0
  min_p: 0.0
  repetition_penalty: 1.0

grpo:
  rewards: [match_format_exactly, match_format_approximately, check_answer, check_numbers]
