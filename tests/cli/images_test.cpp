// Rows with images, from the file to the export. The numbers are those of Transformers + PEFT.

#include "base/strings.h"
#include "cli/images_fixture.h"
#include "formats/safetensors.h"
#include "hub/fake_hub.h"
#include "image/data_url.h"

namespace burnish::program {
namespace {

class Tower : public Seeing, public testing::WithParamInterface<std::string> {
 protected:
  const std::string family = GetParam();
  const Words tuned = {"model=./" + family, "adapter=" + family + "/tuned"};
  const Json expected = read_json_object(test::fixture("vision") / family / "expected.json");
};

TEST_P(Tower, IdsAreTheProcessors) {
  const std::vector<Json> rows =
      json_lines(run({"inspect", "model=./" + family, "data=rows.jsonl", "--json"}).out);
  for (size_t i = 0; i < expected["input_ids"].size(); ++i)
    EXPECT_EQ(rows.at(i)["input_ids"], expected["input_ids"][i]);
}

TEST_P(Tower, FrozenItTrainsAsInPeftWithOrWithoutItsCache) {
  expect_oracle_steps(family, "frozen", {});
  expect_oracle_steps(family, "frozen", {"training.tokens_per_pass=1", "training.recompute=true"});
}

TEST_P(Tower, TunedItTrainsAsInPeft) {
  expect_oracle_steps(family, "tuned", {});
  expect_oracle_steps(family, "tuned", {"training.num_batches=1", "training.recompute=true"});
}

TEST_P(Tower, TheAdapterAndItsMergedModelGiveTransformersGreedyTokens) {
  EXPECT_EQ(greedy_answers(tuned), expected["greedy"]);
  ASSERT_EQ(run(Words{"export", "output=merged", "quantization=f32"} + tuned).status, 0);
  EXPECT_EQ(greedy_answers({"model=./merged", "generation.batch_size=1"}), expected["greedy"]);
}

INSTANTIATE_TEST_SUITE_P(Families, Tower,
                         testing::Values("smolvlm", "gemma3", "qwen3_vl", "qwen3_5", "gemma4",
                                         "gemma4_large"),
                         [](const auto& family) { return family.param; });

class Images : public Seeing {
 protected:
  static Json row_of(const Json& content, const Json& more = Json::object()) {
    Json row = {{"messages",
                 {{{"role", "user"}, {"content", content}}, {{"role", "assistant"}, {"content", "Yes"}}}}};
    row.update(more);
    return row;
  }
  static Outcome on_rows(const std::string& command, const std::vector<Json>& rows, const Words& more = {}) {
    std::string text;
    for (const Json& row : rows) text += dump_json(row) + "\n";
    write_file("own.jsonl", text);
    return run(Words{command, "model=./qwen3_vl", "data=own.jsonl", "data.cache_dir=cache", "threads=1"} +
               more);
  }
  static double loss_of(const Json& row) {
    const Outcome outcome = on_rows("evaluate", {row}, {"evaluation.task=loss", "--json"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.json()["loss"];
  }

  const Json image = {{"type", "image"}};
  const Json text = {{"type", "text"}, {"text", "What?"}};
  const Json plain = row_of({image, text}, {{"images", {"wide.png"}}});
};

TEST_F(Images, EveryWayToGiveOneMeansTheSame) {
  const std::string url = to_data_url("image/png", read_file("wide.png"));
  const double loss = loss_of(plain);
  for (const Json& row :
       {row_of({image, text}, {{"image", "wide.png"}}), row_of({image, text}, {{"images", {url}}}),
        row_of({image, text}, {{"image", {{"bytes", nullptr}, {"path", "wide.png"}}}}),
        row_of({{{"type", "image"}, {"image", fs::absolute("wide.png")}}, text}),
        row_of({{{"type", "image_url"}, {"image_url", {{"url", url}}}}, text}),
        row_of("<image>What?", {{"images", {"wide.png"}}}), row_of("What?", {{"images", {"wide.png"}}})})
    EXPECT_EQ(loss_of(row), loss) << row;
  EXPECT_NE(loss_of(row_of({image, text}, {{"image", "tall.jpg"}})), loss);
}

TEST_F(Images, BadOnesAreNamedByRow) {
  folder.write("cut.png", read_file("wide.png").substr(0, 200));
  const std::pair<Json, const char*> cases[] = {{{"gone.png"}, "gone.png"},
                                                {{"cut.png"}, "the PNG is damaged"},
                                                {{"https://example.com/a.png"}, "none is ever fetched"},
                                                {{"wide.png", "tall.jpg"}, "2 images and 1 placeholder"},
                                                {Json::array(), "0 images and 1 placeholder"}};
  for (const auto& [images, cause] : cases) {
    EXPECT_THAT(refusal(on_rows("sft", {plain, row_of({image, text}, {{"images", images}})})),
                AllOf(HasSubstr("own.jsonl"), HasSubstr("row 2"), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal(on_rows("sft", {plain}, {"data.max_length=12"})),
              AllOf(HasSubstr("row 1"), HasSubstr("data.max_image_tokens")));
  EXPECT_THAT(refusal(on_rows("sft", {plain}, {"model=./model"})), HasSubstr("takes no images"));
}

TEST_F(Images, ADownloadedDataSetNamesOnlyItsOwn) {
  test::FakeHub hub;
  const test::ScopedVariable endpoint("HF_ENDPOINT", hub.front.url().c_str());
  const test::ScopedVariable cache("HF_HUB_CACHE", "hub");
  const test::ScopedVariable offline("HF_HUB_OFFLINE", nullptr);
  const test::ScopedVariable proxy("no_proxy", "*");
  auto inspect = [&, letter = 'a'](const std::string& path) mutable {
    hub.commits[hub.refs["main"] = std::string(40, letter++)] = {
        {"data/train.jsonl", dump_json(row_of({image, text}, {{"image", path}}))},
        {"pictures/a.png", read_file("wide.png")}};
    return run({"inspect", "model=./qwen3_vl", "data=org/rows"});
  };
  EXPECT_THAT(inspect("../pictures/a.png").out, HasSubstr("<|image_pad|>×24"));
  EXPECT_THAT(refusal(inspect("b.png")), AllOf(HasSubstr("row 1"), HasSubstr("b.png")));
  for (const std::string& path : {fs::absolute("wide.png").string(), std::string("../../../../../wide.png"),
                                  "file://" + fs::absolute("wide.png").string()})
    EXPECT_THAT(refusal(inspect(path)), AllOf(HasSubstr("row 1"), HasSubstr("lies outside the data set")));
}

TEST_F(Images, RowsThatWereSkippedComeBackWithTheirPictures) {
  const auto trained_rows = [&] {
    return on_rows("sft", {row_of("Hi"), row_of({image, text}, {{"images", {"late.png"}}})},
                   {"data.skip_bad_rows=true", "--json"})
        .json()["row_counts"]["trained"];
  };
  EXPECT_EQ(trained_rows(), 1);
  fs::copy("wide.png", "late.png");
  EXPECT_EQ(trained_rows(), 2);
}

TEST_F(Images, InBf16ATunedTowerStartsEqualToItsReference) {
  const Json pair = {{"prompt", "What?"}, {"image", "wide.png"}, {"chosen", "wide"}, {"rejected", "tall"}};
  ASSERT_EQ(on_rows("dpo", {pair}, {"precision=bf16", "model.tune_vision=true", "output_dir=run"}).status, 0);
  EXPECT_EQ(metrics("run").front()["rewards/margins"], 0);
}

TEST_F(Images, ACaptionTakesAFixedQuestionAndAColumnOfAnyName) {
  const std::vector<Json> rows = {{{"photo", "wide.png"}, {"text", "Yes"}}};
  const Words asked = {"data.prompt_template=What?", "data.completion_column=text", "evaluation.task=loss",
                       "--json"};
  EXPECT_EQ(on_rows("evaluate", rows, asked + Words{"data.image_column=photo"}).json()["loss"],
            loss_of(plain));
  EXPECT_THAT(on_rows("evaluate", rows, asked).err, HasSubstr("uses no column"));
  const Json misnamed = row_of("<image>What?", {{"image_path", "wide.png"}});
  EXPECT_THAT(on_rows("inspect", {misnamed}).err, HasSubstr("set data.image_column=image_path"));
  EXPECT_EQ(on_rows("inspect", {misnamed}, {"data.ignore_columns=image_path"}).status, 0);
  EXPECT_EQ(loss_of(row_of(
                {{{"type", "text"}, {"text", "<image>What?"}}, {{"type", "image"}, {"image", "wide.png"}}})),
            loss_of(plain));
}

TEST_F(Images, AStoredRunReadsThemAsItDidAndOneOfVersion1PassesOverThem) {
  const Json row = {{"prompt", "What?"}, {"completion", "Yes"}, {"image", "wide.png"}};
  Json other = row;
  other["image"] = "tall.jpg";
  folder.write("held.jsonl",
               dump_json(other.patch(R"([{"op": "replace", "path": "/prompt", "value": "Well?"}])"_json)));
  for (const std::string column : {"auto", "null"}) {
    const Outcome trained = on_rows("sft", {row, other},
                                    {"data.eval_dataset=held.jsonl", "data.image_column=" + column,
                                     "output_dir=" + column + "_run", "--json"});
    const fs::path config = column + "_run/config.yaml";
    write_file(config, replace_all(read_file(config), "  image_column: null\n", ""));
    EXPECT_EQ(run({"evaluate", "run=" + column + "_run", "--json"}).json()["loss"],
              trained.json()["after"]["loss"]);
    for (const char* epochs : {"training.num_epochs=2", "training.num_epochs=3"}) {
      const Outcome resumed = run({"sft", "resume=" + column + "_run", epochs});
      EXPECT_EQ(resumed.status, 0) << resumed.err;
    }
  }
}

TEST_F(Images, AnswersKeepTheirImagesAndAnExportTeachesItsBase) {
  fs::create_directory("out");
  ASSERT_EQ(
      on_rows("generate", {plain}, {"output=out/rows.jsonl", "generation.max_generation_steps=2"}).status, 0);
  EXPECT_EQ(read_json_object("out/rows.jsonl")["images"], Json::array({fs::absolute("wide.png")}));
  ASSERT_EQ(on_rows("sft", {plain}, {"data.max_image_tokens=6", "output_dir=run"}).status, 0);
  ASSERT_EQ(run({"export", "run=run", "output=merged"}).status, 0);
  const Outcome outcome =
      on_rows("distill", {plain},
              {"teacher=./merged", "data.max_image_tokens=6", "generation.max_generation_steps=2"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(Images, TheCacheKeepsToItsBoundAndKnowsAChangedPicture) {
  const auto cached_bytes = [] {
    uint64_t bytes = 0;
    for (const auto& entry : fs::recursive_directory_iterator("cache")) {
      if (entry.is_regular_file() && entry.path().string().starts_with("cache/images"))
        bytes += entry.file_size();
    }
    return bytes;
  };
  expect_oracle_steps("qwen3_vl", "frozen", {"data.image_cache_size=12KiB"});
  EXPECT_THAT(cached_bytes(), AllOf(testing::Gt(0), testing::Le(12 << 10)));
  expect_oracle_steps("qwen3_vl", "frozen", {});
  EXPECT_GT(cached_bytes(), 12 << 10);
  expect_oracle_steps("qwen3_vl", "tuned", {});

  const double before = loss_of(plain);
  fs::copy("square.webp", "wide.png", fs::copy_options::overwrite_existing);
  EXPECT_NE(loss_of(plain), before);
}

TEST_F(Images, ARunResumesExactlyAndItsBoundFollowsItsAdapter) {
  const Words sft = {"sft",
                     "model=./qwen3_vl",
                     "data=rows.jsonl",
                     "data.cache_dir=cache",
                     "threads=1",
                     "model.tune_vision=true",
                     "data.max_image_tokens=6",
                     "training.neftune_noise_alpha=5",
                     "training.micro_batch_size=2",
                     "data.eval_fraction=0.34",
                     "optimizer.learning_rate=1e-2",
                     "training.sample_answers=4",
                     "--json"};
  const Outcome whole = run(sft + Words{"output_dir=whole"});
  ASSERT_EQ(whole.status, 0) << whole.err;
  run(sft + Words{"output_dir=cut"}, signal_after("cut", 2));
  ASSERT_EQ(run(sft + Words{"output_dir=cut", "resume=true"}).status, 0);
  EXPECT_EQ(weights_of("cut"), weights_of("whole"));
  EXPECT_THAT(weights_of("whole"), AllOf(HasSubstr("visual.blocks.0.attn.qkv.lora_A"),
                                         HasSubstr("visual.merger.linear_fc2.lora_B")));
  EXPECT_THAT(read_file("whole/report.html"), HasSubstr("src=\"data:image/jpeg;base64,"));
  EXPECT_NEAR(run({"evaluate", "run=whole", "--json"}).json()["loss"].get<double>(),
              whole.json()["after"]["loss"].get<double>(), 1e-5);

  ASSERT_EQ(run({"export", "run=whole", "output=merged", "quantization=f32"}).status, 0);
  const auto answer = [](const std::string& model) {
    return run({"generate", model, "image=square.webp", "prompt=What?", "generation.max_generation_steps=4",
                "--json"})
        .json();
  };
  EXPECT_EQ(answer("model=./merged")["completion_ids"], answer("run=whole")["completion_ids"]);
  const auto first_ids = [](const std::string& model) {
    return json_lines(run({"inspect", model, "data=rows.jsonl", "--json"}).out).front()["input_ids"];
  };
  EXPECT_EQ(first_ids("model=./merged"), first_ids("adapter=whole/adapter"));
  EXPECT_LT(first_ids("adapter=whole/adapter").size(), first_ids("model=./qwen3_vl").size());
  EXPECT_THAT(run({"export", "run=whole", "format=gguf_lora", "output=a.gguf"}).err,
              HasSubstr("tunes the vision tower"));
}

TEST_F(Images, AStepWithoutOneLeavesATunedTowerAlone) {
  const std::string text_row = dump_json(row_of(Json::array({text}))) + "\n";
  write_file("rows.jsonl", dump_json(plain) + "\n" + text_row + dump_json(plain) + "\n");
  const Words sft = oracle_sft("qwen3_vl", "tuned") + Words{"training.micro_batch_size=1"};
  ASSERT_EQ(run(sft + Words{"output_dir=one", "training.num_batches=1"}).status, 0);
  ASSERT_EQ(run(sft + Words{"output_dir=two", "training.num_batches=2"}).status, 0);
  const auto open = [](const fs::path& run) {
    return Safetensors(std::array{run / "adapter/adapter_model.safetensors"});
  };
  const Safetensors before = open("one");
  const Safetensors after = open("two");
  EXPECT_THAT(before.tensors(), testing::Contains(testing::Key(HasSubstr("visual."))));
  for (const auto& [name, tensor] : before.tensors())
    EXPECT_EQ(tensor.read() == after.find(name)->read(), name.find("visual.") != std::string::npos) << name;

  // The tower counts its own updates, also over a checkpoint.
  ASSERT_EQ(run(sft + Words{"output_dir=whole"}).status, 0);
  run(sft + Words{"output_dir=cut"}, signal_after("cut", 2));
  ASSERT_EQ(run(sft + Words{"output_dir=cut", "resume=true"}).status, 0);
  EXPECT_EQ(weights_of("cut"), weights_of("whole"));
}

// The prompts differ only in their pictures, which have one size.
TEST_F(Images, DpoAndGrpoLookAtThem) {
  std::vector<Json> rows;
  rows.reserve(8);
  for (int i = 0; i < 8; ++i) {
    rows.push_back({{"prompt", {{{"role", "user"}, {"content", {image, text}}}}},
                    {"images", {i % 2 == 0 ? "wide.png" : "tall.jpg"}},
                    {"chosen", i % 2 == 0 ? "wide" : "tall"},
                    {"rejected", i % 2 == 0 ? "tall" : "wide"}});
  }
  const Words common = {"model=./gemma3", "data.eval_fraction=0", "optimizer.learning_rate=2e-2",
                        "scheduler=constant", "model.tune_vision=true"};
  const Outcome dpo = on_rows("dpo", rows, common + Words{"training.num_epochs=12", "output_dir=dpo"});
  ASSERT_EQ(dpo.status, 0) << dpo.err;
  EXPECT_NEAR(metrics("dpo").front()["loss"].get<double>(), std::log(2.0), 1e-6);
  EXPECT_EQ(metrics("dpo").back()["rewards/accuracies"], 1);

  for (Json& row : rows) row = {{"prompt", row["prompt"]}, {"images", row["images"]}, {"answer", "a"}};
  const Outcome grpo =
      on_rows("grpo", rows,
              common + Words{"training.num_batches=2", "generation.max_generation_steps=8", "output_dir=grpo",
                             "grpo.rewards=[{type:regex,pattern:'[a-e]{2}'}]"});
  ASSERT_EQ(grpo.status, 0) << grpo.err;
  EXPECT_GT(metrics("grpo").front()["grad_norm"], 0);
}

TEST_F(Images, TheGgufHasItsProjectorBesideIt) {
  const Outcome outcome = run(
      {"export", "model=./smolvlm", "adapter=smolvlm/tuned", "format=gguf", "output=tuned.gguf", "--json"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json()["mmproj"], "mmproj-tuned.gguf");
  EXPECT_EQ(outcome.json()["bytes"], fs::file_size("tuned.gguf") + fs::file_size("mmproj-tuned.gguf"));
  EXPECT_THAT(read_file("Modelfile"), testing::StartsWith("FROM ./tuned.gguf\nFROM ./mmproj-tuned.gguf\n"));
}

TEST_F(Images, ThePlanShowsTheirCostAndItsKey) {
  EXPECT_THAT(on_rows("sft", {plain}, {"model=./smolvlm", "--dry-run"}).out,
              HasSubstr("12 tokens in 3 tiles, which data.max_image_tokens bounds"));
}

TEST_F(Images, ThePlanShowsAPassWithRoomForATileBesideEachAnswer) {
  const Json plan = on_rows("generate", std::vector<Json>(1024, plain),
                            {"generation.batch_size=1024", "--dry-run", "--json"})
                        .json();
  EXPECT_EQ(plan["batch_size"], 1024);
  EXPECT_EQ(plan["tokens_per_pass"], 1024 + plan["images"]["tile_tokens"].get<int64_t>());
}

}  // namespace
}  // namespace burnish::program
