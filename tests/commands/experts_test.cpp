// What only mixtures of experts have. The tests of every family hold them to Transformers and PEFT too.

#include <numeric>

#include "base/strings.h"
#include "commands/export.h"
#include "commands/tiny_model.h"
#include "export/gguf_weights.h"
#include "formats/nf4_files.h"
#include "report/pages.h"
#include "support/gguf_reader.h"

namespace burnish::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Experts : public TinyModel {
 protected:
  std::vector<StepMetrics> train(int64_t pass_tokens, double balance_weight) {
    std::vector<StepMetrics> steps;
    LoadedModel model(loaded.options(), {});
    run_sft(model,
            {.data = data,
             .eval_fraction = 0,
             .shuffle = false,
             .optimizer = {.epsilon = 1e-4, .weight_decay = 0.1},
             .schedule = Schedule::Shape::kConstant,
             .learning_rate = 1e-2,
             .rows_per_step = 4,
             .micro_batch = 2,
             .balance_weight = balance_weight,
             .recompute = pass_tokens == 1,
             .pass_tokens = pass_tokens,
             .place = {scratch.path() / std::to_string(pass_tokens)}},
            {.on_step = [&](const StepReport& report) { steps.push_back(report.metrics); }});
    return steps;
  }

  std::vector<float> log_probs_of(const ModelOptions& options) const {
    LoadedModel model(options, {});
    model.load();
    Device memory(model.backend(), 16 << 20);
    return score_batch(memory, model.model(), first_step(), {.head_chunk = 16}).log_probs;
  }

  // A copy of the model in which `edit` has replaced each tensor by any number of others.
  fs::path rewritten(const std::function<std::vector<StreamedTensor>(const StoredTensor&)>& edit) {
    const fs::path copy = scratch.path() / fmt::format("copy{}", copies_++);
    fs::create_directory(copy);
    fs::copy(folder / "config.json", copy);
    const fs::path path = folder / "model.safetensors";
    const Safetensors file({&path, 1});
    std::vector<StreamedTensor> tensors;
    for (const auto& entry : file.tensors())
      std::ranges::move(edit(entry.second), std::back_inserter(tensors));
    stream_safetensors(copy / "model.safetensors", tensors);
    return copy;
  }

  static std::vector<StreamedTensor> unchanged(const StoredTensor& tensor) {
    const DType type = tensor.dtype == "U8" ? DType::kU8 : tensor.float_type();
    return {{tensor.name, type, tensor.shape, [&](const ByteSink& sink) { sink(tensor.read()); }}};
  }

  static std::vector<StreamedTensor> in_nf4(const StoredTensor& tensor) {
    return nf4_tensors(tensor.name, tensor.shape, {}, DType::kF32, [&] {
      return quantize_nf4(tensor.shape[0], tensor.shape[1],
                          [&](int64_t first, std::span<float> values) { tensor.read_floats(first, values); });
    });
  }

  const TemporaryFolder scratch;

 private:
  int copies_ = 0;
};

class Balanced : public Experts {};

// With passes of one row, a micro-batch's routes are counted before its first gradient.
TEST_P(Balanced, StepsMatchTransformersHoweverTheyAreCut) {
  for (const int64_t pass_tokens : {1000, 1}) {
    const std::vector<StepMetrics> steps = train(pass_tokens, 0.9);
    const Json& theirs = expected["balanced_steps"];
    ASSERT_EQ(steps.size(), theirs.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      EXPECT_NEAR(steps[i].loss / theirs[i]["loss"].get<double>(), 1, 1e-5);
      EXPECT_NEAR(steps[i].gradient_norm / theirs[i]["grad_norm"].get<double>(), 1, 1e-4);
    }
    EXPECT_NEAR(steps[0].loss - 0.9 * number_in(steps[0].others, "aux_loss"),
                expected["steps"][0]["loss"].get<double>(), 1e-4);
  }
}

