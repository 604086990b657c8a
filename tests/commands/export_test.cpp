// Each family's exports, read back and held to what Transformers and PEFT computed for base + adapter.

#include "commands/export.h"

#include "commands/tiny_model.h"
#include "export/gguf_weights.h"
#include "formats/nf4_files.h"
#include "model/decoder.h"
#include "model/families.h"
#include "model/head.h"
#include "support/gguf_reader.h"

namespace burnish::test {
namespace {

class TinyExport : public TinyModel {
 protected:
  fs::path exported(const std::string& name, ExportOptions options) const {
    options.output = scratch.path() / name;
    return run_export(loaded.options(), options, {}).output;
  }

  // Of a model's folder, with no adapter.
  double error_of_logits(const fs::path& model_folder) const {
    LoadedModel model({.source = {.name = model_folder}}, {});
    model.load();
    Device memory(model.backend(), 16 << 20);
    Batch batch;
    const auto length = static_cast<int32_t>(rows.ids(0).size());
    batch.add_segment(rows.ids(0), {.sequence_length = length});
    for (int32_t row = length - 4; row < length; ++row) batch.add_target(row);
    const Pass pass{memory, model.model(), upload_batch(memory, batch)};
    std::vector<float> logits = test::logits_of(pass);
    const float cap = model.spec().logit_softcap;
    for (float& logit : logits) logit = cap > 0 ? cap * std::tanh(logit / cap) : logit;
    const fs::path path = folder / "expected.safetensors";
    return relative_error(logits, Safetensors({&path, 1}).find("logits")->read_floats());
  }

