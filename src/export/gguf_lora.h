#pragma once

#include "export/merged_model.h"
#include "formats/gguf.h"

namespace burnish {

// The model's adapter alone, for llama.cpp's --lora, in a floating type. One that is more than LoRA is an
// InputError. The model must outlive the file.
GgufFile gguf_of_adapter(const MergedModel& model, GgmlType type);

}  // namespace burnish
