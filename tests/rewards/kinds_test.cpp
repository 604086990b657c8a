#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "base/error.h"
#include "rewards/reward.h"
#include "support/support.h"

namespace burnish {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Problem sample_problem() {
  return {7, Prompt({1}), "How much?", "1,000",
          R"({"question": "How much?", "answer": "1,000", "unit": "Yen"})"};
}

std::vector<double> scores_of(const char* entry, const std::vector<std::string>& texts, const Log& log = {}) {
  const Reward reward = make_rewards(Json::parse(entry), "rewards").front();
  if (reward.start) reward.start(log, {});
  std::vector<Attempt> attempts;
  attempts.reserve(texts.size());
  for (const std::string& text : texts) attempts.push_back({text, std::vector<TokenId>(text.size())});
  return reward.score(sample_problem(), attempts);
}

TEST(Rewards, JudgeWhatFollowsTheReasoning) {
  const auto score = [](const char* entry, const std::string& reasoning, const std::string& answer) {
    const Attempt attempt{.text = reasoning + answer, .answer_start = reasoning.size()};
    return make_rewards(Json::parse(entry), "rewards").front().score(sample_problem(), {&attempt, 1}).front();
  };
  EXPECT_EQ(score(R"("exact_match")", "<think>2</think>", "1,000"), 1);
  EXPECT_EQ(score(R"("numeric_match")", "<think>1000", ""), 0);
  EXPECT_EQ(score(R"("valid_json")", "<think>2</think>", "{}"), 1);
  EXPECT_EQ(score(R"j({"type": "exact_match", "extract": "</think>(.*)"})j", "<think>2</think>", "1,000"), 1);
}

TEST(Rewards, Matches) {
  EXPECT_THAT(scores_of(R"("exact_match")", {" 1,000\n", "1000", ""}), ElementsAre(1, 0, 0));
  EXPECT_THAT(
      scores_of(R"({"type": "exact_match", "column": "unit", "ignore_case": true, "extract": "<u>(.*)<"})",
                {"<u>yen</u>", "yen"}),
      ElementsAre(1, 0));
  EXPECT_THAT(scores_of(R"("numeric_match")", {"2 or 1000.0", "1000 or 2", "-1000", "none"}),
              ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(scores_of(R"({"type": "numeric_match", "tolerance": 0.01})", {"1010", "1011"}),
              ElementsAre(1, 0));
  EXPECT_THAT(scores_of(R"({"type": "regex", "pattern": "^\\w+$"})", {"héé", "a b", ""}),
              ElementsAre(1, 0, 0));
}

TEST(Rewards, JsonAndLength) {
  EXPECT_THAT(scores_of(R"("valid_json")", {" [1] ", "{a: 1}", "{} {}", ""}), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(scores_of(R"({"type": "valid_json", "keys": ["a"]})", {R"({"a": null})", R"({"b": 1})", "1"}),
              ElementsAre(1, 0, 0));
  EXPECT_THAT(scores_of(R"({"type": "length", "min": 2, "max": 4})", {"a", "abc", "abcdefgh"}),
              ElementsAre(0.5, 1, 0.5));
  EXPECT_THAT(scores_of(R"({"type": "length", "max": 1, "unit": "words"})", {" ab ", "a\nb"}),
              ElementsAre(1, 0.5));
  EXPECT_THAT(scores_of(R"({"type": "length", "max": 2, "unit": "characters"})", {"éé", "éééé"}),
              ElementsAre(1, 0.5));
}

TEST(Rewards, WeightsApplyToTheTotalAlone) {
  const std::vector<Reward> rewards = make_rewards(
      Json::parse(R"([{"name": "exact_match", "weight": -2}, {"type": "length", "max": 9}])"), "rewards");
  const Attempt attempt{"1,000"};
  const Judgement judgement = judge_attempts(rewards, sample_problem(), {&attempt, 1}).front();
  EXPECT_THAT(judgement.scores, ElementsAre(1, 1));
  EXPECT_EQ(judgement.total, -1);
}

TEST(Rewards, MistakesAreNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"[]", "rewards is empty"},
      {R"(["exact_mach"])", "Did you mean exact_match?"},
      {R"(["valid_json", "valid_json"])", "rewards.1: two rewards"},
      {R"([{"type": "regex", "pattern": "("}])", "rewards.0.pattern"},
      {R"([{"type": "regex"}])", "rewards.0.pattern is missing"},
      {R"([{"type": "length", "max": 3, "wieght": 2}])", "no key wieght"},
      {R"([{"type": "length", "max": "long"}])", "expected a number"},
      {R"([{"type": "program"}])", "rewards.0.command"}};
  for (const auto& one : cases)
    EXPECT_THAT(test::input_error([&] { make_rewards(Json::parse(one.first), "rewards"); }),
                HasSubstr(one.second));

  const auto objection = [](const char* type, const Problem& problem) {
    return test::input_error([&] {
      check_problems(make_rewards(type, "rewards"), {&problem, 1}, {{.dataset = "rows.csv"}});
    });
  };
  EXPECT_THAT(objection("exact_match", {.columns = R"({"q": 1})", .row_in_source = 3}),
              AllOf(HasSubstr("rows.csv, row 3"), HasSubstr("data.completion_column")));
  EXPECT_THAT(objection("check_numbers", {.answer = "2 + 3 = 5"}), HasSubstr("is not a number"));
}

std::string program_failure(const std::string& script, size_t bytes = 1) {
  try {
    scores_of(
        dump_json({{"command", script}, {"timeout_seconds", script.starts_with("sleep") ? 0.2 : 30}}).c_str(),
        {std::string(bytes, 'a'), "b"});
  } catch (const RunError& error) {
    return error.what();
  }
  return "";
}

TEST(RewardProgram, GetsTheGroupAndItsRow) {
  test::RecordingLog recording;
  EXPECT_THAT(
      scores_of(R"({"command": ["sh", "-c", "read -r line; printf %s \"$line\" >&2; echo '[0.5, true]'"]})",
                {"a\nb", "$(c)"}, recording.log),
      ElementsAre(0.5, 1));
  const Json request = Json::parse(recording.notes.at(0).substr(recording.notes[0].find(R"({"row)")));
  EXPECT_EQ(request["completions"], Json({"a\nb", "$(c)"}));
  EXPECT_EQ(request["prompt"], "How much?");
  EXPECT_EQ(request["columns"]["unit"], "Yen");
}

TEST(RewardProgram, AFailureNamesTheRowAndShowsStderr) {
  EXPECT_THAT(program_failure("read -r line; echo 'No such key' >&2; exit 3"),
              AllOf(HasSubstr("row 7"), HasSubstr("status 3"), HasSubstr("stderr:\nNo such key")));
  EXPECT_THAT(program_failure("exit 0", 1 << 20), HasSubstr("status 0"));
  EXPECT_THAT(program_failure("kill -9 $$"), HasSubstr("signal 9"));
  EXPECT_THAT(program_failure("sleep 60", 1 << 20), HasSubstr("no reply in 0.2 seconds"));
  EXPECT_THAT(program_failure("yes | tr -d '\\n'"), HasSubstr("a line of over"));
  for (const char* reply : {"[NaN, 1]", "[null, 1]", "[1e999, 1]", "[1]", "[1, 2, 3]", "Loading"})
    EXPECT_THAT(program_failure(fmt::format("read -r line; echo '{}'; read -r line", reply)),
                AllOf(HasSubstr(reply), HasSubstr("2 finite numbers")));
#ifndef BURNISH_UNDER_QEMU  // whose vfork shares no memory, so that a failed exec shows only as status 127
  EXPECT_THAT(test::input_error([] { scores_of(R"({"command": ["./nowhere"]})", {"a"}); }),
              HasSubstr("cannot start ./nowhere"));
#endif
}

TEST(RewardProgram, DoesNotOutliveARunThatIsKilled) {
  const test::TemporaryFolder folder;
  const fs::path pipe = folder.path() / "alive";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const pid_t run = fork();
  if (run == 0) {
    scores_of(dump_json({{"command", fmt::format("sleep 999 > '{}' & wait", pipe.string())}}).c_str(), {"a"});
    _exit(0);
  }
  std::ifstream alive(pipe);  // opens once the program's child runs, and ends when that does
  kill(run, SIGKILL);
  waitpid(run, nullptr, 0);
  EXPECT_EQ(alive.get(), EOF);
}

TEST(RewardProgram, DoesNotOutliveTheRun) {
  const auto id = static_cast<pid_t>(
      scores_of(R"({"command": "read -r line; echo [$$]; exec sleep 60"})", {"a"}).front());
  EXPECT_NE(kill(id, 0), 0);
}

}  // namespace
}  // namespace burnish
