defaults:
  - common
  - choosing
  - model/_base
  - model: smollm2_135m
  - _self_

format: merged  # merged or nf4 for Transformers and vLLM; gguf for llama.cpp and Ollama
quantization: auto  # bf16, f16 or f32; for gguf also q8_0, q5_k_m or q4_k_m. auto: 16 bits
output: outputs/export/${now:%Y-%m-%d}/${now:%H-%M-%S}  # a new folder, or NAME.gguf
max_shard_size: 5GB  # of a safetensors file
