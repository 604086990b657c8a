defaults:
  - sft_keys  # made from the keys that src/commands/training/sft.cpp declares
  - _self_
  - model: smollm2_135m
  - data: builtin
  - optimizer: adamw
  - scheduler: warmup_cosine

output_dir: outputs/sft/${now:%Y-%m-%d}/${now:%H-%M-%S}
