#include "export/gguf_layout.h"

#include <numeric>

#include "export/gguf_architecture.h"

namespace burnish {
namespace {

// A delta net's, which llama.cpp stores as -exp(A_log), under a name with no suffix.
constexpr std::string_view kDecayRates = "ssm_a";

// What llama.cpp calls a section within its layer, or within the model if it belongs to none.
std::string_view gguf_part(const Section& section, const GgufArchitecture& architecture) {
  const auto renamed = architecture.renamed.find(section.gguf_name);
  return renamed == architecture.renamed.end() ? section.gguf_name : renamed->second;
}

// Turns RoPE's pairs (i, i + head_size / 2) into neighbours.
std::vector<int64_t> interleaved_order(int64_t rows, int64_t head_size) {
  std::vector<int64_t> order(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t within = row % head_size;
    order[row] = row - within + within / 2 + within % 2 * (head_size / 2);
  }
  return order;
}

// The even rows, and then the odd ones.
std::vector<int64_t> parted_order(int64_t rows) {
  std::vector<int64_t> order(rows);
  for (int64_t row = 0; row < rows; ++row) order[row] = row % (rows / 2) * 2 + row / (rows / 2);
  return order;
}

// In llama.cpp, a delta net's head h uses key head h mod key heads. `values` is the axis's last section.
std::vector<int64_t> tiled_order(int64_t size, const Section& values) {
  const int64_t first = size - values.size;
  const int64_t key_heads = values.size / values.grain / values.heads_per_key;
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 0; i < values.size; ++i) {
    const int64_t head = i / values.grain;
    order[first + i] = first + (head % key_heads * values.heads_per_key + head / key_heads) * values.grain +
                       i % values.grain;
  }
  return order;
}

}  // namespace

std::vector<std::pair<std::string_view, Extent>> gguf_parts(const Parameter& weight,
                                                            const GgufArchitecture& architecture) {
  const std::string_view part = gguf_part(weight.sections.front(), architecture);
  if (const std::string_view other = weight.sections.front().alternates_with; !other.empty())
    return {{part, {0, weight.outputs() / 2}}, {other, {weight.outputs() / 2, weight.outputs() / 2}}};
  if (part == gguf_part(weight.sections.back(), architecture)) return {{part, {0, weight.outputs()}}};
  std::vector<std::pair<std::string_view, Extent>> parts;
  for (int64_t first = 0; const Section& section : weight.sections) {
    parts.emplace_back(gguf_part(section, architecture), Extent{first, section.size});
    first += section.size;
  }
  return parts;
}

std::string gguf_name(const Parameter& weight, std::string_view part) {
  const bool is_whole = part == kDecayRates || part.ends_with(".scale");
  const char* suffix = weight.name.ends_with("bias") ? ".bias" : is_whole ? "" : ".weight";
  return fmt::format("{}{}{}", weight.layer < 0 ? "" : fmt::format("blk.{}.", weight.layer), part, suffix);
}

Adjustment adjustment_of(const Parameter& weight, std::string_view part, Extent rows, const ModelSpec& spec) {
  Adjustment adjustment{.negates_exponential = part == kDecayRates, .offset = weight.offset, .rows = rows};
  if (const Section& last = weight.sections.back(); last.heads_per_key > 1) {
    const bool by_columns = weight.split_axis == Axis::kInputs;
    (by_columns ? adjustment.column_order : adjustment.row_order) =
        tiled_order(weight.shape[by_columns ? 1 : 0], last);
  }
  if (!weight.sections.front().alternates_with.empty()) adjustment.row_order = parted_order(weight.outputs());
  const AttentionSpec* attention = std::get_if<AttentionSpec>(&spec.layers[weight.home()].mixer);
  if (attention == nullptr) return adjustment;
  if (spec.gguf.interleaved_rope && (part == "attn_q" || part == "attn_k"))
    adjustment.row_order = interleaved_order(weight.shape[0], attention->head_size);
  // A norm of the queries would undo a factor in their projection.
  if (part == (attention->query_norm.empty() ? "attn_q" : "attn_q_norm"))
    adjustment.factor = query_factor(spec, weight.layer);
  return adjustment;
}

}  // namespace burnish
