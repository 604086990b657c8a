#pragma once

#include <optional>
#include <string>

#include "answering/generation_plan.h"
#include "commands/command.h"

namespace burnish {

struct ChatOptions {
  AnswerOptions answer;
  std::optional<std::string> system;
  DataOptions shaping;  // but for the system message, which the user may change
};

void declare_chat_keys(Keys& key, ChatOptions& chat);

struct ChatReply {
  std::string prompt;
  Answer answer;
  bool with_adapter = false;
  int64_t prompt_tokens = 0;  // of the whole conversation
  int64_t reused_tokens = 0;  // of those, found in the cache

  Json to_json() const;
};

GenerationPlan dry_run_chat(LoadedModel& model, const ChatOptions& options, const Log& log);

// Messages and their answers. Each turn is rendered whole, as a template may rewrite earlier ones, and only
// what the cache lacks is computed. A call that throws leaves the conversation as it was.
class Conversation {
 public:
  // Loads the model, which must outlive it. Answers go to `on_text` as they come.
  Conversation(LoadedModel& model, const ChatOptions& options, JobCallbacks callbacks);

  // If the conversation has grown too long, its oldest turns are dropped, with a notice.
  ChatReply say(const std::string& message);
  // Shows an image with the next message.
  void attach(const fs::path& image);
  // Answers the last message again, with the adapter switched the other way and the same random numbers. That
  // answer does not join the conversation.
  ChatReply compare();
  // Whether that answer will be the adapter's. Throws what `compare` would, if there is nothing to compare.
  bool compares_with_adapter() const;

  bool has_adapter() const { return model_.adapter_spec().has_value(); }
  bool uses_adapter() const { return with_adapter_; }
  void require_adapter() const;
  void use_adapter(bool on);

  void set_system(std::optional<std::string> message);
  // Forgets the last message and its answer.
  void undo();
  void clear() {
    turns_.clear();
    attached_.clear();
  }

 private:
  struct Turn {
    std::string message;
    std::string answer;
    Random random;
    bool with_adapter = false;
    std::vector<std::string> images;  // data: URLs
  };

  Prompt encode(std::span<const Turn> earlier, const Turn& turn) const;
  ChatReply reply(Prompt prompt, const Turn& turn, bool with_adapter);

  LoadedModel& model_;
  JobCallbacks callbacks_;
  AnswerRules rules_;
  RowEncoder encoder_;
  std::optional<std::string> system_;
  GenerationPlan plan_;
  Device device_;
  Generator generator_;
  bool with_adapter_;
  std::vector<Turn> turns_;
  std::vector<std::string> attached_;
  int64_t messages_said_ = 0;
};

extern const Command kChatCommand;

}  // namespace burnish
