# The defaults of sft, so that the same overrides show what it would train on.
defaults:
  - inspect_keys
  - sft
  - _self_
