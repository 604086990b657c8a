defaults:
  - serve_keys  # made from the keys that src/commands/serve.cpp declares
  - _self_
  - model: smollm2_135m
