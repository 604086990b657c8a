#include "rewards/toolbox.h"

#include "base/error.h"
#include "base/strings.h"
#include "rewards/child_process.h"
#include "text/jinja/template.h"

namespace burnish {
namespace {

std::vector<std::string> parse_tool_command(const Settings& settings, std::string_view key) {
  const std::vector<std::string> words = settings.text_list(key);
  if (words.empty() || words.front().empty())
    settings.refuse(key, "a shell command, or a list of a program and its arguments");
  return settings.json(key).is_array() ? words : in_shell(words.front());
}

std::optional<ToolResult> result_in(const std::string& line) {
  const Json reply = Json::parse(line, nullptr, false);
  if (!reply.is_object()) return std::nullopt;
  if (const Json error = reply.value("error", Json()); !error.is_null() && !as_text(error).empty())
    return ToolResult::of_error(as_text(error));
  return reply.contains("result") ? std::optional(ToolResult{as_text(reply["result"])}) : std::nullopt;
}

// What a model passes may well crash or hang a program, so that is only a failed call, and the program is
// started again.
class ToolProgram {
 public:
  explicit ToolProgram(ToolOptions options) : options_(std::move(options)) {}

  void start(const Log& log, const std::function<bool()>& cancelled) {
    log_ = log;
    cancelled_ = cancelled;
    process_.emplace(options_.command);
  }

  ToolResult call(const Problem& problem, const Json& function) {
    Json request = function;
    request.update({{"row", problem.row}, {"columns", Json::parse(problem.columns)}});
    ChildProcess::Reply reply =
        process_->ask(dump_json_line(request) + "\n", options_.timeout_seconds, cancelled_);
    if (const auto result = reply.failure.empty() ? result_in(reply.line) : std::nullopt) {
      if (!trim(reply.errors).empty())
        log_.info("{}: {}", describe_command(options_.command), trim(reply.errors));
      has_replied_ = true;
      failures_in_a_row_ = 0;
      return *result;
    }
    const bool is_malformed = reply.failure.empty();
    if (is_malformed) {
      reply.failure = fmt::format(
          R"(replied {} where {{"result": ...}} or {{"error": ...}} was expected. Print anything else to stderr)",
          excerpt(reply.line.empty() ? "an empty line" : reply.line, 200));
    }
    const std::string account =
        fmt::format("on row {}, given {}, the tool program `{}` {}", problem.row,
                    excerpt(dump_json(function), 200), describe_command(options_.command), reply.failure);
    // Until it has answered once, the fault is more likely its own than the model's.
    if (++failures_in_a_row_ >= (has_replied_ ? 20 : 3) || is_malformed) {
      throw PrivateError(
          fmt::format("the tool program failed on row {}. Its output was shown, and is not kept here",
                      problem.row),
          fmt::format("{}{}. {}", account,
                      is_malformed ? "" : fmt::format(". That is {} failures in a row", failures_in_a_row_),
                      reply.describe_errors()));
    }
    if (!std::exchange(has_warned_, true))
      log_.warn(
          "{}. The model is told that the call failed, and the program is started again; "
          "tools/failure_frequency counts any more. {}",
          account, reply.describe_errors());
    process_.emplace(options_.command);
    return ToolResult::of_error("The tool gave no result.");
  }

 private:
  ToolOptions options_;
  Log log_;
  std::function<bool()> cancelled_;
  std::optional<ChildProcess> process_;
  int64_t failures_in_a_row_ = 0;
  bool has_replied_ = false;
  bool has_warned_ = false;
};

}  // namespace

ToolResult ToolResult::of_error(std::string_view message) {
  return {
      jinja::Template("{{ result }}", "a tool's error").render({{"result", {{"error", message}}}}, 0).text,
      true};
}

void declare_tool_keys(Keys& key, ToolOptions& tools) {
  key("tools.command", or_null(parsed(tools.command, nullptr, parse_tool_command)),
      "program that runs the model's tool calls", kMayHoldSecrets);
  key("tools.max_turns", whole(tools.max_turns, 0), "most rounds of tool results in one completion");
  key("tools.timeout_seconds", shown_whole(number(tools.timeout_seconds, 0.01)),
      "time that the program has for one call");
}

Toolbox make_toolbox(const ToolOptions& options) {
  if (options.command.empty()) return {options.max_turns};
  const auto program = std::make_shared<ToolProgram>(options);
  return {options.max_turns, std::bind_front(&ToolProgram::call, program),
          std::bind_front(&ToolProgram::start, program)};
}

void check_tools(const Toolbox& toolbox, std::span<const Problem> problems, const DataSources& sources) {
  if (!toolbox.call || problems.empty() || std::ranges::any_of(problems, &Json::is_array, &Problem::tools))
    return;
  throw InputError(
      "{}: no prompt shows the model a tool. Describe them in tools.schemas or in a column named tools, and "
      "give prompts that go through the chat template",
      describe_sources(sources));
}

}  // namespace burnish
