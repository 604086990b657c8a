#include "model/families.h"

#include <cmath>

#include "model/adapter.h"
#include "support/support.h"

namespace burnish {
namespace {

using testing::AllOf;
using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;

ModelSpec spec_of(const std::string& json, const Log& log = {}) {
  return read_model_spec({parse_json(json, "test"), "config.json: "}, log);
}

std::vector<int64_t> windows_of(const std::string& json) {
  std::vector<int64_t> windows;
  const ModelSpec spec = spec_of(json);
  windows.reserve(spec.layers.size());
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) windows.push_back(spec.attention(layer).window);
  return windows;
}

int64_t trainable(const ModelSpec& spec, int64_t rank) {
  return adapter_parameters(spec, {.rank = rank, .modules = select_modules(spec, {"all-linear"}, {})});
}

TEST(Families, PublishedConfigsGiveTransformersParameterCounts) {
  SAMPLE_OR_SKIP(configs, "configs");
  const auto read = [&](const char* name) {
    return read_model_spec(JsonFields(configs / name / "config.json"), {});
  };
  const std::pair<const char*, int64_t> counts[] = {{"gemma-2-9b", 9241705984},
                                                    {"gemma-3-1b-it", 999885952},
                                                    {"gemma-3-270m-it", 268098176},
                                                    {"gemma-3-4b-it", 3880263168},
                                                    {"llama-3.1-8b", 8030261248},
                                                    {"mistral-7b-instruct-v0.3", 7248023552},
                                                    {"phi-3.5-mini-instruct", 3821079552},
                                                    {"qwen2.5-0.5b", 494032768},
                                                    {"qwen2.5-14b", 14770033664},
                                                    {"qwen3-0.6b", 596049920},
                                                    {"smollm2-135m-instruct", 134515008},
                                                    {"unsloth-llama-3.2-1b-instruct-bnb-4bit", 1235814400},
                                                    {"unsloth-phi-3.5-mini-merged", 3821079552}};
  for (const auto& [name, count] : counts) EXPECT_EQ(read(name).parameters(), count) << name;
  EXPECT_EQ(trainable(read("mistral-7b-instruct-v0.3"), 16), 41943040);
  EXPECT_EQ(trainable(read("gemma-3-270m-it"), 128), 30375936);
  EXPECT_EQ(read("unsloth-phi-3.5-mini-merged").ropes[0].scale, read("phi-3.5-mini-instruct").ropes[0].scale);
}

TEST(Families, WindowsFollowEachFamilysRule) {
  EXPECT_THAT(windows_of(R"({"model_type": "mistral", "num_hidden_layers": 1})"), ElementsAre(4096));
  EXPECT_THAT(windows_of(R"({"model_type": "mistral", "num_hidden_layers": 1, "sliding_window": null})"),
              ElementsAre(0));
  EXPECT_THAT(
      windows_of(
          R"({"model_type": "qwen2", "num_hidden_layers": 1, "sliding_window": 8, "max_window_layers": 0})"),
      ElementsAre(0));
  EXPECT_THAT(
      windows_of(
          R"({"model_type": "qwen2", "num_hidden_layers": 2, "sliding_window": 8, "max_window_layers": 1,
                             "use_sliding_window": true})"),
      ElementsAre(0, 8));
  EXPECT_THAT(windows_of(R"({"model_type": "gemma2", "num_hidden_layers": 3, "sliding_window": 8})"),
              ElementsAre(8, 0, 8));
  EXPECT_THAT(
      windows_of(R"({"model_type": "gemma3", "text_config": {"num_hidden_layers": 7, "sliding_window": 8}})"),
      ElementsAre(8, 8, 8, 8, 8, 0, 8));
}

