defaults:
  - dpo_keys  # made from the keys that src/commands/training/dpo_options.cpp declares
  - _self_
  - model: smollm2_135m
  - data: builtin_pairs
  - optimizer: adamw
  - scheduler: warmup_cosine

output_dir: outputs/dpo/${now:%Y-%m-%d}/${now:%H-%M-%S}
