// generate and chat as a user meets them, on a tiny model.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

#include "base/files.h"
#include "base/json.h"
#include "cli/program.h"
#include "support/support.h"

namespace burnish::answering {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Words = std::vector<std::string>;

std::vector<Json> lines_of(const std::string& text) {
  std::vector<Json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(parse_json(line, "a line"));
  return lines;
}

struct Ran {
  int status;
  std::string out;
  std::string err;

  std::vector<Json> lines() const {
    EXPECT_EQ(status, 0) << err;
    return lines_of(out);
  }
  std::string refusal() const {
    EXPECT_EQ(status, 2) << err;
    return err;
  }
};

// Works in a folder of its own, which holds model/, with a context of 256, and rows.jsonl.
class Answering : public testing::Test {
 protected:
  void SetUp() override {
    fs::current_path(folder.path());
    fs::copy(test::fixture("models/llama"), "model", fs::copy_options::recursive);
    fs::copy(test::fixture("tokenizers/smollm2"), "model");
    std::vector<Json> rows;
    rows.reserve(kRows);
    for (int i = 0; i < kRows; ++i)
      rows.push_back({{"id", i}, {"prompt", std::string(1 + i * 7 % 20, 'a' + i)}});
    write_rows(rows);
  }
  void TearDown() override { fs::current_path(start_); }

  void write_rows(const std::vector<Json>& rows) const {
    std::string text;
    for (const Json& row : rows) text += dump_json(row) + "\n";
    folder.write("rows.jsonl", text);
  }

  static Ran run(const std::string& command, const Words& more, const std::function<int()>& signal = {},
                 const Keyboard& keyboard = {}) {
    Words words = {command, "model=model", "threads=1", "generation.max_generation_steps=8"};
    words.insert(words.end(), more.begin(), more.end());
    std::ostringstream out;
    std::ostringstream err;
    const int status = run_program(
        words, {out}, {err}, [&] { return signal ? signal() : 0; }, keyboard);
    return {status, out.str(), err.str()};
  }

  // Samples, and stops at common letters, so that answers end out of order.
  static Ran answer_rows(Words more, const std::function<int()>& signal = {}) {
    more.insert(more.begin(), {"data=rows.jsonl", "generation.temperature=1", "generation.stop=[e,t]"});
    return run("generate", more, signal);
  }

  Ran chat(const std::string& input, const Words& more = {"adapter=model/start", "--json"}) const {
    const int descriptor = open(folder.write("input", input).c_str(), O_RDONLY | O_CLOEXEC);
    Ran ran = run("chat", more, {}, {descriptor});
    close(descriptor);
    return ran;
  }

  static constexpr int kRows = 12;
  test::TemporaryFolder folder;

