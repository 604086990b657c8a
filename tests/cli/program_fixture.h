#pragma once

#include <csignal>
#include <sstream>

#include "base/files.h"
#include "base/json.h"
#include "cli/program.h"
#include "support/support.h"

namespace burnish::program {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

struct Outcome {
  int status;
  std::string out;
  std::string err;

  Json json() const { return parse_json(out, "stdout"); }
};

inline std::vector<Json> json_lines(const std::string& text) {
  std::vector<Json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(parse_json(line, "a line"));
  return lines;
}

// Works in a folder of its own, which holds model/ and rows.jsonl.
class Program : public testing::Test {
 protected:
  void SetUp() override {
    fs::current_path(folder.path());
    fs::copy(test::fixture("models/llama"), "model", fs::copy_options::recursive);
    fs::copy(test::fixture("tokenizers/smollm2"), "model");
    std::string rows;
    for (int i = 0; i < 22; ++i)
      rows += dump_json({{"prompt", fmt::format("Say {}", i)}, {"completion", "no"}}) + "\n";
    folder.write("rows.jsonl", rows);
  }
  void TearDown() override { fs::current_path(start_); }

  static Outcome run(
      const Words& words, const std::function<int()>& signal = [] { return 0; }) {
    std::ostringstream out;
    std::ostringstream err;
    const int status = run_program(words, {out}, {err}, signal);
    EXPECT_THAT(err.str(), Not(testing::ContainsRegex(" @[a-z]+[.=]")));  // a key that no message has spelled
    return {status, out.str(), err.str()};
  }

  static Outcome sft(
      Words more, const std::function<int()>& signal = [] { return 0; }) {
    more.insert(more.begin(), {"sft", "model=model", "data=rows.jsonl", "threads=1"});
    return run(more, signal);
  }

  // SIGTERM, once the run has taken `steps`.
  static std::function<int()> signal_after(const std::string& run, size_t steps) {
    return [=] { return fs::exists(run + "/metrics.jsonl") && metrics(run).size() >= steps ? SIGTERM : 0; };
  }

  static std::string weights_of(const std::string& run) {
    return read_file(run + "/adapter/adapter_model.safetensors");
  }

  // Bad input gives one message, status 2, and no run.
  static std::string refusal(const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 2) << outcome.err;
    EXPECT_EQ(outcome.out, "");
    EXPECT_FALSE(fs::exists("outputs"));
    return outcome.err.substr(std::min(outcome.err.find("error: "), outcome.err.size()));
  }

  static std::vector<Json> metrics(const std::string& run) {
    return json_lines(read_file(run + "/metrics.jsonl"));
  }

  static void edit_json(const fs::path& path, const Json& changes) {
    Json content = read_json_object(path);
    content.update(changes);
    write_file(path, dump_json(content));
  }

  test::TemporaryFolder folder;

 private:
  const fs::path start_ = fs::current_path();
};

}  // namespace burnish::program
