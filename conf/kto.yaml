defaults:
  - kto_keys  # made from the keys that src/commands/training/kto.cpp declares
  - _self_
  - model: smollm2_135m
  - data: builtin_marked
  - optimizer: adamw
  - scheduler: warmup_cosine

output_dir: outputs/kto/${now:%Y-%m-%d}/${now:%H-%M-%S}
