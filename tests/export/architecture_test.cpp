// Configs in llama.cpp's terms.

#include <cmath>

#include "export/gguf_weights.h"
#include "model/families.h"
#include "support/gguf_reader.h"

namespace burnish {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

ModelSpec spec_from(const std::string& json) { return read_model_spec({parse_json(json, "test"), ""}, {}); }

test::GgufReader described(const ModelSpec& spec, const Log& log = {}) {
  GgufFile file;
  check_architecture(spec, !spec.tied_head);
  describe_architecture(spec, file, log);
  return test::GgufReader(file);
}

std::map<std::string, GgmlType> q4_k_m_types(const std::string& json) {
  const ModelSpec spec = spec_from(json);
  const MergedModel model{spec};
  GgufFile file;
  add_gguf_weights({model}, *std::ranges::find(kGgufMixes, "q4_k_m", &GgufMix::name), file, {});
  std::map<std::string, GgmlType> types;
  for (const GgufTensor& tensor : file.tensors) types[tensor.name] = tensor.type;
  return types;
}

TEST(GgufArchitecture, EveryPublishedConfigIsCarriedWhole) {
  SAMPLE_OR_SKIP(configs, "configs");
  for (const fs::path& folder : fs::directory_iterator(configs)) {
    SCOPED_TRACE(folder);
    test::RecordingLog log;
    const ModelSpec spec = read_model_spec(JsonFields(folder / "config.json"), {});
    EXPECT_FALSE(described(spec, log.log).metadata.empty());
    EXPECT_THAT(log.warnings, IsEmpty());
  }
}

TEST(GgufArchitecture, EachRopeScalingTakesItsOwnForm) {
  const auto with = [](const char* family, const char* scaling) {
    return described(spec_from(fmt::format(
        R"({{"model_type": "{}", "hidden_size": 128, "max_position_embeddings": 65536, "rope_scaling": {{{}}}}})",
        family, scaling)));
  };
  EXPECT_FALSE(with("llama", "").metadata.contains("llama.rope.scaling.type"));
  EXPECT_EQ(with("gemma3_text", R"("type": "linear", "factor": 8)").metadata["gemma3.rope.scaling.factor"],
            8);

  const Json yarn =
      with("qwen2", R"("type": "yarn", "factor": 4, "original_max_position_embeddings": 512)").metadata;
  EXPECT_EQ(yarn["qwen2.rope.scaling.type"], "yarn");
  EXPECT_EQ(yarn["qwen2.rope.scaling.original_context_length"], 512);
  EXPECT_FALSE(yarn.contains("qwen2.rope.scaling.attn_factor"));

  EXPECT_THAT(with("llama", R"("type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                               "original_max_position_embeddings": 64)")
                  .values("rope_freqs.weight"),
              ElementsAre(1, 8));

  const test::GgufReader phi =
      with("phi3", R"("type": "longrope", "short_factor": [1, 2], "long_factor": [3, 4])");
  EXPECT_THAT(phi.values("rope_factors_short.weight"), ElementsAre(1, 2));
  EXPECT_THAT(phi.values("rope_factors_long.weight"), ElementsAre(3, 4));
  EXPECT_FLOAT_EQ(phi.metadata["phi3.rope.scaling.attn_factor"], std::sqrt(1 + 4.0 / 12));
}

TEST(GgufArchitecture, WindowsAreCarriedOrWarnedOf) {
  EXPECT_FALSE(described(spec_from(R"({"model_type": "gemma3_text"})"))
                   .metadata.contains("gemma3.attention.sliding_window_pattern"));
  EXPECT_EQ(described(spec_from(R"({"model_type": "gemma3_text", "sliding_window_pattern": 4})"))
                .metadata["gemma3.attention.sliding_window_pattern"],
            4);
  test::RecordingLog log;
  described(spec_from(R"({"model_type": "mistral"})"), log.log);
  EXPECT_THAT(log.warnings, ElementsAre(HasSubstr("past 4,096 tokens")));
}

TEST(GgufArchitecture, TheScaleOfScoresIsFoldedInOnlyWhereItDiffers) {
  const auto factor = [](const std::string& json) { return query_factor(spec_from(json), 0); };
  EXPECT_EQ(factor(R"({"model_type": "gemma2"})"), 1);
  EXPECT_EQ(factor(R"({"model_type": "gemma2", "query_pre_attn_scalar": 64})"), 2);
  EXPECT_EQ(factor(R"({"model_type": "gemma2", "num_hidden_layers": 46, "hidden_size": 4608, "head_dim": 128,
                       "num_attention_heads": 32, "query_pre_attn_scalar": 144})"),
            1);
}

TEST(GgufArchitecture, WhatLlamaCppCannotComputeIsRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model_type": "llama", "hidden_act": "gelu_new"})", "activation"},
      {R"({"model_type": "qwen3", "attention_bias": true})", "attention_bias"},
      {R"({"model_type": "qwen2", "head_dim": 64})", "head_dim"},
      {R"({"model_type": "gemma2", "tie_word_embeddings": false})", "not tied"},
      {R"({"model_type": "qwen3", "rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 8}})", "RoPE"},
      {R"({"model_type": "gemma2", "num_hidden_layers": 2, "layer_types": ["full_attention", "sliding_attention"]})",
       "layer_types"}};
  for (const auto& refused : cases) {
    EXPECT_THAT(test::input_error([&] { described(spec_from(refused.first)); }),
                testing::AllOf(HasSubstr(refused.second), HasSubstr("Use format=merged")));
  }
}

TEST(GgufMixes, Q4KmGivesSixBitsToTheHeadAndToHalfOfTheLayers) {
  const std::map<std::string, GgmlType> types =
      q4_k_m_types(R"({"model_type": "llama", "num_hidden_layers": 16})");
  std::vector<int> favoured;
  for (int layer = 0; layer < 16; ++layer) {
    const auto type = [&](const char* part) {
      return types.at(fmt::format("blk.{}.{}.weight", layer, part));
    };
    if (type("attn_v") == GgmlType::kQ6K) favoured.push_back(layer);
    EXPECT_EQ(type("ffn_down"), type("attn_v"));
    EXPECT_THAT((std::array{type("attn_q"), type("attn_output"), type("ffn_up")}), Each(GgmlType::kQ4K));
    EXPECT_EQ(type("ffn_norm"), GgmlType::kF32);
  }
  EXPECT_THAT(favoured, ElementsAre(0, 1, 4, 7, 10, 13, 14, 15));
  EXPECT_EQ(types.at("output.weight"), GgmlType::kQ6K);
  EXPECT_EQ(types.at("token_embd.weight"), GgmlType::kQ4K);
  EXPECT_EQ(q4_k_m_types(R"({"model_type": "gemma2"})").at("token_embd.weight"), GgmlType::kQ6K);
}

TEST(GgufMixes, OtherWidthsTakeSmallerBlocks) {
  const std::map<std::string, GgmlType> types =
      q4_k_m_types(R"({"model_type": "llama", "hidden_size": 576, "intermediate_size": 1000})");
  EXPECT_EQ(types.at("blk.0.attn_q.weight"), GgmlType::kQ5Plain);
  EXPECT_EQ(types.at("blk.0.attn_v.weight"), GgmlType::kQ8Plain);
  EXPECT_EQ(types.at("blk.0.ffn_down.weight"), GgmlType::kF16);
}

}  // namespace
}  // namespace burnish
