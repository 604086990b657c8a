defaults:
  - distill_keys  # made from the keys that src/commands/training/distill.cpp lists
  - _self_
  - model: smollm2_135m
  - data: builtin
  - optimizer: adamw
  - scheduler: warmup_cosine

output_dir: outputs/distill/${now:%Y-%m-%d}/${now:%H-%M-%S}

generation:
  max_generation_steps: 256
  temperature: 1.0
  top_k: 0
  top_p: 1.0
  min_p: 0.0
  repetition_penalty: 1.0
