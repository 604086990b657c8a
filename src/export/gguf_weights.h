#pragma once

#include "export/encoder.h"
#include "export/gguf_architecture.h"

namespace burnish {

// One of llama.cpp's recipes for choosing each matrix's type.
struct GgufMix {
  std::string_view name;
  uint32_t file_type;  // its number in llama.cpp
  GgmlType usual;
  GgmlType sensitive;  // for the matrices that lose most by rounding
};

inline constexpr GgufMix kGgufMixes[] = {
    {"f16", 1, GgmlType::kF16, GgmlType::kF16},     {"bf16", 32, GgmlType::kBf16, GgmlType::kBf16},
    {"f32", 0, GgmlType::kF32, GgmlType::kF32},     {"q8_0", 7, GgmlType::kQ8Plain, GgmlType::kQ8Plain},
    {"q5_k_m", 17, GgmlType::kQ5K, GgmlType::kQ6K}, {"q4_k_m", 15, GgmlType::kQ4K, GgmlType::kQ6K}};

// Adds the decoder's weights under llama.cpp's names. The encoder must outlive the file.
void add_gguf_weights(const Encoder& encoder, const GgufMix& mix, GgufFile& file, const Log& log);

}  // namespace burnish
