// Full tuning, new tokens and DoRA as a user meets them.

#include "cli/program_fixture.h"

namespace burnish::program {
namespace {

class BeyondLora : public Program {
 protected:
  static double held_out_loss(const Words& source) {
    const Outcome scored = run(Words{"evaluate", "--json"} + source);
    EXPECT_EQ(scored.status, 0) << scored.err;
    return scored.json()["loss"];
  }
};

TEST_F(BeyondLora, FullTuningWritesAModelAndResumesToTheSameBits) {
  const Words settings = {"model.tuning=full",
                          "training.num_epochs=3",
                          "data.eval_fraction=0.2",
                          "precision=fp32",
                          "optimizer.embedding_learning_rate=1e-3",
                          "optimizer.weight_decay=0.1",
                          "optimizer=adamw_8bit",
                          "--json"};
  const Outcome whole = sft(settings + Words{"output_dir=whole"});
  ASSERT_EQ(whole.status, 0) << whole.err;
  EXPECT_EQ(whole.json()["tuned_model"], "whole/model");
  EXPECT_FALSE(fs::exists("whole/adapter"));

  sft(settings + Words{"output_dir=cut"}, signal_after("cut", 2));
  ASSERT_LT(metrics("cut").size(), metrics("whole").size());
  ASSERT_EQ(run({"sft", "resume=cut"}).status, 0);
  EXPECT_TRUE(read_file("cut/model/model.safetensors") == read_file("whole/model/model.safetensors"));

  const double after = whole.json()["after"]["loss"];
  EXPECT_NEAR(held_out_loss({"run=whole", "step=best", "precision=fp32"}), after, 1e-4);
  EXPECT_NEAR(held_out_loss({"run=whole", "step=0", "precision=fp32"}),
              whole.json()["before"]["loss"].get<double>(), 1e-4);
  fs::remove_all("whole/checkpoints");
  fs::remove_all("model");
  EXPECT_NEAR(held_out_loss({"run=whole", "precision=fp32"}), after, 1e-4);
  EXPECT_EQ(run({"export", "run=whole", "format=gguf", "output=tuned.gguf"}).status, 0);
}

TEST_F(BeyondLora, AFullyTunedPolicyIsScoredAgainstItsStart) {
  const Outcome tuned = run(
      {"dpo", "model=model", "model.tuning=full", "data.limit=40", "threads=1", "output_dir=run", "--json"});
  ASSERT_EQ(tuned.status, 0) << tuned.err;
  EXPECT_NEAR(metrics("run").front()["loss"].get<double>(), std::log(2), 1e-6);
  EXPECT_NEAR(held_out_loss({"run=run"}), tuned.json()["after"]["loss"].get<double>(), 1e-3);
}

TEST_F(BeyondLora, AFullyTunedModelWithNoReferenceHasNoGains) {
  ASSERT_EQ(sft({"model.tuning=full", "output_dir=run"}).status, 0);
  const Words pairs = {"evaluate", "run=run", "evaluation.task=preference", "data=builtin_pairs"};
  const std::string last = fmt::format("step={}", metrics("run").size());
  for (const Words& words : {pairs, pairs + Words{last}})
    EXPECT_THAT(refusal(run(words)), HasSubstr("only dpo and kto keep one"));
}

TEST_F(BeyondLora, ANewEndOfTurnIsLearnedAndGoesIntoEveryExport) {
  const int64_t rows = read_json_object("model/config.json")["vocab_size"];
  std::string tokens = "model.new_tokens=['<|done|>'";
  for (int i = 0; i < 40; ++i) tokens += fmt::format(",word{}", i);
  folder.write("done.jinja",
               "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|done|>\n{% endfor %}"
               "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}");
  folder.write("done.csv", "prompt,completion\nGo,word7\n");
  const Outcome tuned =
      sft({tokens + "]", "model.chat_template=done.jinja", "data=done.csv", "data.eval_fraction=0",
           "training.num_epochs=60", "optimizer.embedding_learning_rate=0.05", "output_dir=run"});
  ASSERT_EQ(tuned.status, 0) << tuned.err;
  EXPECT_EQ(read_json_object("run/adapter/adapter_config.json")["trainable_token_indices"].size(), 41);
  ASSERT_EQ(run({"export", "run=run", "output=merged"}).status, 0);
  EXPECT_GT(read_json_object("merged/config.json")["vocab_size"], rows);
  EXPECT_EQ(read_json_object("merged/tokenizer_config.json")["eos_token"], "<|done|>");
  for (const char* source : {"run=run", "model=merged"})
    EXPECT_EQ(run({"generate", source, "prompt=Go", "generation.temperature=0"}).out, "word7\n") << source;
  EXPECT_EQ(run({"export", "run=run", "format=gguf", "output=tuned.gguf"}).status, 0);
  EXPECT_EQ(run({"evaluate", "run=run", "step=0"}).status, 0);
  EXPECT_THAT(run({"export", "run=run", "format=gguf_lora", "output=lora.gguf"}).err,
              HasSubstr("format=gguf merges it"));
}

TEST_F(BeyondLora, DoraAnswersAsItsMergedModelAndStartsAsTheBase) {
  const Words base = {"model.quantization=nf4", "model.double_quantization=false", "precision=fp32"};
  ASSERT_EQ(sft(base + Words{"output_dir=lora"}).status, 0);
  ASSERT_EQ(sft(base + Words{"model.use_dora=true", "output_dir=run"}).status, 0);
  EXPECT_EQ(metrics("run").front()["loss"], metrics("lora").front()["loss"]);
  ASSERT_EQ(run({"export", "run=run", "quantization=f32", "output=merged"}).status, 0);
  const Words ask = {"generate", "prompt=Go", "generation.temperature=0",
                     "generation.max_generation_steps=12", "precision=fp32"};
  EXPECT_EQ(run(ask + Words{"run=run"}).out, run(ask + Words{"model=merged"}).out);
}

TEST_F(BeyondLora, WhatCannotBeTrainedSoIsRefusedByName) {
  EXPECT_THAT(refusal(sft({"model.tuning=full", "model.quantization=nf4"})),
              HasSubstr("model.quantization=none"));
  EXPECT_THAT(refusal(sft({"model.tuning=full", "adapter=model/start"})), HasSubstr("Merge it"));
  EXPECT_THAT(refusal(sft({"model.modules_to_save=[score]"})), HasSubstr("'score' is not a module"));
  EXPECT_THAT(refusal(sft({"model.modules_to_save=[q_proj]"})), HasSubstr("Name both"));
  EXPECT_THAT(refusal(sft({"model.trainable_token_indices=[1,1]"})), HasSubstr("each id once"));
  EXPECT_THAT(refusal(sft({"model.trainable_token_indices=[1]", "model.modules_to_save=[embed_tokens]"})),
              HasSubstr("another way"));
  EXPECT_THAT(refusal(sft({"model.new_tokens=[newword]", "adapter=model/start"})),
              HasSubstr("the adapter has no newword"));
  fs::create_directories("taken/model");
  EXPECT_THAT(refusal(sft({"model.tuning=full", "output_dir=taken"})), HasSubstr("write over"));
}

}  // namespace
}  // namespace burnish::program
