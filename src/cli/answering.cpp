#include "base/strings.h"
#include "cli/invocation.h"
#include "cli/reports.h"
#include "commands/chat.h"

namespace burnish {
namespace {

constexpr std::string_view kChatHelp = R"(  /adapter on|off   Switch the adapter; off is the base model
  /compare          Answer the last message again, with the adapter switched the other way
  /compare TEXT     Say TEXT, and answer it both ways
  /image FILE       Show an image with the next message
  /system TEXT      Set the system message; without TEXT, remove it
  /undo             Take back the last message and its answer
  /clear            Start a new conversation
  /quit             Leave, as Ctrl-D does. Ctrl-C stops an answer
  """               Begin or end a message of several lines)";

void write_out(const Invocation& call, std::string_view text) {
  call.console.clear_status();
  call.out.text << (call.out.width > 0 ? printable(text) : std::string(text)) << std::flush;
  if (call.out.text) return;
  call.callbacks.stop_if_cancelled();
  throw RunError("the output could not be written. Check that its disk has room");
}

// With --json, an answer is printed whole, at its end.
JobCallbacks streaming_callbacks(const Invocation& call) {
  JobCallbacks callbacks = call.callbacks;
  if (!call.arguments.json) callbacks.on_text = [&call](std::string_view text) { write_out(call, text); };
  return callbacks;
}

void end_answer(const Invocation& call, const Answer& answer, const Json& json) {
  print_result(call, json, "\n");
  if (!answer.was_cut() || call.arguments.json) return;
  call.callbacks.log.info(
      "The answer was cut at {}: {}", counted(std::ssize(answer.ids), "token"),
      answer.finish == Finish::kFull ? "the model's context is full" : "see generation.max_generation_steps");
}

void generate_from(const Invocation& call, LoadedModel& model, const GenerateOptions& options) {
  if (call.arguments.dry_run) return print_plan(call, dry_run_generate(model, options, call.callbacks.log));
  const GenerateResult result = run_generate(model, options, streaming_callbacks(call));
  end_answer(call, result.answer, result.to_json());
}

void generate_from(const Invocation& call, LoadedModel& model, const GenerateRowsOptions& options) {
  if (call.arguments.dry_run) return print_plan(call, dry_run_generate(model, options, call.callbacks));
  JobCallbacks callbacks = call.callbacks;
  // mpirun makes the output a terminal even when it goes to a file, and there the lines must stay JSON.
  Invocation of_lines = call;
  if (call.world != nullptr) of_lines.out.width = 0;
  callbacks.on_text = [&](std::string_view line) { write_out(of_lines, line); };
  const GenerateRowsResult result = run_generate(model, options, callbacks);
  if (call.result != nullptr) *call.result = result.to_json();
  if (call.arguments.json && options.output) {
    print_result(call, result.to_json(), "");
  } else {
    call.console.line(describe(result));  // beside the answers, if they go to the standard output
  }
  if (result.cancelled) throw Cancelled();
}

// Answers go to the standard output, and all else to the console, so that a chat can be scripted.
class ChatSession {
 public:
  ChatSession(const Invocation& call, LoadedModel& model, const ChatOptions& options)
      : call_(call),
        input_(call.keyboard.descriptor, call.callbacks.cancelled),
        conversation_(model, options, streaming_callbacks(call)) {}

  void run() {
    if (input_.is_terminal())
      call_.console.line("Type a message. /help lists the commands, and Ctrl-D leaves.");
    int64_t refused = 0;
    while (const std::optional<std::string> line = read_line(marker())) {
      try {
        if (!handle(*line)) break;
      } catch (const InputError& error) {
        call_.console.line(fmt::format("error: {}", error.what()));
        ++refused;
      }
    }
    if (refused > 0 && !input_.is_terminal())
      throw InputError("{} of the input could not be used; see above", counted(refused, "line"));
  }

 private:
  std::string_view marker() const {
    return conversation_.has_adapter() && !conversation_.uses_adapter() ? "\nbase> " : "\n> ";
  }

  std::optional<std::string> read_line(std::string_view shown) {
    if (input_.is_terminal()) call_.console.prompt(shown);
    std::optional<std::string> line = input_.next();
    if (!line && input_.is_terminal()) call_.console.line("");
    return line;
  }

  std::string read_block(std::string text) {
    while (!trim(text).ends_with(kFence)) {
      const std::optional<std::string> line = read_line("... ");
      if (!line)
        throw InputError("the input ended inside a message that {} began. End it with the same", kFence);
      text += "\n" + *line;
    }
    return std::string(trim(std::string_view(text).substr(0, text.rfind(kFence))));
  }

  // Returns false to leave. A message may start with a path, so only a slash and letters make a command.
  bool handle(const std::string& line) {
    const std::string_view text = trim(line);
    const std::string_view word = text.substr(0, text.find_first_of(" \t"));
    if (word.starts_with('/') &&
        word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos)
      return obey(word, std::string(trim(text.substr(word.size()))));
    if (text.starts_with(kFence)) {
      show(conversation_.say(read_block(std::string(text.substr(kFence.size())))));
    } else if (!text.empty()) {
      show(conversation_.say(line));
    }
    return true;
  }

  bool obey(std::string_view command, const std::string& rest) {
    const auto is_bare = [&](std::string_view name) { return command == name && rest.empty(); };
    if (is_bare("/quit") || is_bare("/exit") || is_bare("/bye")) return false;
    if (is_bare("/help") || is_bare("/?")) {
      call_.console.line(kChatHelp);
    } else if (command == "/adapter" && (rest.empty() || rest == "on" || rest == "off")) {
      conversation_.use_adapter(rest.empty() ? !conversation_.uses_adapter() : rest == "on");
      call_.console.line(conversation_.uses_adapter() ? "The adapter is on." : "This is now the base model.");
    } else if (command == "/compare") {
      compare(rest);
    } else if (command == "/image" && !rest.empty()) {
      // A terminal quotes the name of a file that is dropped on it.
      const bool is_quoted =
          rest.size() > 1 && rest.front() == rest.back() && (rest.front() == '\'' || rest.front() == '"');
      conversation_.attach(expand_home(is_quoted ? rest.substr(1, rest.size() - 2) : rest));
      call_.console.line("The image goes with the next message.");
    } else if (command == "/system") {
      conversation_.set_system(rest.empty() ? std::nullopt : std::optional(rest));
      call_.console.line(rest.empty() ? "There is no system message now." : "The system message is set.");
    } else if (is_bare("/undo")) {
      conversation_.undo();
      call_.console.line("The last message and its answer are forgotten.");
    } else if (is_bare("/clear")) {
      conversation_.clear();
      call_.console.line("This is a new conversation.");
    } else {
      throw InputError("`{}` is not a command. These are:\n{}", excerpt(fmt::format("{} {}", command, rest)),
                       kChatHelp);
    }
    return true;
  }

  void compare(const std::string& message) {
    const auto announce = [&](bool with_adapter) {
      call_.console.line(with_adapter ? "[with the adapter]" : "[the base model]");
    };
    conversation_.require_adapter();
    if (!message.empty()) {
      announce(conversation_.uses_adapter());
      if (!show(conversation_.say(message))) return;
    }
    announce(conversation_.compares_with_adapter());
    show(conversation_.compare());
  }

  // Returns false if the answer was interrupted. At a terminal, that does not end the chat.
  bool show(const ChatReply& reply) {
    end_answer(call_, reply.answer, reply.to_json());
    if (reply.answer.finish != Finish::kNotYet) return true;
    if (!input_.is_terminal() || !call_.keyboard.dismiss_interrupt()) throw Cancelled();
    return false;
  }

  static constexpr std::string_view kFence = R"(""")";

  const Invocation& call_;
  LineReader input_;
  Conversation conversation_;
};

}  // namespace

void print_plan(const Invocation& call, const GenerationPlan& plan) {
  print_result(call, plan.to_json(), describe(plan));
  if (plan.shortfall) throw ResourceError("{}", *plan.shortfall);
}

void generate_command(const Invocation& call) {
  const auto options = read_generate_options(call.settings, call.callbacks.log);
  const ModelOptions model_options = read_job_model(call);
  warn_of_unread_keys(call);
  LoadedModel model(model_options, call.callbacks);
  std::visit([&](const auto& chosen) { generate_from(call, model, chosen); }, options);
}

void chat_command(const Invocation& call) {
  const ChatOptions options = read_keys(call.settings, declare_chat_keys);
  const ModelOptions model_options = read_model_options(call.settings, call.callbacks.log);
  warn_of_unread_keys(call);
  LoadedModel model(model_options, call.callbacks);
  if (call.arguments.dry_run) return print_plan(call, dry_run_chat(model, options, call.callbacks.log));
  ChatSession(call, model, options).run();
}

}  // namespace burnish
