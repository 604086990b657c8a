// `burnish export` as a user meets it, on a tiny model.

#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <sstream>

#include "cli/program.h"
#include "support/gguf_reader.h"

namespace burnish {
namespace {

// Works in a folder of its own, which holds model/ with an adapter in model/start/.
class ExportCommand : public testing::Test {
 protected:
  void SetUp() override {
    fs::current_path(folder.path());
    fs::copy(test::fixture("models/llama"), "model", fs::copy_options::recursive);
    fs::copy(test::fixture("tokenizers/smollm2"), "model");
  }
  void TearDown() override { fs::current_path(start_); }

  int run(const std::vector<std::string>& words) {
    std::ostringstream out_stream;
    std::ostringstream err_stream;
    const int status = run_program(words, {out_stream}, {err_stream}, [] { return 0; });
    out = out_stream.str();
    err = err_stream.str();
    return status;
  }

  int export_start(std::vector<std::string> more) {
    more.insert(more.begin(), {"export", "model=model", "adapter=model/start"});
    return run(more);
  }

  void train(const std::string& more) {
    folder.write("rows.jsonl", R"({"prompt": "Say yes", "completion": "no"})");
    ASSERT_EQ(run({"sft", "model=model", "data=rows.jsonl", "scheduler=constant", "threads=1", more}), 0)
        << err;
  }

  static void edit_tensors(const fs::path& path, const std::string& part,
                           const std::function<float(float)>& edit) {
    const Safetensors file({&path, 1});
    std::vector<StreamedTensor> tensors;
    for (const auto& entry : file.tensors()) {
      tensors.push_back({entry.first, DType::kF32, entry.second.shape, [&](const ByteSink& sink) {
                           std::vector<float> values = entry.second.read_floats();
                           if (entry.first.find(part) != std::string::npos)
                             std::ranges::transform(values, values.begin(), edit);
                           sink(std::as_bytes(std::span(values)));
                         }});
    }
    stream_safetensors(path, tensors);
  }

  static void edit_json(const fs::path& path, const Json& patch) {
    Json value = read_json_object(path);
    value.merge_patch(patch);
    write_file(path, dump_json(value));
  }

  static std::vector<std::string> names_in(const fs::path& path) {
    std::vector<std::string> names;
    for (const fs::path& entry : fs::directory_iterator(path)) names.push_back(entry.filename());
    std::ranges::sort(names);
    return names;
  }

  void expect_said(const std::string& text) const { EXPECT_THAT(err, testing::HasSubstr(text)); }

  test::TemporaryFolder folder;
  std::string out;
  std::string err;

 private:
  fs::path start_ = fs::current_path();
};

TEST_F(ExportCommand, TheNewestRunIsExportedWithItsTemplateAndStopTokens) {
  const std::string source = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}";
  edit_json("model/tokenizer_config.json", {{"chat_template", "{{ 'the old one' }}"}});
  train("model.chat_template=" + folder.write("mine.jinja", source).string());
  ASSERT_EQ(run({"export", "output=tuned"}), 0) << err;
  expect_said("Merging into the original weights of");
  EXPECT_THAT(names_in("tuned"),
              testing::ElementsAre("README.md", "burnish.json", "chat_template.jinja", "config.json",
                                   "generation_config.json", "model.safetensors", "tokenizer.json",
                                   "tokenizer_config.json"));
  EXPECT_EQ(read_file("tuned/chat_template.jinja"), source);
  EXPECT_EQ(read_json_object("tuned/tokenizer_config.json")["chat_template"], source);
  EXPECT_EQ(read_json_object("tuned/generation_config.json")["eos_token_id"], Json({2, 0}));
  EXPECT_EQ(run({"generate", "model=tuned", "prompt=Hi", "generation.max_generation_steps=2"}), 0) << err;

