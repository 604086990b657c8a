// Plans, guards and profiles.

#include <sys/wait.h>
#include <unistd.h>

#include "base/machine.h"
#include "cli/program_fixture.h"
#include "formats/safetensors.h"

namespace burnish::program {
namespace {

// The sanitizer's own memory would count as the program's, on a Jetson as here.
#ifndef __SANITIZE_ADDRESS__
TEST_F(Program, PlansForOtherMachines) {
  folder.write("big/config.json",
               R"({"model_type": "mistral", "vocab_size": 32768, "max_position_embeddings": 131072})");
  folder.write("big/model.safetensors.index.json", R"({"weight_map": {"a": "not-downloaded.safetensors"}})");
  const auto plan = [](const Words& more) {
    return run(Words{"sft", "model=big", "--dry-run", "--json"} + more);
  };
  const Json nano = plan({"plan_for=jetson_orin_nano", "model.quantization=nf4"}).json();
  EXPECT_EQ(nano["budget_bytes"], 6656ULL << 20);
  EXPECT_EQ(nano["device"], "cuda");
  EXPECT_EQ(nano["fits"], true);
  EXPECT_GT(plan({"plan_for=jetson_orin_nano", "model.quantization=nf4", "data.max_length=2400"})
                .json()["mlp_tile"],
            0);
  const Json long_rows = plan({"plan_for=t4", "model.quantization=nf4", "data.max_length=20000"}).json();
  EXPECT_GT(long_rows["memory"]["on_host_bytes"], 0);

  const Outcome refused = plan({"plan_for=jetson_orin_nano", "data.max_length=32768"});
  EXPECT_EQ(refused.status, 3);
  std::istringstream remedy(refused.err.substr(refused.err.find("It fits with ") + 13));
  EXPECT_EQ(
      plan(Words{"plan_for=jetson_orin_nano"} + Words(std::istream_iterator<std::string>(remedy), {})).status,
      0)
      << refused.err;
  EXPECT_THAT(plan({"plan_for=jetson_orin_nano", "model.quantization=nf4", "model.lora_rank=128"}).err,
              HasSubstr("It fits with model.lora_rank=16"));
  EXPECT_THAT(refusal(sft({"plan_for=t4"})), HasSubstr("only with --dry-run"));
  EXPECT_EQ(plan({"plan_for=t4", "precision=bf16"}).status, 3);
  for (const char* command : {"grpo", "evaluate"})
    EXPECT_EQ(run({command, "model=big", "data=rows.jsonl", "plan_for=h100", "--dry-run"}).status, 0);
}

TEST_F(Program, ThePublishedModelsPlanIntoTheirUsersMachines) {
  SAMPLE_OR_SKIP(configs, "configs");
  for (const fs::directory_entry& model : fs::directory_iterator(configs)) {
    const Outcome outcome = run({"sft", "model=" + model.path().string(), "memory_limit=1TiB", "--dry-run"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
  for (const auto& [model, machine] : {std::pair{"mistral-7b-instruct-v0.3", "jetson_orin_nano"},
                                       {"gemma-3-4b-it", "jetson_orin_nano"},
                                       {"qwen2.5-14b", "t4"}}) {
    const Outcome outcome = run({"sft", "model=" + (configs / model).string(), "model.quantization=nf4",
                                 "plan_for=" + std::string(machine), "--dry-run"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
}

// The families' defaults are nearly the published configs.
TEST_F(Program, MixturesOfExpertsPlanIntoSmallCardsInFourBits) {
  const auto plan = [&](const char* config, std::vector<std::string> words) {
    fs::create_directories("experts");
    write_file("experts/config.json", config);
    words.insert(words.begin(), {"sft", "model=experts", "model.lora_rank=8", "--dry-run"});
    return run(words);
  };
  constexpr const char* kGptOss =
      R"({"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32,
                                      "quantization_config": {"quant_method": "mxfp4"}})";
  EXPECT_EQ(plan(kGptOss, {"plan_for=t4", "data.max_length=1024"}).status, 0);
  constexpr const char* kQwen = R"({"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128})";
  EXPECT_THAT(plan(kQwen, {"plan_for=rtx5090", "memory_limit=24GiB", "data.max_length=2048"}).err,
              HasSubstr("It fits with model.quantization=nf4"));
}

#ifndef BURNISH_UNDER_QEMU  // whose translated code grows as the job runs, and counts as the job's
// In a process of its own, on a model whose activations and cache outweigh the program.
TEST_F(Program, TheRealPeakIsWithinATenthBelowThePlan) {
  edit_json("model/config.json", {{"max_position_embeddings", 1 << 16}});
  std::string rows;
  for (int i = 0; i < 1000; ++i) rows += dump_json({{"input_ids", std::vector(80, 3 + i % 500)}}) + "\n";
  folder.write("ids.jsonl", rows);
  const Words sft_words = {"sft", "training.micro_batch_size=950", "training.tokens_per_pass=76000",
                           "training.num_batches=1"};
  const Words jobs[] = {sft_words,
                        sft_words + Words{"memory_limit=200MiB"},
                        sft_words + Words{"precision=bf16"},
                        sft_words + Words{"precision=int8"},
                        {"grpo", "training.micro_batch_size=400", "training.tokens_per_pass=76000",
                         "training.num_batches=1", "generation.max_generation_steps=16",
                         "generation.eos_tokens=[]", "grpo.rewards=[{type:length,max:2}]"},
                        {"generate", "generation.temperature=1", "generation.max_generation_steps=2",
                         "generation.num_samples=2", "generation.batch_size=2000", "output=answers.jsonl"}};
  for (const Words& job : jobs) {
    const Words words = job + Words{"model=model", "data=ids.jsonl", "--json"};
    for (const char* flag : {"--dry-run", "--json"}) {
      const pid_t child = fork();
      if (child == 0) {
        forget_peak_memory();
        Json result = run(words + Words{flag}).json();
        result["peak"] = peak_resident_memory();
        write_file(flag + 2, dump_json(result));
        _exit(0);
      }
      waitpid(child, nullptr, 0);
    }
    const double share = number_in(read_json_object("json"), "peak") /
                         number_in(read_json_object("dry-run")["memory"], "total_bytes");
    EXPECT_THAT(share, AllOf(testing::Le(1), testing::Gt(0.9))) << job.front() << read_file("dry-run");
  }
}
#endif
#endif

TEST_F(Program, AChatTokenThatWasNeverTrainedHasItsRowTrained) {
  EXPECT_THAT(sft({"training.num_batches=1"}).err, Not(HasSubstr("never trained")));
  const Json ids =
      json_lines(run({"inspect", "model=model", "data=rows.jsonl", "--json"}).out).front()["labels"];
  const int end_of_turn = *std::find_if(ids.rbegin(), ids.rend(), [](const Json& id) { return id != -100; });
  const fs::path path = "model/model.safetensors";
  const StoredTensor table = *Safetensors({&path, 1}).find("model.embed_tokens.weight");
  const size_t row = table.bytes / table.shape[0];
  const std::string bytes = read_file(path);
  for (const std::string& values :
       {std::string(row, 0), bytes.substr(table.offset + (end_of_turn - 1) * row, row)}) {
    write_file(path, std::string(bytes).replace(table.offset + end_of_turn * row, row, values));
    fs::remove_all("run");
    EXPECT_THAT(sft({"training.num_batches=1", "output_dir=run"}).err,
                HasSubstr("never trained on <|im_end|>, so"));
    EXPECT_THAT(dump_json(read_json_object("run/adapter/adapter_config.json")["trainable_token_indices"]),
                HasSubstr(std::to_string(end_of_turn)));
    EXPECT_EQ(run({"sft", "resume=run", "training.num_batches=2"}).status, 0);
    EXPECT_THAT(sft({"training.num_batches=1", "model.trainable_token_indices=[]"}).err,
                HasSubstr("leaves their rows alone"));
  }
}

TEST_F(Program, AnAdapterIsRefusedOnAModelWithOtherWeights) {
  ASSERT_EQ(sft({"output_dir=run"}).status, 0);
  const fs::path path = "model/model.safetensors";
  const StoredTensor norm = *Safetensors({&path, 1}).find("model.norm.weight");
  write_file(path, read_file(path).replace(norm.offset, norm.bytes, norm.bytes, 0x3f));
  const Words words = {"generate", "run=run", "prompt=Hi", "generation.max_generation_steps=1"};
  EXPECT_THAT(refusal(run(words)), HasSubstr("it has other weights"));
  EXPECT_EQ(run(words + Words{"check_base=false"}).status, 0);
}

TEST_F(Program, TheSummarySaysHowFarTheAdapterMoved) {
  const Json still = sft({"optimizer.learning_rate=0", "--json"}).json();
  EXPECT_EQ(still["adapter_distance"], 0);
  EXPECT_THAT(still["warnings"][0].get<std::string>(), HasSubstr("is flat"));
  // Adam's first update moves each element of B, half of the parameters here, by the rate.
  const Json moved = sft({"training.num_batches=1", "optimizer.learning_rate=0.01", "optimizer.epsilon=1e-20",
                          "model.lora_targets=[q_proj]", "--json"})
                         .json();
  EXPECT_NEAR(number_in(moved, "adapter_distance") / (0.01 * std::sqrt(2 * 32 * 16)), 1, 0.1);
  for (const char* file : {"report.html", "summary.json", "tensorboard"})
    EXPECT_TRUE(fs::exists(fs::path(moved["output_dir"].get<std::string>()) / file));
}

TEST_F(Program, TheDoctorTellsNoSecret) {
  const std::pair<const char*, const char*> secrets[] = {{"HF_TOKEN", "hf_hunter2"},
                                                         {"ALL_PROXY", "http://me:hunter2@localhost"}};
  for (const auto& [name, value] : secrets) setenv(name, value, 1);
  const std::string text = run({"doctor"}).out + run({"doctor", "--json"}).out;
  for (const auto& secret : secrets) unsetenv(secret.first);
  EXPECT_THAT(text, AllOf(HasSubstr("a token is set"), HasSubstr("ALL_PROXY is set"), HasSubstr("Self-test"),
                          Not(HasSubstr("hunter2"))));
}

TEST_F(Program, AProfileSplitsTheTimeAndChangesNoResult) {
  ASSERT_EQ(sft({"output_dir=plain", "training.log_level=ERROR"}).err, "");
  const Outcome outcome = sft({"output_dir=profiled", "training.profile=true", "training.log_level=debug"});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("backward"), HasSubstr("MatmulBackward"), HasSubstr("of peak")));
  EXPECT_THAT(outcome.err, HasSubstr("\"grad_norm\""));
  EXPECT_EQ(weights_of("profiled"), weights_of("plain"));
  const Json events = read_json_object("profiled/trace.json")["traceEvents"];
  EXPECT_EQ(
      std::count_if(events.begin(), events.end(), [](const Json& event) { return event["name"] == "AdamW"; }),
      3);
}

}  // namespace
}  // namespace burnish::program