TEST_P(Balanced, ASharedPromptCountsOnceForEachOfItsAnswers) {
  const std::span<const TokenId> ids = rows.ids(0);
  Batch shared;
  Batch repeated;
  shared.add_segment(ids.first(20), {});
  for (const int64_t length : {11, 3}) {
    shared.add_target(shared.add_segment(ids.subspan(20, length), {.position = 20}, 0), 5, 0.1F);
    repeated.add_target(repeated.add_segment(ids.first(20 + length), {}) + 20, 5, 0.1F);
  }
  const auto gradient = [&](const Batch& batch, const PassPlan& plan) {
    const auto scope = device.scope();
    SupervisedObjective objective(rows, {});
    Trainer trainer(device, loaded.model(), objective, {.plan = plan, .balance_weight = 5});
    trainer.accumulate(batch);
    return device.download(trainer.optimizer().gradient().values);
  };
  EXPECT_LT(relative_error(gradient(shared, {100, 16, true, 7}), gradient(repeated, {100, 16})), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Kinds, Balanced, testing::Values("qwen3_moe", "gpt_oss"),
                         [](const auto& test) { return test.param; });

class Skewed : public Experts {};

TEST_P(Skewed, TheLogAndTheReportShowEachLayersLoad) {
  const Json metrics = train(1000, 0).front().others;
  EXPECT_FALSE(metrics.contains("aux_loss"));
  EXPECT_EQ(metrics["expert_load"], Json({3.0, 3.0}));  // every token, and 2 of 6 would be even
  EXPECT_GE(metrics["idle_experts"][0], 1);
  const RunRecord run = read_run_record(scratch.path() / "1000");
  EXPECT_EQ(run.loads.at(1).sum, 3 * 3);
  EXPECT_THAT(one_run_page(run, {}).markup(),
              AllOf(HasSubstr("Load of the experts"), HasSubstr("<tr><th>1</th><td>3")));
}

INSTANTIATE_TEST_SUITE_P(Kinds, Skewed, testing::Values("qwen3_vl_moe"),
                         [](const auto& test) { return test.param; });

class InEachLayout : public Experts {};

TEST_P(InEachLayout, AnExportOfNf4IsWhatTrainingComputedWith) {
  ModelOptions options = loaded.options();
  options.quantize = true;
  const std::vector<float> in_four_bits = log_probs_of(options);
  const fs::path merged =
      run_export(options, {.quantization = "f32", .output = scratch.path() / "merged"}, {}).output;
  EXPECT_LT(relative_error(log_probs_of({.source = {.name = merged}}), in_four_bits), 1e-5);
  EXPECT_GT(relative_error(log_probs_of(loaded.options()), in_four_bits), 1e-3);
}

INSTANTIATE_TEST_SUITE_P(Kinds, InEachLayout,
                         testing::Values("lfm2_moe", "gemma4_moe", "gpt_oss", "gpt_oss_mxfp4"),
                         [](const auto& test) { return test.param; });

class StoredApart : public Experts {};

TEST_P(StoredApart, ExpertsThatBitsandbytesQuantizedAreReadAsTheyAre) {
  const fs::path copy = rewritten([](const StoredTensor& tensor) {
    return tensor.name.ends_with("_proj.weight") ? in_nf4(tensor) : unchanged(tensor);
  });
  EXPECT_EQ(log_probs_of({.source = {.name = copy}}),
            log_probs_of({.source = {.name = folder}, .quantize = true}));
}

TEST_P(StoredApart, AnExpertThatIsMissingOrUnlikeTheOthersIsNamed) {
  constexpr std::string_view kName = "model.layers.1.mlp.experts.4.up_proj.weight";
  const auto refusal = [&](const auto& edit) {
    const fs::path copy = rewritten(
        [&](const StoredTensor& tensor) { return tensor.name == kName ? edit(tensor) : unchanged(tensor); });
    return input_error([&] { log_probs_of({.source = {.name = copy}}); });
  };
  EXPECT_THAT(refusal([](const StoredTensor&) { return std::vector<StreamedTensor>(); }),
              AllOf(HasSubstr(kName), HasSubstr("missing")));
  EXPECT_THAT(refusal(in_nf4), AllOf(HasSubstr(kName), HasSubstr("must be alike")));
  EXPECT_THAT(refusal([](const StoredTensor& tensor) {
                std::vector<StreamedTensor> turned = unchanged(tensor);
                std::ranges::reverse(turned.front().shape);
                return turned;
              }),
              AllOf(HasSubstr(kName), HasSubstr("[20, 32]")));
}

TEST_P(StoredApart, DropoutAndTheAdaptersOfSeparateExpertsAreRefusedWithARemedy) {
  EXPECT_THAT(input_error([&] { loaded.prepare_adapter({.dropout = 0.1}, 0); }), HasSubstr("Set it to 0"));
  scratch.write("old/adapter_config.json", R"({"r": 1, "target_modules": ["up_proj"]})");
  const std::array<float, 32> zeros{};
  stream_safetensors(
      scratch.path() / "old" / kPeftWeights,
      std::array{StreamedTensor{"base_model.model.model.layers.0.mlp.experts.0.up_proj.lora_A.weight",
                                DType::kF32,
                                {1, 32},
                                [&](const ByteSink& sink) { sink(std::as_bytes(std::span(zeros))); }}});
  EXPECT_THAT(input_error([&] { loaded.adopt_adapter(scratch.path() / "old"); }), HasSubstr("save it again"));
}

INSTANTIATE_TEST_SUITE_P(Kinds, StoredApart, testing::Values("qwen3_moe"),
                         [](const auto& test) { return test.param; });

class InMxfp4 : public Experts {};

TEST_P(InMxfp4, GgufKeepsExpertsThatAreNotAdaptedToTheBit) {
  const fs::path path = folder / "model.safetensors";
  const Checkpoint checkpoint({&path, 1}, "base", loaded.spec());
  const MergedModel model{loaded.spec(), &checkpoint};
  const Encoder encoder{model};
  GgufFile file;
  add_gguf_weights(encoder, *std::ranges::find(kGgufMixes, "q8_0", &GgufMix::name), file, {});
  const GgufReader gguf(file);
  EXPECT_EQ(gguf.tensors.at("blk.0.ffn_down_exps.weight").type, GgmlType::kMxfp4);
  const Parameter& stack =
      *std::ranges::find(model.weights, "layers.0.mlp.experts.down_proj", &Parameter::module);
  std::vector<float> stored(stack.size());
  const int64_t each = stack.size() / stack.experts();
  for (int64_t expert = 0; expert < stack.experts(); ++expert)
    checkpoint.experts(stack).read_floats(expert, 0, std::span(stored).subspan(expert * each, each));
  EXPECT_EQ(gguf.values("blk.0.ffn_down_exps.weight"), stored);
}

// Its values lie on bf16's grid, and the nearest value to each would be its own.
TEST_P(InMxfp4, ASmallAdapterSurvivesMergingIntoBf16) {
  LoadedModel model({.source = {.name = folder}}, {});
  model.prepare_adapter({.targets = {{"down_proj"}}}, 0);
  model.load();
  const Tensor& parameters = model.model().adapter->parameters();
  device.upload(std::vector<float>(parameters.size(), 2e-3F), parameters);
  fs::create_directory(scratch.path() / "adapter");
  model.write_adapter(scratch.path() / "adapter");
  const auto sum_of = [&](const std::string& name, const ModelSource& source, const char* type) {
    const fs::path path =
        run_export({source}, {.quantization = type, .output = scratch.path() / name}, {}).output /
        "model.safetensors";
    const std::vector<float> values =
        Safetensors({&path, 1}).find("model.layers.0.mlp.experts.down_proj")->read_floats();
    return std::accumulate(values.begin(), values.end(), 0.0);
  };
  const ModelSource adapted{.name = folder, .adapter = scratch.path() / "adapter"};
  const double base = sum_of("base", {folder}, "f32");
  EXPECT_NEAR((sum_of("narrow", adapted, "bf16") - base) / (sum_of("wide", adapted, "f32") - base), 1, 0.2);
}

TEST_P(InMxfp4, UnslothsLayoutIsRefusedByName) {
  const fs::path copy = rewritten([](const StoredTensor& tensor) {
    std::vector<StreamedTensor> renamed = unchanged(tensor);
    renamed.front().name = replace_all(tensor.name, "gate_up_proj_blocks", "gate_up_projs.0.weight");
    return renamed;
  });
  EXPECT_THAT(input_error([&] { log_probs_of({.source = {.name = copy}}); }),
              HasSubstr("openai/gpt-oss-20b"));
}

TEST_P(InMxfp4, ScalesThatAreMissingAreNamed) {
  const fs::path copy = rewritten([](const StoredTensor& tensor) {
    return tensor.name.ends_with("1.mlp.experts.down_proj_scales") ? std::vector<StreamedTensor>()
                                                                   : unchanged(tensor);
  });
  EXPECT_THAT(input_error([&] { log_probs_of({.source = {.name = copy}}); }),
              HasSubstr("down_proj_scales is missing"));
}

INSTANTIATE_TEST_SUITE_P(Kinds, InMxfp4, testing::Values("gpt_oss_mxfp4"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace burnish::test