TEST(Families, OlderSpellingsOfRopeMeanTheSame) {
  const std::pair<const char*, const char*> pairs[] = {
      {R"({"model_type": "qwen2", "rope_theta": 1e6, "rope_scaling": {"type": "yarn", "factor": 4}})",
       R"({"model_type": "qwen2", "rope_parameters": {"rope_type": "yarn", "factor": 4, "rope_theta": 1e6}})"},
      {R"({"model_type": "gemma3_text", "rope_local_base_freq": 50, "rope_scaling": {"rope_type": "linear", "factor": 8}})",
       R"({"model_type": "gemma3_text", "rope_parameters": {"sliding_attention": {"rope_theta": 50},
           "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 1e6}}})"},
      {R"({"model_type": "phi3", "head_dim": 4, "partial_rotary_factor": 0.5,
           "rope_scaling": {"type": "su", "short_factor": [2], "long_factor": [3]}})",
       R"({"model_type": "phi3", "head_dim": 4, "rope_parameters": {"rope_type": "longrope",
           "partial_rotary_factor": 0.5, "short_factor": [2], "long_factor": [3]}})"}};
  for (const auto& [older, newer] : pairs) {
    const ModelSpec a = spec_of(older);
    const ModelSpec b = spec_of(newer);
    for (size_t i = 0; i < a.ropes.size(); ++i) {
      EXPECT_EQ(a.ropes[i].frequencies, b.ropes[i].frequencies) << older;
      EXPECT_EQ(a.ropes[i].long_frequencies, b.ropes[i].long_frequencies) << older;
      EXPECT_EQ(a.ropes[i].scale, b.ropes[i].scale) << older;
    }
  }
}

TEST(Families, Gemma3HonoursRopeParametersBesideAnEmptyRopeScaling) {
  const ModelSpec spec = spec_of(R"({"model_type": "gemma3_text", "head_dim": 4, "rope_scaling": {},
      "rope_parameters": {"sliding_attention": {"rope_theta": 25},
                          "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 100}}})");
  EXPECT_THAT(spec.ropes[*spec.attention(0).rope].frequencies, ElementsAre(1, DoubleEq(0.2)));
  EXPECT_THAT(spec.ropes[*spec.attention(5).rope].frequencies, ElementsAre(0.125, DoubleEq(0.1 / 8)));
}

TEST(Families, WhatIsNotSupportedIsRefusedByName) {
  const auto refusal = [](const char* json) { return test::input_error([&] { spec_of(json); }); };
  EXPECT_THAT(refusal(R"({"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]})"),
              AllOf(HasSubstr("MixtralForCausalLM"), HasSubstr("Supported: llama, mistral")));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "quantization_config": {"quant_method": "gptq"}})"),
              AllOf(HasSubstr("gptq"), HasSubstr("NF4")));
  EXPECT_THAT(
      refusal(
          R"({"model_type": "llama", "quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": true}})"),
      HasSubstr("load_in_8bit"));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "rope_scaling": {"type": "dynamic"}})"),
              AllOf(HasSubstr("rope_scaling.type is \"dynamic\""), HasSubstr("yarn")));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "architectures": ["LlamaForSequenceClassification"]})"),
              HasSubstr("LlamaForSequenceClassification is not"));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "partial_rotary_factor": 0.5})"), HasSubstr("only Phi-3"));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "hidden_act": "relu"})"), HasSubstr("relu"));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "hidden_size": "big"})"),
              HasSubstr("config.json: hidden_size"));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "num_key_value_heads": 5})"), HasSubstr("divide"));
  EXPECT_THAT(refusal(R"({"model_type": "granitemoehybrid", "layer_types": ["attention", "mamba"]})"),
              HasSubstr("Mamba layers are not supported"));
  EXPECT_THAT(
      refusal(R"({"model_type": "granitemoehybrid", "num_hidden_layers": 1, "layer_types": ["attention"]})"),
      HasSubstr("num_local_experts is missing: mixtures of experts"));
}

TEST(Targets, APartOfAFusedProjectionAdaptsAllOfIt) {
  const ModelSpec phi = spec_of(R"({"model_type": "phi3", "num_hidden_layers": 1})");
  test::RecordingLog log;
  EXPECT_THAT(select_modules(phi, {"q_proj", "up_proj"}, log.log),
              ElementsAre("layers.0.mlp.gate_up_proj", "layers.0.self_attn.qkv_proj"));
  EXPECT_THAT(log.notes, ElementsAre(HasSubstr("q_proj adapts qkv_proj")));
  EXPECT_THAT(test::input_error([&] { select_modules(phi, {"lm_head"}, {}); }),
              AllOf(HasSubstr("lm_head"), HasSubstr("qkv_proj, o_proj")));
}

}  // namespace
}  // namespace burnish
