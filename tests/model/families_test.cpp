#include "model/families.h"

#include <cmath>

#include "model/adapter/lora_options.h"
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

TEST(Families, NewerPublishedConfigsGiveTheCountsOfTheirTextModels) {
  SAMPLE_OR_SKIP(configs, "next/configs");
  const std::pair<const char*, int64_t> counts[] = {{"devstral-small-2-24b-fp8", 23572403200},
                                                    {"gemma-4-e2b-it", 4628569344},
                                                    {"gemma-4-31b-it-nvfp4", 30697345280},
                                                    {"gemma-7b", 8537680896},
                                                    {"gemma-4-26b-a4b", 25233141760},
                                                    {"gpt-oss-20b", 20914757184},
                                                    {"qwen3-30b-a3b", 30532122624},
                                                    {"qwen3.5-35b-a3b", 34660610688},
                                                    {"granite-3.3-8b-instruct", 8170864640},
                                                    {"granite-4-8b-dense-hybrid", 8380551168},
                                                    {"ministral-3-3b-as-encoder", 3429006336},
                                                    {"mistral-small-3.1-24b", 23572403200},
                                                    {"olmo-3.1-32b-instruct", 32233522176},
                                                    {"phi-4-mini-instruct", 3836021760},
                                                    {"qwen3.5-27b", 26895998464},
                                                    {"qwen3.5-9b", 8953803264},
                                                    {"qwen3.6-27b-nvfp4", 26895998464},
                                                    {"smollm3-3b-base", 3075098624},
                                                    {"unsloth-lfm2.5-1.2b-merged", 1170340608}};
  for (const auto& [name, count] : counts) {
    Json config = read_json_object(configs / name / "config.json");
    if (std::string_view(name).ends_with("nvfp4")) {
      EXPECT_THAT(test::input_error([&] { spec_of(config.dump()); }), HasSubstr("NVFP4")) << name;
      config.erase("quantization_config");
    }
    EXPECT_EQ(spec_of(config.dump()).parameters(), count) << name;
  }
}

TEST(Families, Gemma4ReadsBothSpellingsOfItsFullLayers) {
  for (const char* keys : {R"("global_head_dim": 16, "num_global_key_value_heads": 1)",
                           R"("per_layer_config": {"01": {"head_dim": 16, "num_key_value_heads": 1}})"}) {
    const ModelSpec spec = spec_of(fmt::format(
        R"({{"model_type": "gemma4_text", "num_hidden_layers": 2, "head_dim": 8, "attention_k_eq_v": true, {}}})",
        keys));
    EXPECT_EQ(spec.attention(0).key_width(), 4 * 8);
    EXPECT_EQ(spec.attention(1).key_width(), 16);
    EXPECT_THAT(spec.ropes[0].frequencies, ElementsAre(1, DoubleEq(std::pow(1e6, -0.125)), 0, 0, 0, 0, 0, 0));
  }
}