 private:
  const fs::path start_ = fs::current_path();
};

TEST_F(Answering, RowsAreAnsweredInOrderAndAlikeInAnyBatch) {
  const Json summary = answer_rows({"output=new/out.jsonl", "--json"}).lines().at(0);
  const std::vector<Json> lines = lines_of(read_file("new/out.jsonl"));
  ASSERT_EQ(lines.size(), kRows);
  std::set<size_t> lengths;
  size_t tokens = 0;
  for (int i = 0; i < kRows; ++i) {
    EXPECT_EQ(lines[i]["id"], i);
    EXPECT_EQ(lines[i]["completion"].get<std::string>().find_first_of("et"), std::string::npos);
    lengths.insert(lines[i]["completion_ids"].size());
    tokens += lines[i]["completion_ids"].size();
  }
  EXPECT_GT(lengths.size(), 2);
  EXPECT_EQ(summary["new_tokens"], tokens);
  EXPECT_EQ(answer_rows({"generation.batch_size=1"}).lines(), lines);
  EXPECT_EQ(answer_rows({"generation.batch_size=5"}).lines(), lines);
  EXPECT_NE(answer_rows({"seed=1"}).lines(), lines);
}

TEST_F(Answering, SamplesOfAPromptShareItAndDiffer) {
  const Words words = {"prompt=" + std::string(40, '~'), "generation.num_samples=3",
                       "inference_config=liberal", "output=out.jsonl", "--json"};
  const Json summary = run("generate", words).lines().at(0);
  EXPECT_GT(summary["reused_tokens"].get<int>() * 2, summary["prompt_tokens"].get<int>());
  const std::vector<Json> lines = lines_of(read_file("out.jsonl"));
  ASSERT_EQ(lines.size(), 3);
  EXPECT_NE(lines[1]["completion_ids"], lines[2]["completion_ids"]);
}

TEST_F(Answering, EveryFormOfARowGivesThePromptThatTrainingSaw) {
  const Json user = {{"role", "user"}, {"content", "Hi"}};
  const Json assistant = {{"role", "assistant"}, {"content", "Yo"}};
  write_rows({{{"prompt", "Hi"}, {"completion", "Yo"}}});
  std::ostringstream shown;
  std::ostringstream notes;
  run_program({"inspect", "model=model", "data=rows.jsonl", "--json"}, {shown}, {notes}, [] { return 0; });
  const Json trained = lines_of(shown.str()).at(0);
  Json ids = Json::array();
  while (trained["labels"][ids.size()] == -100) ids.push_back(trained["input_ids"][ids.size()]);
  const std::string text = trained["text"];

  write_rows({{{"input_ids", ids}},
              {{"prompt", "Hi"}, {"completion", "Yo"}},
              {{"Prompt ", Json::array({user})}},
              {{"messages", Json::array({user, assistant})}},
              {{"conversations", Json::array({{{"from", "human"}, {"value", "Hi"}}})}},
              {{"instruction", "Hi"}, {"input", ""}},
              {{"question", "Hi"}, {"prompt", nullptr}},
              {{"text", text.substr(0, text.rfind("Yo"))}}});
  const Ran ran = run("generate", {"data=rows.jsonl"});
  const Json alone = run("generate", {"prompt=Hi", "--json"}).lines().at(0);
  ASSERT_EQ(ran.lines().size(), 8);
  for (const Json& line : ran.lines()) EXPECT_EQ(line["completion_ids"], alone["completion_ids"]) << line;
  EXPECT_EQ(ran.lines()[1]["original_completion"], "Yo");
  EXPECT_THAT(ran.err, AllOf(HasSubstr("original_completion"), HasSubstr("(row 4), the last message")));
}

TEST_F(Answering, APromptLongerThanTheContextGetsALineOfItsOwn) {
  const auto row = [](size_t tokens) { return Json{{"input_ids", std::vector(tokens, 7)}, {"error", 1}}; };
  write_rows({row(256), row(253), row(5), row(900)});
  const Ran ran = run("generate", {"data=rows.jsonl", "generation.eos_tokens=[]"});
  const std::vector<Json> lines = ran.lines();
  ASSERT_EQ(lines.size(), 4);
  EXPECT_THAT(lines[0]["error"].get<std::string>(),
              AllOf(HasSubstr("256 tokens"), HasSubstr("context of 256")));
  EXPECT_EQ(lines[0]["original_error"], 1);
  EXPECT_EQ(lines[1]["completion_ids"].size(), 3);
  EXPECT_EQ(lines[1]["finish_reason"], "length");
  EXPECT_EQ(lines[2]["completion_ids"].size(), 8);
  EXPECT_EQ(lines[2]["error"], 1);
  EXPECT_EQ(lines[3]["finish_reason"], "error");
  EXPECT_THAT(ran.err, AllOf(HasSubstr("2 rows"), HasSubstr("rows.jsonl, row 1")));
  EXPECT_EQ(
      run("generate", {"data=rows.jsonl", "generation.max_prompt_length=4"}).lines().at(2)["finish_reason"],
      "error");
  EXPECT_THAT(run("generate", {"prompt=" + std::string(300, '#') + std::string(300, '~')}).refusal(),
              HasSubstr("context of 256"));
}

TEST_F(Answering, ResumingFromAnyByteGivesTheSameFile) {
  const Words words = {"output=out.jsonl", "resume=true", "data.limit=3", "generation.num_samples=2"};
  ASSERT_EQ(answer_rows(words).status, 0);
  const std::string whole = read_file("out.jsonl");
  ASSERT_EQ(lines_of(whole).size(), 6);
  EXPECT_EQ(lines_of(whole)[5]["sample"], 1);
  const size_t line = whole.find('\n') + 1;
  for (const size_t kept : {size_t{0}, size_t{3}, line - 2, line - 1, line, whole.size() / 2, whole.size()}) {
    folder.write("out.jsonl", whole.substr(0, kept));
    EXPECT_EQ(answer_rows(words).status, 0);
    EXPECT_EQ(read_file("out.jsonl"), whole) << kept;
  }
}

TEST_F(Answering, ASignalLeavesWholeLinesToResumeFrom) {
  const auto once_begun = [] {
    return fs::exists("out.jsonl") && fs::file_size("out.jsonl") > 0 ? SIGTERM : 0;
  };
  const Ran stopped = answer_rows({"output=out.jsonl", "generation.batch_size=2"}, once_begun);
  EXPECT_EQ(stopped.status, 143);
  EXPECT_THAT(stopped.err, HasSubstr("resume=true"));
  EXPECT_LT(lines_of(read_file("out.jsonl")).size(), kRows);
  ASSERT_EQ(answer_rows({"output=out.jsonl", "resume=true"}).status, 0);
  EXPECT_EQ(read_file("out.jsonl"), answer_rows({}).out);
}

TEST_F(Answering, AStoppedRunCountsOnlyTheLinesThatItWrote) {
  // The second row is refused at once, but waits behind the first.
  write_rows({{{"input_ids", {7}}}, {{"input_ids", std::vector(300, 7)}}, {{"input_ids", {8}}}});
  for (int calls_left = 1; !fs::exists("out.jsonl"); ++calls_left) {
    const auto later = [calls = calls_left]() mutable { return --calls < 0 ? SIGTERM : 0; };
    const Ran ran =
        run("generate", {"data=rows.jsonl", "output=out.jsonl", "generation.eos_tokens=[]", "--json"}, later);
    for (const Json& summary : lines_of(ran.out))
      EXPECT_EQ(summary["cut"].get<int>() + summary["too_long"].get<int>(), summary["written"]) << calls_left;
  }
  EXPECT_EQ(lines_of(read_file("out.jsonl")).size(), 3);
}

TEST_F(Answering, OddValuesComeBackOnOneLineOrAreWarnedOf) {
  const std::string odd = "a\u0085b\u2028\u2028c\u2029";
  write_rows({{{"prompt", odd}, {"id", UINT64_MAX}}});
  const Ran ran = run("generate", {"data=rows.jsonl"});
  EXPECT_THAT(ran.out, HasSubstr(R"("a\u0085b\u2028\u2028c\u2029","id":18446744073709551615,)"));
  EXPECT_EQ(ran.lines().at(0)["prompt"], odd);
  EXPECT_THAT(ran.err, testing::Not(HasSubstr("64 bits")));
  folder.write("rows.jsonl", R"({"prompt": "Hi", "ids": [123456789012345678901234567890]})");
  EXPECT_THAT(run("generate", {"data=rows.jsonl"}).err, HasSubstr("row 1 (line 1): a number beyond 64 bits"));
}

TEST_F(Answering, AFullDiskLosesNothing) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{500, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Ran failed = answer_rows({"output=out.jsonl"});
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.err, HasSubstr("Free some space, and add resume=true"));
  EXPECT_THAT(read_file("out.jsonl"), testing::EndsWith("}\n"));
  ASSERT_EQ(answer_rows({"output=out.jsonl", "resume=true"}).status, 0);
  EXPECT_EQ(read_file("out.jsonl"), answer_rows({}).out);
}

