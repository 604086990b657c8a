defaults:
  - export_keys  # made from the keys that src/commands/export.cpp declares
  - _self_
  - model: smollm2_135m

output: outputs/export/${now:%Y-%m-%d}/${now:%H-%M-%S}
max_shard_size: 5GB
