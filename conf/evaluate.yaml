defaults:
  - evaluate_keys  # made from the keys that src/commands/evaluate.cpp declares
  - _self_
  - model: smollm2_135m
  - data: builtin

output_dir: outputs/evaluate/${now:%Y-%m-%d}/${now:%H-%M-%S}
inference_config: greedy