TEST_F(Answering, AFileThatBeganInFp32GoesOnSoUnlessAnotherPrecisionIsAsked) {
  const test::ScopedVariable automatic("BURNISH_AUTO_PRECISION", nullptr);
  const auto noted = [] { return read_json_object(".out.jsonl.burnish").at("precision"); };
  ASSERT_EQ(answer_rows({"output=out.jsonl", "precision=fp32", "data.limit=1"}).status, 0);
  fs::remove(".out.jsonl.burnish");  // the first release left none
  ASSERT_EQ(answer_rows({"output=out.jsonl", "resume=true", "data.limit=2"}).status, 0);
  EXPECT_EQ(noted(), "fp32");
  EXPECT_THAT(answer_rows({"output=out.jsonl", "resume=true", "precision=bf16"}).err,
              HasSubstr("It began in fp32, and goes on in bf16"));
  EXPECT_EQ(noted(), "bf16");
}

TEST_F(Answering, AnExistingOutputIsNeverHarmed) {
  ASSERT_EQ(answer_rows({"output=out.jsonl"}).status, 0);
  const std::string answers = read_file("out.jsonl");
  EXPECT_THAT(answer_rows({"output=out.jsonl"}).refusal(), HasSubstr("resume=true"));
  EXPECT_THAT(answer_rows({"output=./rows.jsonl", "resume=true"}).refusal(), HasSubstr("the data itself"));
  EXPECT_THAT(answer_rows({"output=out.jsonl", "resume=true", "data.limit=2"}).refusal(),
              HasSubstr("line 3"));
  const int other_run = open("out.jsonl", O_RDONLY | O_CLOEXEC);
  flock(other_run, LOCK_EX);
  EXPECT_THAT(answer_rows({"output=out.jsonl", "resume=true"}).refusal(), HasSubstr("another run"));
  close(other_run);
  write_rows({{{"id", 0}, {"prompt", "a"}}, {{"id", 1}, {"prompt", "changed"}}});
  EXPECT_THAT(answer_rows({"output=out.jsonl", "resume=true"}).refusal(),
              HasSubstr("line 2, is not an answer to rows.jsonl, row 2"));
  EXPECT_EQ(read_file("out.jsonl"), answers);

  folder.write("notes", "no line feed");
  EXPECT_THAT(answer_rows({"output=notes", "resume=true"}).refusal(), HasSubstr("unchanged"));
  EXPECT_EQ(read_file("notes"), "no line feed");
}