TEST(Families, KeysOfNewerFamiliesThatWouldChangeTheMathsAreRefused) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("gemma4_text", "enable_moe_block": true)", "num_experts"},
      {R"("qwen3_moe", "num_experts": 4)", "only 4 experts"},
      {R"("qwen3_moe", "num_local_experts": 5000)", "num_local_experts"},
      {R"("llama", "quantization_config": {"quant_method": "mxfp4"})", "quant_method"},
      {R"("gemma3_text", "use_bidirectional_attention": "vision")", "use_bidirectional_attention"},
      {R"("gemma4_text", "use_bidirectional_attention": "all")", "use_bidirectional_attention"},
      {R"("gemma4_text", "num_hidden_layers": 6, "num_kv_shared_layers": 2)", "no earlier layer"},
      {R"("gemma4_text", "per_layer_config": {"2": {"sliding_window": 4}})",
       "per_layer_config.2.sliding_window"},
      {R"("gemma4_text", "vocab_size_per_layer_input": 9)", "vocab_size_per_layer_input"},
      {R"("gemma4_text", "global_head_dim": 1024)", "global_head_dim"},
      {R"("gemma4_text", "partial_rotary_factor": 0.25)", "partial_rotary_factor"},
      {R"("gemma4_text", "rope_parameters": {"rope_theta": 9})", "rope_parameters"},
      {R"("gemma4", "text_config": {"quantization_config": {"quant_algo": "NVFP4"}})", "NVFP4"},
      {R"("gemma3_text", "rope_scaling": {"rope_type": "proportional"})", "proportional"},
      {R"("qwen3_5", "text_config": {"output_gate_type": "sigmoid"})", "text_config.output_gate_type"},
      {R"("qwen3_5_text", "attn_output_gate": false)", "attn_output_gate"},
      {R"("qwen3_5_text", "linear_num_key_heads": 5)", "divide"},
      {R"("qwen3_5_text", "linear_key_head_dim": 256)", "linear_key_head_dim"},
      {R"("lfm2", "num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "full_attention, conv"},
      {R"("lfm2", "conv_L_cache": 99)", "conv_L_cache"},
      {R"("lfm2", "block_use_swiglu": false)", "block_use_swiglu"},
      {R"("smollm3", "no_rope_layers": [1, 0])", "no_rope_layers"},
      {R"("mistral3", "text_config": {"model_type": "mistral4"})", "mistral4"},
      {R"("phi3", "lm_head_bias": true)", "lm_head_bias"}};
  for (const auto& [keys, named] : cases) {
    const std::string json = fmt::format(R"({{"model_type": {}}})", keys);
    EXPECT_THAT(test::input_error([&] { spec_of(json); }), HasSubstr(named));
  }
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
              AllOf(HasSubstr("MixtralForCausalLM"), HasSubstr("Supported: llama, ")));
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
      HasSubstr("num_local_experts is missing: Granite's mixtures of experts"));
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

TEST(Families, AWrapperWithNoHeadIsTiedOnlyWhereTransformersWouldTieIt) {
  EXPECT_TRUE(spec_of(R"({"model_type": "mistral3", "text_config": {}})").ties_if_headless);
  for (const char* json :
       {R"({"model_type": "gemma4", "tie_word_embeddings": false})", R"({"model_type": "qwen3_5"})"})
    EXPECT_FALSE(spec_of(json).ties_if_headless || spec_of(json).tied_head) << json;
}

TEST(Targets, APatternMatchesWholePathsAndAnAdapterKeepsItsNames) {
  const ModelSpec qwen = spec_of(R"({"model_type": "qwen3_5", "text_config": {"num_hidden_layers": 4}})");
  const std::set<std::string> modules = select_modules(qwen, {R"(.*language_model.*\.3\..*[qv]_proj\Z)"}, {});
  EXPECT_THAT(target_names(qwen, {.modules = modules}).modules,
              ElementsAre("model.language_model.layers.3.self_attn.q_proj",
                          "model.language_model.layers.3.self_attn.v_proj"));
  EXPECT_THAT(target_names(qwen, {.modules = modules, .is_of_text_model = true}).modules,
              ElementsAre("q_proj", "v_proj"));
  EXPECT_THAT(test::input_error([&] { select_modules(qwen, {"q_pro(j"}, {}); }), HasSubstr("q_pro(j"));
}

TEST(Targets, TheDefaultCoversAFamilysOwnProjectionsAndLlamasNamesSayWhatTheyMiss) {
  const ModelSpec lfm2 = spec_of(R"({"model_type": "lfm2", "num_hidden_layers": 2, "full_attn_idxs": [1]})");
  EXPECT_THAT(target_names(lfm2, {.modules = modules_of_layers(lfm2)}).modules,
              ElementsAre("in_proj", "k_proj", "out_proj", "q_proj", "v_proj", "w1", "w2", "w3"));
  test::RecordingLog log;
  const std::set<std::string> outputs = select_modules(lfm2, {"o_proj"}, log.log);
  EXPECT_THAT(log.notes, ElementsAre(HasSubstr("o_proj adapts out_proj"), HasSubstr("conv layers")));
  // The short name would also give PEFT the convolution's.
  EXPECT_THAT(target_names(lfm2, {.modules = outputs}).modules,
              ElementsAre("model.layers.1.self_attn.out_proj"));
}

}  // namespace
}  // namespace burnish
