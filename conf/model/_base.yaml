name: null  # a folder, or a name on the Hugging Face hub
revision: main  # a branch, tag or commit
tokenizer: null  # a folder or name; null: the adapter's, or else the model's
chat_template: null  # a Jinja file; null: the tokenizer's
quantization: none  # nf4 keeps the base in 4 bits (QLoRA)
lora_rank: 16
lora_alpha: 16  # the adapter is scaled by alpha / rank
lora_dropout: 0.0
lora_targets: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
use_rslora: false  # scale by alpha / sqrt(rank)
mesh_shape: null  # sizes and axes out of dp, fsdp and tp, as in [[4,2],[fsdp,tp]]; null: every rank is dp