TEST_F(Answering, ABadRowIsNamedBeforeAnythingIsWritten) {
  const std::string good = read_file("rows.jsonl");
  const std::pair<const char*, const char*> cases[] = {
      {R"({"title": "a"})", "data.prompt_column"},
      {R"({"prompt": null})", "expected text"},
      {R"({"input_ids": []})", "no tokens"},
      {R"({"input_ids": [512]})", "vocabulary"},
      {R"({"question": "a", "instruction": "b"})", "two prompts"}};
  for (const auto& [row, expected] : cases) {
    folder.write("rows.jsonl", good + row);
    EXPECT_THAT(answer_rows({"output=out.jsonl"}).refusal(), AllOf(HasSubstr("row 13"), HasSubstr(expected)));
    EXPECT_FALSE(fs::exists("out.jsonl"));
  }
}

TEST_F(Answering, KeysThatWouldDoNothingAreRefused) {
  EXPECT_THAT(run("generate", {}).refusal(), HasSubstr("nothing to answer"));
  EXPECT_THAT(answer_rows({"prompt=Hi"}).refusal(), HasSubstr("only one of prompt and data"));
  EXPECT_THAT(answer_rows({"resume=true"}).refusal(), HasSubstr("output=FILE"));
  EXPECT_THAT(run("generate", {"prompt=Hi", "data.limit=1"}).refusal(), HasSubstr("data=FILE"));
  EXPECT_THAT(run("generate", {"prompt=Hi", "generation.stop=['']"}).refusal(), HasSubstr("not empty"));
  EXPECT_THAT(run("generate", {"prompt=Hi", "generation.stop=[</a>,b]"}).refusal(), HasSubstr("quotes"));
  EXPECT_THAT(run("generate", {"prompt=Hi", "generation.stop=<|im_end|>a"}).refusal(),
              HasSubstr("special token"));
}

TEST_F(Answering, TheModelsGenerationConfigIsTheDefault) {
  const auto ids = [](Words more) {
    more.insert(more.end(), {"prompt=Hi", "--json"});
    return run("generate", more).lines().at(0)["completion_ids"];
  };
  const Json greedy = ids({});
  const Json sampled = ids({"inference_config=standard", "generation.repetition_penalty=1.3"});
  ASSERT_NE(greedy, sampled);
  Json config = {{"do_sample", true},         {"temperature", 0.7},  {"top_p", 0.95},
                 {"repetition_penalty", 1.3}, {"max_new_tokens", 5}, {"num_beams", 4}};
  folder.write("model/generation_config.json", dump_json(config));
  EXPECT_EQ(ids({}), sampled);
  EXPECT_EQ(ids({"generation.max_generation_steps=null"}).size(), 5);
  EXPECT_EQ(ids({"generation.temperature=0", "generation.repetition_penalty=1"}), greedy);
  EXPECT_THAT(run("generate", {"prompt=Hi"}).err, HasSubstr("sets num_beams"));
  config["eos_token_id"] = {500, sampled[0]};
  folder.write("model/generation_config.json", dump_json(config));
  EXPECT_EQ(ids({}).size(), 1);
}