  const TemporaryFolder scratch;
};

TEST_P(TinyExport, MergedModelsGiveTheLogitsOfBaseAndAdapter) {
  EXPECT_GT(error_of_logits(folder), 0.05);
  const fs::path sharded = exported("sharded", {.quantization = "f32", .shard_bytes = 10000});
  EXPECT_TRUE(fs::exists(sharded / "model.safetensors.index.json"));
  EXPECT_LT(error_of_logits(sharded), 2e-5);
}

TEST_P(TinyExport, SixteenBitsAreNeighboursOfTheExactSums) {
  const fs::path wide_path = exported("wide", {.quantization = "f32"}) / "model.safetensors";
  const fs::path narrow_path = exported("narrow", {}) / "model.safetensors";
  const Safetensors wide({&wide_path, 1});
  const Safetensors narrow({&narrow_path, 1});
  const bool half = loaded.spec().storage.type == DType::kF16;
  for (const auto& [name, tensor] : wide.tensors()) {
    EXPECT_EQ(narrow.find(name)->dtype, half ? "F16" : "BF16") << name;
    const std::vector<float> exact = tensor.read_floats();
    const std::vector<float> stored = narrow.find(name)->read_floats();
    for (size_t i = 0; i < exact.size(); ++i) {
      const uint16_t bits = half ? to_f16(stored[i]) : to_bf16(stored[i]);
      const auto next = static_cast<uint16_t>(std::abs(exact[i]) > std::abs(stored[i]) ? bits + 1 : bits - 1);
      if (stored[i] == exact[i]) continue;
      ASSERT_LT(std::abs(exact[i] - stored[i]),
                std::abs((half ? from_f16(next) : from_bf16(next)) - stored[i]))
          << name;
    }
  }
}

TEST_P(TinyExport, Nf4HoldsTheMergedWeightsToWithinAStep) {
  const fs::path wide_path = exported("wide", {.quantization = "f32"}) / "model.safetensors";
  const fs::path narrow_path = exported("narrow", {.format = ExportFormat::kNf4}) / "model.safetensors";
  const Safetensors wide({&wide_path, 1});
  const Safetensors narrow({&narrow_path, 1});
  int quantized = 0;
  for (const auto& [name, tensor] : wide.tensors()) {
    if (!is_quantized(narrow, name)) {
      const std::vector<float> kept = narrow.find(name)->read_floats();
      EXPECT_TRUE(kept == tensor.read_floats() || relative_error(kept, tensor.read_floats()) < 4e-3) << name;
      continue;
    }
    const Nf4Matrix matrix = read_nf4(narrow, name, tensor.shape[0], tensor.shape[1]);
    std::vector<float> values(matrix.rows * matrix.columns);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = matrix.value(i);
    EXPECT_LT(relative_error(values, tensor.read_floats()), loaded.spec().storage.nf4 ? 0.15 : 0.11) << name;
    ++quantized;
  }
  EXPECT_GE(quantized, 8);
  EXPECT_LT(error_of_logits(narrow_path.parent_path()), 1);
}

TEST_P(TinyExport, GgufHoldsTheMergedWeightsInLlamaCppsArrangement) {
  // The fixtures' vocabularies are too small for a tokenizer with every byte, so this stops at the weights.
  const fs::path merged_path = exported("merged", {.quantization = "f32"}) / "model.safetensors";
  const ModelSpec& spec = loaded.spec();
  const Checkpoint checkpoint({&merged_path, 1}, "merged", spec);
  const MergedModel model{spec, &checkpoint};
  const Encoder encoder{model};
  if (!spec.gguf.misfit.empty()) {
    EXPECT_THAT(input_error([&] { check_architecture(spec, true); }), testing::HasSubstr(spec.gguf.misfit));
    return;
  }
  check_architecture(spec, model.has_own_head());
  GgufFile file;
  add_gguf_weights(encoder, *std::ranges::find(kGgufMixes, "f32", &GgufMix::name), file, {});
  const GgufReader gguf(file);
  const auto in_layer = [&](std::string_view name) {
    const auto found = std::ranges::find(model.weights, fmt::format("layers.1.{}", name), &Parameter::module);
    return checkpoint.tensor(*found).read_floats();
  };
  const auto joined = [&](const BranchSpec& branch) {
    std::vector<float> values;
    for (const std::string_view name : branch.input_projections)
      std::ranges::copy(in_layer(name), std::back_inserter(values));
    return values;
  };

  if (spec.experts() != nullptr) {
    // The second output of the last expert's up projection.
    const Parameter& stack = *std::ranges::find(
        model.weights, fmt::format("layers.1.{}", spec.experts()->gate_up), &Parameter::module);
    const int64_t width = spec.experts()->width;
    const int64_t last = stack.experts() - 1;
    const bool alternates = stack.sections.size() == 1;
    std::vector<float> piece(4 * spec.hidden);
    checkpoint.experts(stack).read_floats(last, alternates ? 0 : 1, piece);
    EXPECT_EQ(gguf.values("blk.1.ffn_up_exps.weight")[(last * width + 1) * spec.hidden + 5],
              piece[(alternates ? 3 : 1) * spec.hidden + 5]);
    EXPECT_EQ(gguf.values("blk.1.ffn_gate_inp.weight"), in_layer(spec.experts()->router.projection));
    return;
  }
  const BranchSpec& mlp = spec.mlp(1)->branch;
  EXPECT_EQ(gguf.values("blk.1.ffn_down.weight"), in_layer(mlp.output_projection));
  EXPECT_EQ(gguf.tensors.contains("output.weight"), !spec.tied_head);
  if (!mlp.input_norm.empty()) {
    EXPECT_EQ(gguf.values(spec.gguf.name == "qwen35" ? "blk.1.post_attention_norm.weight"
                                                     : "blk.1.ffn_norm.weight")[3],
              in_layer(mlp.input_norm)[3] + spec.norm_offset);
  }
  if (spec.gguf.name == "qwen35") {  // of its four value heads, the middle two change places
    const auto stored = [&](const std::string& name) {
      return checkpoint.files().find("model.layers.0.linear_attn." + name)->read_floats();
    };
    const int64_t size = spec.mixers<DeltaNetSpec>().front().value_size;
    EXPECT_FLOAT_EQ(gguf.values("blk.0.ssm_a")[1], -std::exp(stored("A_log")[2]));
    EXPECT_EQ(gguf.values("blk.0.ssm_dt.bias")[2], stored("dt_bias")[1]);
    EXPECT_EQ(gguf.values("blk.0.ssm_out.weight")[size + 3], stored("out_proj.weight")[2 * size + 3]);
    EXPECT_EQ(gguf.values("blk.0.ssm_conv1d.weight")[5 * size * 4], stored("conv1d.weight")[6 * size * 4]);
  }
  if (spec.gguf.name == "phi3") {
    EXPECT_EQ(gguf.values("blk.1.attn_qkv.weight"), joined(spec.attention(1).branch));
    EXPECT_EQ(gguf.values("blk.1.ffn_up.weight"), joined(mlp));
    return;
  }
  std::vector<float> gate_up = gguf.values("blk.1.ffn_gate.weight");
  std::ranges::copy(gguf.values("blk.1.ffn_up.weight"), std::back_inserter(gate_up));
  EXPECT_EQ(gate_up, joined(mlp));
  // The second row of the last head: RoPE pairs it with the first.
  const int64_t head_size = spec.attention(1).head_size;
  const int64_t head = spec.attention(1).key_width() - head_size;
  const int64_t source = head + (spec.gguf.interleaved_rope ? head_size / 2 : 1);
  EXPECT_EQ(gguf.values("blk.1.attn_k.weight")[(head + 1) * spec.hidden + 5],
            in_layer("self_attn.k_proj")[source * spec.hidden + 5]);
}

INSTANTIATE_TEST_SUITE_P(Families, TinyExport, tiny_model_names(),
                         [](const auto& test) { return test.param; });

// A model of one layer whose MLP spans many of the encoder's pieces, with rows that straddle them.
class WideExport : public testing::Test {
 protected:
  void write_model(int64_t mlp_width) const {
    folder.write("model/config.json", dump_json({{"model_type", "llama"},
                                                 {"vocab_size", 64},
                                                 {"hidden_size", 96},
                                                 {"intermediate_size", mlp_width},
                                                 {"num_hidden_layers", 1},
                                                 {"num_attention_heads", 2}}));
    folder.write("adapter/adapter_config.json", R"({"r": 2, "lora_alpha": 4})");
    std::vector<StreamedTensor> tensors;
    for (const Parameter& weight :
         list_parameters(read_model_spec(JsonFields(path("model/config.json")), {})))
      tensors.push_back(random_tensor(weight.name, weight.shape));
    stream_safetensors(path("model/model.safetensors"), tensors);
    stream_safetensors(path("adapter/adapter_model.safetensors"),
                       std::array{random_tensor("layers.0.mlp.up_proj.lora_A.weight", {2, 96}),
                                  random_tensor("layers.0.mlp.up_proj.lora_B.weight", {mlp_width, 2})});
  }

