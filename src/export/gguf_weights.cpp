#include "export/gguf_weights.h"

#include <map>
#include <set>

#include "base/strings.h"

namespace burnish {
namespace {

// What llama.cpp calls a weight within its layer, or within the model if it belongs to none.
std::string_view gguf_part(const Weight& weight, const ModelSpec& spec) {
  static const std::map<std::string_view, std::string_view> kParts = {
      {"input_layernorm", "attn_norm"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn.qkv_proj", "attn_qkv"},
      {"self_attn.q_norm", "attn_q_norm"},
      {"self_attn.k_norm", "attn_k_norm"},
      {"self_attn.o_proj", "attn_output"},
      {"pre_feedforward_layernorm", "ffn_norm"},
      {"mlp.gate_proj", "ffn_gate"},
      {"mlp.up_proj", "ffn_up"},
      {"mlp.gate_up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"},
      {"post_feedforward_layernorm", "post_ffw_norm"},
      {"norm", "output_norm"}};
  if (weight.kind == Weight::Kind::kEmbedding) return "token_embd";
  if (weight.kind == Weight::Kind::kHead) return "output";
  if (weight.part == "post_attention_layernorm")
    return spec.branch_norms ? "post_attention_norm" : "ffn_norm";
  return kParts.at(weight.part);
}

// The tensor of which a weight is the whole, or the next rows.
std::string_view part_in(const GgufArchitecture& architecture, std::string_view part) {
  if (!architecture.fused) return part;
  if (part == "attn_q" || part == "attn_k" || part == "attn_v") return "attn_qkv";
  return part == "ffn_gate" ? "ffn_up" : part;
}

void add_or_extend(GgufTensor tensor, std::vector<GgufTensor>& tensors) {
  if (tensors.empty() || tensors.back().name != tensor.name) return tensors.push_back(std::move(tensor));
  GgufTensor& whole = tensors.back();
  whole.shape[0] += tensor.shape[0];
  whole.write = [first = whole.write, second = tensor.write](const ByteSink& sink) {
    first(sink);
    second(sink);
  };
}

std::string gguf_name(const Weight& weight, std::string_view part) {
  return fmt::format("{}{}.{}", weight.layer < 0 ? "" : fmt::format("blk.{}.", weight.layer), part,
                     weight.kind == Weight::Kind::kBias ? "bias" : "weight");
}

// The first and last eighths of the model, and every third layer between them.
bool is_sensitive_layer(int64_t layer, int64_t layers) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

GgmlType wanted_type(const MergedModel& model, const Weight& weight, std::string_view part,
                     const GgufMix& mix) {
  if (weight.shape.size() == 1) return GgmlType::kF32;
  if (weight.layer < 0) return part == "output" || !model.has_own_head() ? mix.sensitive : mix.usual;
  const int64_t layers = std::ssize(model.spec.layers);
  const bool makes_values = part == "attn_v" || part == "attn_qkv";
  if ((makes_values || part == "ffn_down") && is_sensitive_layer(weight.layer, layers)) return mix.sensitive;
  // In the 70B models eight heads share each value head, so a further bit for those costs almost nothing.
  const bool is_70b = layers == 80 && model.spec.key_heads < model.spec.heads;
  return makes_values && is_70b && mix.usual == GgmlType::kQ4K ? GgmlType::kQ5K : mix.usual;
}

// A row is made of whole blocks. Where 256 does not divide it, a type with blocks of 32 and no fewer bits
// stands in; where 32 does not, fp16 does.
GgmlType type_that_fits(GgmlType wanted, int64_t width) {
  const GgmlType smaller_blocks = wanted == GgmlType::kQ6K   ? GgmlType::kQ8Plain
                                  : wanted == GgmlType::kQ5K ? GgmlType::kQ5Offset
                                                             : GgmlType::kQ5Plain;
  for (const GgmlType type : {wanted, smaller_blocks}) {
    if (width % layout_of(type).block_values == 0) return type;
  }
  return GgmlType::kF16;
}

Adjustment adjustment_of(const Weight& weight, std::string_view part, const GgufArchitecture& architecture,
                         const ModelSpec& spec) {
  // A norm of the queries would undo a factor in their projection.
  const bool ends_queries = part == (spec.head_norms ? "attn_q_norm" : "attn_q");
  return {.interleave_heads = architecture.interleaved_rope && (part == "attn_q" || part == "attn_k"),
          .offset = weight.kind == Weight::Kind::kNorm ? spec.norm_offset : 0,
          .factor = ends_queries ? query_factor(architecture, spec) : 1};
}

}  // namespace

void add_gguf_weights(const Encoder& encoder, const GgufArchitecture& architecture, const GgufMix& mix,
                      GgufFile& file, const Log& log) {
  const MergedModel& model = encoder.model;
  int64_t vision_tensors = 0;
  int64_t misfits = 0;
  std::set<std::string> stand_ins;
  for (const Weight& weight : model.weights) {
    if (weight.kind == Weight::Kind::kVision) {
      ++vision_tensors;
      continue;
    }
    const std::string_view part = part_in(architecture, gguf_part(weight, model.spec));
    const GgmlType wanted = wanted_type(model, weight, part, mix);
    const GgmlType type = type_that_fits(wanted, weight.shape.back());
    if (type != wanted) {
      ++misfits;
      stand_ins.insert(fmt::format("{} for {} at width {}", layout_of(type).name, layout_of(wanted).name,
                                   weight.shape.back()));
    }
    const Adjustment adjustment = adjustment_of(weight, part, architecture, model.spec);
    const auto write = [&encoder, &weight, type, adjustment](const ByteSink& sink) {
      encoder.write(weight, type, sink, adjustment);
    };
    add_or_extend({gguf_name(weight, part), type, weight.shape, write}, file.tensors);
  }
  if (misfits > 0) {
    log.info("The rows of {} do not divide into {}'s blocks, and take more bits, as in llama.cpp: {}",
             counted(misfits, "tensor"), mix.name, join(std::vector(stand_ins.begin(), stand_ins.end())));
  }
  if (vision_tensors > 0)
    log.info("The GGUF holds the text model only. format=merged keeps the vision half too");
}

}  // namespace burnish
