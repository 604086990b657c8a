#include "text/tokenizer/decoder.h"

#include <optional>
#include <utility>

#include "base/strings.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizing {
namespace {

std::string replace_matches(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::string result;
  size_t done = 0;
  for (const auto [begin, end] : pattern.find_all(text)) {
    result.append(text.substr(done, begin - done)).append(content);
    done = end;
  }
  return result.append(text.substr(done));
}

// A spelling with a character outside the byte-level alphabet is an added token's, and stands for itself.
std::string byte_level_bytes(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const auto [code, length] = first_character(rest);
    const int byte = character_to_byte(code);
    if (byte < 0) return std::string(spelling);
    bytes += static_cast<char>(byte);
    rest.remove_prefix(length);
  }
  return bytes;
}

// The byte of a spelling such as "<0x0A>".
std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  return parse_number<unsigned char>(spelling.substr(3, 2), 16);
}

std::string with_replacements(std::string token, const DecoderRules& rules) {
  for (const ReplaceStep& step : rules.replacements)
    token = replace_matches(token, step.pattern, step.content);
  return token;
}

}  // namespace

std::string bytes_of_spelling(std::string_view spelling, const DecoderRules& rules) {
  const std::string token = with_replacements(std::string(spelling), rules);
  if (rules.bytes == DecoderRules::Bytes::kByteLevel) return rules.separator + byte_level_bytes(token);
  const std::optional<char> byte =
      rules.bytes == DecoderRules::Bytes::kFallback ? fallback_byte(token) : std::nullopt;
  return rules.separator + (byte ? std::string(1, *byte) : token);
}

std::string Decoder::push(std::string_view spelling) {
  std::string token(spelling);
  const bool first = std::exchange(first_, false);
  if (first && !rules_.dropped_in_first_token.empty()) {
    token = replace_all(token, rules_.dropped_in_first_token, "");
  }
  token = with_replacements(std::move(token), rules_);

  std::string text = first ? "" : rules_.separator;
  if (rules_.bytes == DecoderRules::Bytes::kByteLevel) {
    held_bytes_ += byte_level_bytes(token);
    drain_utf8(held_bytes_, text);
  } else if (const auto byte = fallback_byte(token); byte && rules_.bytes == DecoderRules::Bytes::kFallback) {
    held_bytes_ += *byte;
  } else {
    text += flush_bytes() + token;
  }
  return strip_start(std::move(text));
}

std::string Decoder::finish() { return strip_start(flush_bytes()); }

// Under byte fallback one bad byte turns its whole run into U+FFFD, byte for byte, which is why a run is held
// until it ends. At byte level, what is held is a single unfinished character.
std::string Decoder::flush_bytes() {
  std::string bytes = std::exchange(held_bytes_, {});
  if (valid_utf8_prefix(bytes) == bytes.size()) return bytes;
  const size_t count = rules_.bytes == DecoderRules::Bytes::kFallback ? bytes.size() : 1;
  std::string text;
  for (size_t i = 0; i < count; ++i) text += kReplacementCharacter;
  return text;
}

std::string Decoder::strip_start(std::string text) {
  for (; strips_left_ > 0 && text.starts_with(rules_.stripped); --strips_left_)
    text.erase(0, rules_.stripped.size());
  if (!text.empty()) strips_left_ = 0;
  return text;
}

}  // namespace burnish::tokenizing
