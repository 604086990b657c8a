defaults:
  - generate_keys  # made from the keys that src/commands/generate.cpp declares
  - _self_
  - model: smollm2_135m
  - data: null
