#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "generate/generator.h"
#include "text/chat/channels.h"
#include "text/tokenizer.h"

namespace burnish {

struct Answer {
  std::optional<std::string> text;  // absent without a tokenizer; it ends before a stop string
  std::vector<TokenId> ids;         // all that were drawn, the one that stopped it included
  Finish finish = Finish::kNotYet;
  Json tool_calls = Json::array();  // that the text spells; the caller's to find
  // If the template has channels. `text` is then only what is meant for the user.
  std::optional<ChannelTexts> channels;
  std::vector<TokenScores> scores;    // of each id, if they were asked for
  std::optional<size_t> choice;       // if it had some
  std::vector<double> probabilities;  // of each of those
  Json details = Json::object();  // the last three, as `logprobs` and `probabilities`; the caller's to write

  bool was_cut() const { return finish == Finish::kLength || finish == Finish::kFull; }
  // `completion`, `completion_ids`, `finish_reason`, and any `reasoning_content`, `tool_calls` and details.
  Json to_json() const;
};

// Turns a sequence's draws into text as they come, and ends it at the first stop string. The tokenizer and
// the channels, which are optional, and the strings must outlive it.
class AnswerBuilder {
 public:
  AnswerBuilder(const Tokenizer* tokenizer, std::span<const std::string> stops,
                const Channels* channels = nullptr, bool ends_with_channel = false);

  // For an answer whose first space only parts it from the prompt.
  void skip_leading_spaces() { skips_spaces_ = true; }
  // For one that goes on within a text. Some tokenizers drop the space of a text's first token.
  void keep_leading_space();

  // Returns the text that is now certain. What may be the start of a stop string is held back.
  std::string push(const Draw& draw);
  // For an answer that is abandoned: what was held back.
  std::string flush();

  bool is_finished() const { return answer_.finish != Finish::kNotYet; }
  const Answer& answer() const { return answer_; }
  // So far. Only channels keep it apart from the text.
  std::string_view reasoning() const { return reader_ ? std::string_view(reader_->texts().reasoning) : ""; }

 private:
  std::string take_users_text(std::string_view piece, std::optional<TokenId> token);
  size_t find_stop(std::string_view text) const;
  size_t possible_stop() const;
  std::string settle(size_t bytes);

  const Tokenizer* tokenizer_;
  std::span<const std::string> stops_;
  const Channels* channels_;
  bool ends_with_channel_;  // the answer's, if the model closes it as it would an earlier turn's
  bool skips_spaces_ = false;
  std::optional<ChannelReader> reader_;
  std::optional<StreamDecoder> decoder_;
  std::vector<TokenId> undecoded_;  // what the decoder is holding
  std::string held_;                // decoded, and not yet in the answer
  Answer answer_;
};

}  // namespace burnish
