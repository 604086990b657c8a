#include "generate/answer.h"

#include <algorithm>

namespace burnish {

Json Answer::to_json() const {
  const char* reason = was_cut() ? "length" : finish == Finish::kStop ? "stop" : "cancelled";
  Json json = {{"completion", value_or_null(text)}, {"completion_ids", ids}, {"finish_reason", reason}};
  if (channels && !channels->reasoning.empty()) json["reasoning_content"] = channels->reasoning;
  if (!tool_calls.empty()) json["tool_calls"] = tool_calls;
  json.update(details);
  return json;
}

AnswerBuilder::AnswerBuilder(const Tokenizer* tokenizer, std::span<const std::string> stops,
                             const Channels* channels, bool ends_with_channel)
    : tokenizer_(tokenizer), stops_(stops), channels_(channels), ends_with_channel_(ends_with_channel) {
  if (tokenizer == nullptr) return;
  decoder_.emplace(*tokenizer, true);
  answer_.text.emplace();
  if (channels != nullptr) reader_.emplace(*channels);
}

void AnswerBuilder::keep_leading_space() {
  for (const TokenId token : tokenizer_->encode("a", false).ids) decoder_->push(token);
  decoder_->finish();
}

// `piece` is what the decoder gave for `token`; or, with none, at its end.
std::string AnswerBuilder::take_users_text(std::string_view piece, std::optional<TokenId> token) {
  while (skips_spaces_ && piece.starts_with(' ')) piece.remove_prefix(1);
  skips_spaces_ = skips_spaces_ && piece.empty();
  if (!reader_) return std::string(piece);
  const size_t known = reader_->texts().text.size();
  const std::string_view mark = token && tokenizer_->is_added(*token) ? tokenizer_->token(*token) : "";
  const bool is_mark = token && (tokenizer_->is_special(*token) || channels_->is_mark(mark));
  if (is_mark && piece.ends_with(mark)) piece.remove_suffix(mark.size());
  reader_->push_text(piece);
  if (is_mark) reader_->push_mark(mark);
  if (!token) reader_->finish();
  return reader_->texts().text.substr(known);
}

size_t AnswerBuilder::find_stop(std::string_view text) const {
  size_t first = std::string::npos;
  for (const std::string& stop : stops_) first = std::min(first, text.find(stop));
  return first;
}

// Where the longest end of what is held begins that more text could make a stop string.
size_t AnswerBuilder::possible_stop() const {
  for (size_t start = 0; start < held_.size(); ++start) {
    const std::string_view end = std::string_view(held_).substr(start);
    if (std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(end); }))
      return start;
  }
  return held_.size();
}

std::string AnswerBuilder::settle(size_t bytes) {
  std::string piece = held_.substr(0, bytes);
  held_.erase(0, bytes);
  *answer_.text += piece;
  return piece;
}

std::string AnswerBuilder::push(const Draw& draw) {
  answer_.ids.push_back(draw.token);
  answer_.finish = draw.finish;
  if (draw.scores) answer_.scores.push_back(*draw.scores);
  answer_.choice = draw.choice;
  answer_.probabilities = draw.probabilities;
  if (!decoder_) return "";
  // Some tokenizers do not call their end-of-turn marker special, but it is no part of the text.
  const bool is_marker = draw.finish == Finish::kStop && tokenizer_->is_added(draw.token);
  const std::string piece = is_marker ? "" : take_users_text(decoder_->push(draw.token), draw.token);
  held_ += piece;
  if (!piece.empty()) {
    undecoded_.clear();
  } else if (!stops_.empty() && !reader_) {
    undecoded_.push_back(draw.token);
  }
  // The decoder holds a run of byte tokens until it ends, and in some vocabularies a line feed is one.
  const bool has_stop = find_stop(held_ + tokenizer_->decode(undecoded_, true)) != std::string::npos;
  if (has_stop || (ends_with_channel_ && reader_ && reader_->has_ended())) answer_.finish = Finish::kStop;
  return is_finished() ? flush() : settle(possible_stop());
}

std::string AnswerBuilder::flush() {
  if (!decoder_) return "";
  held_ += take_users_text(decoder_->finish(), std::nullopt);
  if (reader_) answer_.channels = reader_->texts();
  decoder_.reset();
  return settle(find_stop(held_));
}

}  // namespace burnish
