defaults:
  - chat_keys  # made from the keys that src/commands/chat.cpp declares
  - _self_
  - model: smollm2_135m
