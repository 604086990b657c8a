#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace burnish {

// The bytes [begin, end) of a text.
struct ByteSpan {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const ByteSpan&) const = default;
};

struct Encoding {
  std::vector<TokenId> ids;
  // For each token, the whole characters of the original text that it came from. The tokens that share a
  // character share its span. An added token's span includes the white space that it stripped. A mark put
  // before a word has the span of the word's first character. What the post-processor adds has an empty
  // span at the start or the end of the text.
  std::vector<ByteSpan> spans;
};

// A BPE tokenizer that gives the ids of Hugging Face's `tokenizers`. Immutable, so threads may share it.
class Tokenizer {
 public:
  // Reads tokenizer.json and, where they exist, tokenizer_config.json and special_tokens_map.json.
  // Anything malformed, inconsistent or unsupported is an InputError.
  static Tokenizer load(const std::filesystem::path& folder);

  ~Tokenizer();
  Tokenizer(Tokenizer&& other) noexcept;
  Tokenizer& operator=(Tokenizer&& other) noexcept;

  // `add_special_tokens` asks for the BOS and EOS that the model puts around a text. Added tokens in the text
  // are recognized, except one whose first character ends at any of `guards`, which ascend: that is tokenized
  // as ordinary text. Text that is not UTF-8 is an InputError.
  Encoding encode(std::string_view text, bool add_special_tokens, std::span<const size_t> guards = {}) const;

  // Always UTF-8: bytes that form no character become U+FFFD. Ids without a token decode to nothing.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = false) const;
  // What a token adds in the middle of a text. That may be part of a character.
  std::string bytes_of(TokenId id) const;
  // The same tokenizer, but for writing out these special tokens when it skips the others. It is cheap.
  Tokenizer never_skipping(std::vector<TokenId> ids) const;

  // Tokens are spelled as in tokenizer.json. An id without a token has an empty spelling.
  std::optional<TokenId> find(std::string_view token) const;
  std::string_view token(TokenId id) const;
  bool is_special(TokenId id) const;
  bool is_added(TokenId id) const;
  std::vector<TokenId> special_ids() const;

  std::optional<TokenId> bos() const;
  std::optional<TokenId> eos() const;
  std::optional<TokenId> pad() const;
  // "bos_token" -> "<s>" and so on: the variables that Transformers hands to a chat template.
  const std::map<std::string, std::string>& special_tokens() const;

  // One more than the largest id.
  int64_t size() const;
  size_t memory_bytes() const;

 private:
  friend class StreamDecoder;
  struct Pipeline;

  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline, std::vector<TokenId> never_skipped = {});

  std::shared_ptr<const Pipeline> pipeline_;
  std::vector<TokenId> never_skipped_;
};

// Decodes a token at a time. No piece splits a character, and the pieces join to Tokenizer::decode's text.
// The tokenizer must outlive the decoder.
class StreamDecoder {
 public:
  StreamDecoder(const Tokenizer& tokenizer, bool skip_special_tokens);
  ~StreamDecoder();
  StreamDecoder(StreamDecoder&& other) noexcept;
  StreamDecoder& operator=(StreamDecoder&& other) noexcept;

  // The text that this token settles, which may be none: a run of fallback bytes is held until it ends.
  std::string push(TokenId id);
  // What was held back. Call it once, after the last token.
  std::string finish();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace burnish