  ASSERT_EQ(run({"export", "format=gguf", "output=tuned.gguf"}), 0) << err;
  EXPECT_EQ(test::GgufReader("tuned.gguf").metadata["tokenizer.chat_template"], source);
  EXPECT_THAT(read_file("Modelfile"), testing::HasSubstr("PARAMETER stop \"<|endoftext|>\""));
}

TEST_F(ExportCommand, AnEosThatOnlyTheModelsConfigNamesStaysWithTheAdapter) {
  fs::remove("model/tokenizer_config.json");
  train("output_dir=run");
  ASSERT_EQ(run({"export", "run=run", "output=tuned"}), 0) << err;
  EXPECT_EQ(read_json_object("tuned/tokenizer_config.json")["eos_token"], "<|im_end|>");
  ASSERT_EQ(run({"export", "run=run", "format=gguf", "output=tuned.gguf"}), 0) << err;
  EXPECT_THAT(read_file("Modelfile"), testing::HasSubstr(R"("<|im_end|>\n\n### User:\n")"));
}

TEST_F(ExportCommand, AQloraRunSaysWhichBaseItIsMergedInto) {
  train("model.quantization=nf4");
  ASSERT_EQ(run({"export", "output=seen", "--json"}), 0) << err;
  expect_said("rounded to NF4, then widened");
  EXPECT_EQ(parse_json(out, "stdout")["base_quantization"], "nf4");
  EXPECT_FALSE(read_json_object("seen/config.json").contains("quantization_config"));
  ASSERT_EQ(run({"export", "output=original", "model.quantization=none"}), 0) << err;
  expect_said("the original weights");
  EXPECT_FALSE(read_file("seen/model.safetensors") == read_file("original/model.safetensors"));
}

TEST_F(ExportCommand, AnAdapterForAnotherBaseIsRefusedByItsMismatch) {
  EXPECT_EQ(run({"export", "model=" + test::fixture("models/qwen3").string(), "adapter=model/start"}), 2);
  expect_said("but this model at rank 3 needs");

  fs::copy("model", "deeper");
  edit_json("deeper/config.json", {{"num_hidden_layers", 3}});
  EXPECT_EQ(run({"export", "model=deeper", "adapter=model/start"}), 2);
  expect_said("the adapter has 2 layers and the model has 3");

  // Burnish's adapters record their base; PEFT's only name it.
  fs::copy("model", "twin");
  edit_tensors("twin/model.safetensors", "model.norm", [](float value) { return 1.05F * value; });
  edit_json("model/start/adapter_config.json", {{"base_model_name_or_path", "model"}});
  train("output_dir=run");
  for (const char* adapter : {"run=run", "adapter=model/start"}) {
    EXPECT_EQ(run({"export", "model=twin", adapter}), 2);
    expect_said("it has other weights: element");
  }
  EXPECT_FALSE(fs::exists("outputs"));
  EXPECT_EQ(run({"export", "model=twin", "run=run", "check_base=false", "output=forced"}), 0) << err;

  ASSERT_EQ(run({"export", "model=model", "format=nf4", "quantization=f16", "output=copy"}), 0) << err;
  EXPECT_EQ(run({"export", "model=copy", "run=run", "output=from_copy"}), 0) << err;
}

TEST_F(ExportCommand, NothingThatExistsIsReplaced) {
  folder.write("out/Modelfile", "mine");
  EXPECT_EQ(export_start({"output=out"}), 2);
  expect_said("out already exists");
  ASSERT_EQ(export_start({"format=gguf", "quantization=Q4_K_M", "output=out/a.gguf"}), 0) << err;
  EXPECT_EQ(export_start({"format=gguf", "output=out/a.gguf"}), 2);
  EXPECT_EQ(test::GgufReader("out/a.gguf").metadata["general.file_type"], 15);
  fs::remove("out/a.gguf");
  ASSERT_EQ(export_start({"format=gguf", "output=out/a.gguf"}), 0) << err;
  EXPECT_THAT(names_in("out"), testing::ElementsAre("Modelfile", "README.md", "a.Modelfile", "a.gguf"));
  EXPECT_EQ(read_file("out/Modelfile"), "mine");
}

TEST_F(ExportCommand, ADiskThatFillsLeavesNothing) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{30000, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  for (const char* format : {"format=merged", "format=nf4", "format=gguf"}) {
    setrlimit(RLIMIT_FSIZE, &tight);
    const int status = export_start({format, "output=out"});
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_EQ(status, 1);
    expect_said("Free some space");
    EXPECT_THAT(names_in("."), testing::ElementsAre("model"));
  }
}

TEST_F(ExportCommand, AChangeFarBelowTheTypesStepIsKept) {
  const auto weights = [](const fs::path& path) {
    const Safetensors file({&path, 1});
    std::vector<float> all;
    for (const auto& entry : file.tensors())
      std::ranges::copy(entry.second.read_floats(), std::back_inserter(all));
    return all;
  };
  edit_tensors("model/model.safetensors", "", [](float value) { return from_bf16(to_bf16(value)); });
  edit_tensors("model/start/adapter_model.safetensors", "lora_B", [](float value) { return 1e-3F * value; });
  ASSERT_EQ(export_start({"output=exact", "quantization=f32"}), 0) << err;
  ASSERT_EQ(export_start({"output=rounded"}), 0) << err;
  const std::vector<float> base = weights("model/model.safetensors");
  const std::vector<float> exact = weights("exact/model.safetensors");
  const std::vector<float> rounded = weights("rounded/model.safetensors");
  double change = 0;
  double kept = 0;
  double kept_by_nearest = 0;
  for (size_t i = 0; i < base.size(); ++i) {
    const double wanted = exact[i] - base[i];
    change += wanted * wanted;
    kept += wanted * (rounded[i] - base[i]);
    kept_by_nearest += wanted * (from_bf16(to_bf16(exact[i])) - base[i]);
  }
  EXPECT_LT(kept_by_nearest / change, 0.6);
  EXPECT_NEAR(kept / change, 1, 0.05);
}

TEST_F(ExportCommand, ValuesThatATypeWouldRuinAreNamed) {
  const fs::path adapter = "model/start/adapter_model.safetensors";
  edit_tensors(adapter, "1.mlp.up_proj.lora_B", [](float) { return 1e7F; });
  EXPECT_EQ(export_start({"format=gguf", "output=out"}), 2);
  expect_said("too large for f16. Use quantization=bf16");
  edit_tensors(adapter, "1.mlp.up_proj.lora_B", [](float) { return NAN; });
  EXPECT_EQ(export_start({"output=out"}), 2);
  expect_said("up_proj.lora_B.weight holds values that are not finite");
  EXPECT_THAT(names_in("."), testing::ElementsAre("model"));
}

TEST_F(ExportCommand, KeysThatDisagreeAreRefusedAndIdleOnesWarnedOf) {
  const std::pair<const char*, const char*> cases[] = {{"quantization=q8_0", "unless format=gguf"},
                                                       {"output=a.gguf", "unless format=gguf"},
                                                       {"quantization=nf4", "set format=nf4"},
                                                       {"quantization=q2_k", "bf16"},
                                                       {"format=onnx", "gguf"}};
  for (const auto& [setting, message] : cases) {
    EXPECT_EQ(export_start({setting}), 2);
    expect_said(message);
  }
  EXPECT_EQ(export_start({"memory_limit=1MiB"}), 3);
  EXPECT_EQ(export_start({"precision=fp16", "--dry-run"}), 0);
  expect_said("warning: precision changes nothing");
  EXPECT_FALSE(fs::exists("outputs"));
}

TEST_F(ExportCommand, ADryRunNeedsNoWeightsAndGivesTheFilesSize) {
  ASSERT_EQ(export_start({"format=gguf", "quantization=q8_0", "output=out"}), 0) << err;
  fs::remove("model/model.safetensors");
  ASSERT_EQ(export_start({"format=gguf", "quantization=q8_0", "--dry-run", "--json"}), 0) << err;
  EXPECT_EQ(parse_json(out, "stdout")["bytes"], fs::file_size("out/model.gguf"));
}

TEST_F(ExportCommand, TheConfigDescribesTheModelThatWasTrained) {
  const Json factors = std::vector<int>(read_json_object("model/config.json")["head_dim"].get<int>() / 2, 1);
  const Json unsloths = {{"rope_type", "longrope"},
                         {"factor", 4},
                         {"attention_factor", 4},
                         {"short_factor", factors},
                         {"long_factor", factors}};
  edit_json("model/config.json", {{"rope_scaling", unsloths}, {"auto_map", {{"AutoConfig", "x.Y"}}}});
  ASSERT_EQ(export_start({"output=out", "quantization=f16"}), 0) << err;
  const Json config = read_json_object("out/config.json");
  EXPECT_FLOAT_EQ(config["rope_scaling"]["attention_factor"], std::sqrt(1.25F));
  EXPECT_EQ(config["dtype"], "float16");
  EXPECT_FALSE(config.contains("auto_map"));
}

}  // namespace
}  // namespace burnish