  static float value_at(int64_t index) { return Random(0, Random::Stream::kData).uniform(index) - 0.5F; }

  static StreamedTensor random_tensor(const std::string& name, const Shape& shape) {
    return {name, DType::kF32, shape, [shape](const ByteSink& sink) {
              std::vector<float> row(shape.back());
              for (int64_t first = 0; first < (shape.size() == 2 ? shape[0] : 1) * shape.back();
                   first += shape.back()) {
                for (int64_t i = 0; i < shape.back(); ++i) row[i] = value_at(first + i);
                sink(std::as_bytes(std::span(row)));
              }
            }};
  }

  fs::path path(const std::string& relative) const { return folder.path() / relative; }

  ExportResult run(int threads, const ExportOptions& options, const JobCallbacks& callbacks = {}) const {
    return run_export(
        {.source = {.name = path("model"), .adapter = path("adapter")}, .backend = {.threads = threads}},
        options, callbacks);
  }

  const TemporaryFolder folder;
};

TEST_F(WideExport, PiecesJoinUpWhateverTheThreads) {
  write_model(9000);
  const fs::path one = run(1, {.quantization = "f32", .output = path("one")}).output / "model.safetensors";
  const fs::path three =
      run(3, {.quantization = "f32", .output = path("three")}).output / "model.safetensors";
  EXPECT_TRUE(read_file(one) == read_file(three));
  std::vector<float> expected(9000 * 96);
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    expected[i] = value_at(i);
    for (int64_t k = 0; k < 2; ++k) expected[i] += 2 * value_at(i / 96 * 2 + k) * value_at(k * 96 + i % 96);
  }
  EXPECT_LT(relative_error(Safetensors({&one, 1}).find("model.layers.0.mlp.up_proj.weight")->read_floats(),
                           expected),
            1e-6);
}

TEST_F(WideExport, ProgressReachesTheEndAndCancellingLeavesNothing) {
  write_model(9000);
  double share = 0;
  JobCallbacks callbacks{.on_phase = [&](std::string_view, double done) { share = done; }};
  run(2, {.output = path("whole")}, callbacks);
  EXPECT_EQ(share, 1);
  share = 0;
  callbacks.cancelled = [&] { return share > 0.5; };
  EXPECT_THROW(run(2, {.output = path("new/cancelled")}, callbacks), Cancelled);
  EXPECT_TRUE(fs::is_empty(path("new")));
}

}  // namespace
}  // namespace burnish::test
