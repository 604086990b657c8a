# @package _global_
# The small model learns from rewards alone to have a tool multiply for it, and to pass on the result.
defaults:
  - override /model: smollm2_135m
  - override /data: builtin_products
  - override /scheduler: constant

model:
  lora_rank: 8
  lora_alpha: 16

data:
  eval_fraction: 0.125

optimizer:
  learning_rate: 5e-4
  max_grad_norm: 1.0

training:
  num_batches: 20
  micro_batch_size: 4

generation:
  max_prompt_length: 512
  max_generation_steps: 96
  temperature: 1.0

grpo:
  num_generations: 8
  beta: 0.0
  rewards:
    - numeric_match

tools:
  max_turns: 1
  command:
    - python3
    - -c
    - |
      import json, sys
      for line in sys.stdin:
          try:
              numbers = json.loads(line)["arguments"]
              reply = {"result": int(numbers["a"]) * int(numbers["b"])}
          except (KeyError, TypeError, ValueError, OverflowError):
              reply = {"error": "give the whole numbers a and b"}
          print(json.dumps(reply))
