seed: 42  # of the adapter's start, dropout, row order and sampling
device: auto  # auto: the first GPU, or else the CPU. Or cpu, cuda, cuda:N
threads: null  # null: every core that this process may use
simd: auto  # or avx512, avx2, sse4, neon
precision: auto  # a GPU's: bf16, fp16 or fp32. The CPU's is fp32, or int8 to decode NF4 weights faster
memory_limit: null  # such as 6GiB; null: what is free
plan_for: null  # with --dry-run: jetson_orin_nano, jetson_agx_orin, t4, rtx5090 or h100
adapter: null  # a PEFT folder to use, or to train further
check_base: true  # refuse a model that the adapter was not trained on
