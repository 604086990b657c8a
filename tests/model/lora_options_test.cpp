#include "model/adapter/lora_options.h"

#include "model/adapter/size_patterns.h"
#include "model/families.h"
#include "support/support.h"

namespace burnish {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;

ModelSpec one_layer_of(const char* type, Json config = Json::object()) {
  config.update({{"model_type", type}, {"num_hidden_layers", 1}});
  return read_model_spec(JsonFields(config, ""), {});
}

ModelSpec gemma4_with_experts() {
  return one_layer_of("gemma4_text", {{"enable_moe_block", true},
                                      {"num_experts", 8},
                                      {"top_k_experts", 2},
                                      {"moe_intermediate_size", 8},
                                      {"hidden_size_per_layer_input", 0}});
}

TEST(LoraOptions, ByDefaultTheExpertsOfATokenShareTheRankAndRoutersStayFrozen) {
  const ModelSpec model = one_layer_of("qwen3_5_moe_text");
  for (const bool rank_stabilized : {false, true}) {
    for (const auto& [rank, of_expert] : {std::pair{32, 4}, {12, 1}, {2, 1}}) {
      const AdapterSpec spec = LoraOptions{rank, 24, 0, rank_stabilized}.spec(model, {});
      EXPECT_EQ(spec.size_of("layers.0.mlp.experts.down_proj").rank, of_expert);
      EXPECT_EQ(spec.size_of("layers.0.mlp.shared_expert.down_proj").rank, rank);
      EXPECT_FLOAT_EQ(spec.scale_of("layers.0.mlp.experts.gate_up_proj"),
                      spec.scale_of("layers.0.linear_attn.out_proj"));
      EXPECT_FALSE(spec.modules.contains("layers.0.mlp.gate") ||
                   spec.modules.contains("layers.0.mlp.shared_expert_gate"));
      EXPECT_FALSE(simplest_options(model, spec).follows_peft());
    }
  }
}

TEST(LoraOptions, EveryNameForAnMlpsProjectionReachesTheExperts) {
  for (const ModelSpec& model :
       {one_layer_of("qwen3_moe"), one_layer_of("qwen3_5_moe_text"), one_layer_of("gpt_oss"),
        gemma4_with_experts(), one_layer_of("lfm2_moe", {{"num_dense_layers", 0}})}) {
    const std::string stack = fmt::format("layers.0.{}", model.experts()->gate_up);
    const std::string router = fmt::format("layers.0.{}", model.experts()->router.projection);
    for (const char* target : {"gate_proj", "up_proj", "gate_up_proj", "mlp.up_proj", "layers.0.mlp.up_proj",
                               "experts.up_proj", R"(.*\.(gate|up)_proj)", "all-linear", ".*"}) {
      const std::set<std::string> modules = select_modules(model, {target}, {});
      EXPECT_TRUE(modules.contains(stack) && !modules.contains(router)) << model.family << ": " << target;
    }
    EXPECT_THAT(select_modules(model, {router}, {}), ElementsAre(router));
  }
  EXPECT_THAT(select_modules(one_layer_of("lfm2_moe", {{"num_dense_layers", 0}}), {"w2"}, {}),
              ElementsAre("layers.0.feed_forward.experts.down_proj"));
}

TEST(LoraOptions, ADenseMlpAloneIsAdaptedOnlyWhenAskedAndNotSilently) {
  const ModelSpec model = gemma4_with_experts();
  for (const LoraOptions& options : {LoraOptions{.targets = Names{"model.layers.0.mlp.up_proj"}},
                                     {.targets = Names{"up_proj"}, .parameters = Names{}}}) {
    test::RecordingLog log;
    const AdapterSpec spec = options.spec(model, log.log);
    EXPECT_THAT(spec.modules, ElementsAre("layers.0.mlp.up_proj"));
    EXPECT_THAT(log.notes, ElementsAre(HasSubstr("not its experts")));
    EXPECT_TRUE(simplest_options(model, spec).gives(model, spec));
  }
}

TEST(LoraOptions, WithPeftsKeysAStackHasPeftsRank) {
  const std::string stack = "layers.0.mlp.experts.gate_up_proj";
  const ModelSpec gpt_oss = one_layer_of("gpt_oss");
  const AdapterSpec named =
      LoraOptions{.targets = Names{"all-linear"}, .parameters = Names{"0.mlp.experts.gate_up_proj"}}.spec(
          gpt_oss, {});
  EXPECT_EQ(named.size_of(stack), (LoraSize{16, 16}));
  EXPECT_FALSE(named.modules.contains("layers.0.mlp.experts.down_proj"));
  EXPECT_TRUE(simplest_options(gpt_oss, named).gives(gpt_oss, named));

  const ModelSpec qwen = one_layer_of("qwen3_moe");
  const AdapterSpec renamed =
      LoraOptions{.targets = Names{"up_proj", "q_proj"}, .rank_pattern = {{"q_.*", 2}}}.spec(qwen, {});
  EXPECT_EQ(renamed.size_of(stack), (LoraSize{32, 32}));
  EXPECT_EQ(lora_config(qwen, renamed)["rank_pattern"],
            Json({{"self_attn.q_proj", 2}, {"mlp.experts.gate_up_proj", 32}}));
}

TEST(LoraOptions, WhatChangesNothingIsSaidAndAnEmptyPatternIsNone) {
  const ModelSpec model = one_layer_of("gpt_oss");
  test::RecordingLog log;
  LoraOptions{.targets = Names{"q_proj", "up_proj"},
              .parameters = Names{"experts.down_proj"},
              .rank_pattern = {{"q_proj", 2}, {"qproj", 4}}}
      .spec(model, log.log);
  EXPECT_THAT(log.notes, ElementsAre(HasSubstr("add nothing: up_proj"), HasSubstr("down_proj has rank 16")));
  EXPECT_THAT(log.warnings, ElementsAre(testing::EndsWith("ends in qproj")));
  EXPECT_TRUE((LoraOptions{.rank_pattern = Json::object()}.gives(model, LoraOptions{}.spec(model, {}))));
}

TEST(LoraOptions, BadParametersAndPatternsAreNamed) {
  const LoraOptions options{.parameters = Names{"experts.w1"}};
  EXPECT_THAT(test::input_error([&] { options.spec(one_layer_of("gpt_oss"), {}); }),
              HasSubstr("mlp.experts.down_proj"));
  EXPECT_THAT(test::input_error([&] { options.spec(one_layer_of("llama"), {}); }), HasSubstr("has none"));
  for (const char* json : {"[1]", R"({"q(": 1})", R"({"q": 0})", R"({"q": 1.5})", R"({"q": "1"})"})
    EXPECT_TRUE(SizePatterns::fault_in(Json::parse(json), true)) << json;
  EXPECT_FALSE(SizePatterns::fault_in(Json::parse(R"({"q": 1.5})"), false));
}

}  // namespace
}  // namespace burnish