TEST_F(Answering, TheBatchAndTheCacheShrinkToFitTheBudget) {
  folder.write("big/config.json",
               R"({"model_type": "mistral", "vocab_size": 32768, "sliding_window": null})");
  write_rows(std::vector<Json>(20, {{"input_ids", std::vector(1000, 7)}}));
  const auto plan = [](const std::string& limit) {
    return run("generate", {"model=big", "data=rows.jsonl", "output=out.jsonl", "memory_limit=" + limit,
                            "--dry-run", "--json"});
  };
  const Json roomy = plan("1TiB").lines().at(0);
  const Json tight = plan("15GiB").lines().at(0);
  EXPECT_LT(tight["batch_size"], roomy["batch_size"]);
  EXPECT_LT(tight["cache_tokens"], roomy["cache_tokens"]);
  EXPECT_LE(tight["memory"]["total_bytes"], 15LL << 30);
  write_rows({{{"prompt", std::string(1000, 'a')}}});  // there is no tokenizer, so each byte counts
  EXPECT_GT(plan("1TiB").lines().at(0)["cache_tokens"], 1000);
  const Ran chat = run("chat", {"model=big", "memory_limit=14.25GiB", "--dry-run"});
  EXPECT_EQ(chat.status, 0);
  EXPECT_THAT(chat.err, HasSubstr("To fit in memory"));
  const Ran refused = plan("8GiB");
  EXPECT_EQ(refused.status, 3);
  EXPECT_THAT(refused.err, HasSubstr("It fits with model.quantization=nf4"));
  EXPECT_FALSE(fs::exists("out.jsonl"));
}

TEST_F(Answering, AChatsTurnsAreThoseOfTheWholeConversationAndReuseTheCache) {
  const std::vector<Json> replies =
      chat("Hi\r\n\n/system Be brief\n/system\n\"\"\"a\nb\"\"\"\n/undo\nMore").lines();
  ASSERT_EQ(replies.size(), 3);
  EXPECT_EQ(replies[1]["prompt"], "a\nb");
  EXPECT_GT(replies[2]["reused_tokens"].get<int>(), replies[0]["prompt_tokens"].get<int>() - 16);
  const auto message = [](const char* role, const Json& text) {
    return Json{{"role", role}, {"content", text}};
  };
  write_rows(
      {{{"messages",
         {message("user", "Hi"), message("assistant", replies[0]["completion"]), message("user", "More")}}}});
  EXPECT_EQ(run("generate", {"adapter=model/start", "data=rows.jsonl"}).lines().at(0)["completion_ids"],
            replies[2]["completion_ids"]);
  EXPECT_EQ(chat("Hi\n/quit\nMore\n", {"adapter=model/start"}).out,
            replies[0]["completion"].get<std::string>() + "\n");
}

TEST_F(Answering, AChatComparesTheAdapterWithItsBase) {
  const Json base = run("generate", {"prompt=Hi", "--json"}).lines().at(0)["completion_ids"];
  const Json adapted =
      run("generate", {"adapter=model/start", "prompt=Hi", "--json"}).lines().at(0)["completion_ids"];
  ASSERT_NE(base, adapted);
  Json answers;
  for (const Json& reply : chat("/compare Hi\n/clear\n/adapter off\nHi\n/compare\n").lines()) {
    answers.push_back(reply["completion_ids"]);
    EXPECT_EQ(reply["adapter"], answers.back() == adapted);
  }
  EXPECT_EQ(answers, Json({adapted, base, base, adapted}));
}

TEST_F(Answering, AChatOutlivesItsContextAndItsUsersMistakes) {
  std::string input = "/compare\n/adaptor off\n\xff\n" + std::string(300, '~') + std::string(300, '#') + "\n";
  for (int i = 0; i < 10; ++i) input += "/usr/bin is what?\n";
  const Ran ran = chat(input, {"--json"});
  EXPECT_THAT(ran.refusal(), AllOf(HasSubstr("no adapter"), HasSubstr("is not a command"), HasSubstr("UTF-8"),
                                   HasSubstr("no room"), HasSubstr("forgotten"), HasSubstr("4 lines")));
  EXPECT_EQ(lines_of(ran.out).size(), 10);
}

}  // namespace
}  // namespace burnish::answering
