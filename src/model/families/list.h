// Each supported model_type, and its class in Transformers. Its reader is read_TYPE, in this folder.
// model/families.cpp includes the list twice: to declare the readers, and to make a table of them.

BURNISH_FAMILY(llama, "LlamaForCausalLM")
BURNISH_FAMILY(mistral, "MistralForCausalLM")
BURNISH_FAMILY(qwen2, "Qwen2ForCausalLM")
BURNISH_FAMILY(qwen3, "Qwen3ForCausalLM")
BURNISH_FAMILY(phi3, "Phi3ForCausalLM")
BURNISH_FAMILY(gemma2, "Gemma2ForCausalLM")
BURNISH_FAMILY(gemma3_text, "Gemma3ForCausalLM")
BURNISH_FAMILY(gemma3, "Gemma3ForConditionalGeneration")
BURNISH_FAMILY(granite, "GraniteForCausalLM")
BURNISH_FAMILY(granitemoehybrid, "GraniteMoeHybridForCausalLM")
