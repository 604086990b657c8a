#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/token_roles.h"
#include "text/tokenizer/tokenizer_file.h"

namespace burnish {
namespace tokenizing {
namespace {

// Positions take 32 bits, also after the steps have lengthened the text.
constexpr size_t kMaxTextBytes = size_t{1} << 28;

fs::path find_tokenizer_file(const fs::path& folder) {
  fs::path path = folder / "tokenizer.json";
  if (is_taken(path)) return path;
  for (const char* other : {"tokenizer.model", "vocab.json", "tekken.json"}) {
    if (!is_there(folder / other)) continue;
    throw InputError(
        "{0} has {1} but no tokenizer.json, the only form that is read. Transformers converts it: "
        "AutoTokenizer.from_pretrained(\"{0}\").save_pretrained(\"{0}\")",
        folder.string(), other);
  }
  throw InputError(
      "{} does not exist. Copy the tokenizer's files there from the model that the weights came from",
      path.string());
}

void check_text(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    throw InputError("a text of {} is too long to tokenize. Cut it into parts of {} at most",
                     format_bytes(text.size()), format_bytes(kMaxTextBytes));
  }
  if (const size_t valid = valid_utf8_prefix(text); valid < text.size()) {
    throw InputError("the text is not valid UTF-8: byte {} is 0x{:02x}. Convert it to UTF-8", valid,
                     static_cast<unsigned char>(text[valid]));
  }
}

std::string normalize(const std::vector<Step>& normalizer, std::string_view text) {
  std::string result;
  StepRunner(normalizer, [&](TracedText normalized) {
    result = normalized.bytes;
  }).run(TracedBuffer(text).text());
  return result;
}

// Encodes the added tokens in `text`, and sends what lies between them on to `rest`.
void encode_added(const AddedTokenFinder& finder, TracedText text, std::span<const size_t> guards,
                  StepRunner& rest, Encoding& encoding) {
  const auto is_guarded = [&](size_t begin, size_t end) {
    const Origin origin = text.slice(begin, end).origin();
    const auto guard = std::ranges::upper_bound(guards, origin.begin);
    return guard != guards.end() && *guard <= origin.end;
  };
  for (const AddedTokenFinder::Piece& piece : finder.split(text.bytes, is_guarded)) {
    const TracedText part = text.slice(piece.begin, piece.end);
    if (piece.id == AddedTokenFinder::kPlainText) {
      rest.run(part);
    } else {
      encoding.ids.push_back(piece.id);
      encoding.spans.push_back({part.origin().begin, part.origin().end});
    }
  }
}

void append_frame(const std::vector<TokenId>& ids, size_t position, Encoding& encoding) {
  encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
  encoding.spans.resize(encoding.ids.size(), {position, position});
}

}  // namespace
}  // namespace tokenizing

struct Tokenizer::Pipeline {
  struct Added {
    std::string content;
    std::string matched;  // what it stands for in a text and decodes to: normalized, if its flag says so
    bool special = false;
  };

  Pipeline(const fs::path& folder, tokenizing::TokenizerFile file)
      : normalizer(tokenizing::read_normalizer(file.root["normalizer"])),
        pre_tokenizer(tokenizing::read_pre_tokenizer(file.root["pre_tokenizer"])),
        model(std::move(file.model)),
        decoder(tokenizing::read_decoder(file.root["decoder"])) {
    tokenizing::TokenRoles roles = read_token_roles(folder, file.root["added_tokens"], model.vocabulary());
    named = std::move(roles.named);
    std::vector<tokenizing::AddedToken> raw;
    std::vector<tokenizing::AddedToken> normalized;
    for (tokenizing::AddedToken& token : roles.added) {
      added_ids.emplace(token.content, token.id);
      const std::string matched =
          token.normalized ? tokenizing::normalize(normalizer, token.content) : token.content;
      added.emplace(token.id, Added{std::exchange(token.content, matched), matched, token.special});
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    raw_tokens = tokenizing::AddedTokenFinder(std::move(raw));
    normalized_tokens = tokenizing::AddedTokenFinder(std::move(normalized));
    frame = read_post_processor(file.root["post_processor"], size());
  }

  TokenId size() const {
    return std::max(model.vocabulary().size(), added.empty() ? 0 : added.rbegin()->first + 1);
  }

  std::optional<TokenId> find(std::string_view token) const {
    const auto entry = added_ids.find(token);
    return entry != added_ids.end() ? entry->second : model.vocabulary().find(token);
  }

  const Added* find_added(TokenId id) const {
    const auto entry = added.find(id);
    return entry != added.end() ? &entry->second : nullptr;
  }

  std::optional<TokenId> find_named(const std::string& role) const {
    const auto entry = named.find(role);
    return entry != named.end() ? find(entry->second) : std::nullopt;
  }

  // In the order in which a text meets them.
  tokenizing::AddedTokenFinder raw_tokens;
  std::vector<tokenizing::Step> normalizer;
  tokenizing::AddedTokenFinder normalized_tokens;
  std::vector<tokenizing::Step> pre_tokenizer;
  tokenizing::Bpe model;
  tokenizing::Frame frame;
  tokenizing::DecoderRules decoder;

  // Apart from the model's vocabulary, so that the model cannot make an added token out of plain text.
  std::map<TokenId, Added> added;
  std::map<std::string, TokenId, std::less<>> added_ids;
  std::map<std::string, std::string> named;
};

Tokenizer Tokenizer::load(const fs::path& folder) {
  return Tokenizer(std::make_shared<Pipeline>(
      folder, tokenizing::read_tokenizer_file(tokenizing::find_tokenizer_file(folder))));
}

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline, std::vector<TokenId> never_skipped)
    : pipeline_(std::move(pipeline)), never_skipped_(std::move(never_skipped)) {}
Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;

Encoding Tokenizer::encode(std::string_view text, bool add_special_tokens,
                           std::span<const size_t> guards) const {
  using tokenizing::StepRunner;
  using tokenizing::TracedText;
  tokenizing::check_text(text);
  const Pipeline& pipeline = *pipeline_;
  Encoding encoding;
  tokenizing::Bpe::Workspace workspace;
  StepRunner pre_tokenizer(pipeline.pre_tokenizer,
                           [&](TracedText word) { pipeline.model.encode(word, workspace, encoding); });
  StepRunner normalizer(pipeline.normalizer, [&](TracedText normalized) {
    tokenizing::encode_added(pipeline.normalized_tokens, normalized, guards, pre_tokenizer, encoding);
  });

  if (add_special_tokens) tokenizing::append_frame(pipeline.frame.before, 0, encoding);
  tokenizing::encode_added(pipeline.raw_tokens, tokenizing::TracedBuffer(text).text(), guards, normalizer,
                           encoding);
  if (add_special_tokens) tokenizing::append_frame(pipeline.frame.after, text.size(), encoding);
  return encoding;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  StreamDecoder decoder(*this, skip_special_tokens);
  std::string text;
  for (const TokenId id : ids) text += decoder.push(id);
  return text += decoder.finish();
}

std::string Tokenizer::bytes_of(TokenId id) const {
  const Pipeline::Added* added = pipeline_->find_added(id);
  const std::string_view spelling = added != nullptr ? added->matched : token(id);
  return spelling.empty() ? "" : tokenizing::bytes_of_spelling(spelling, pipeline_->decoder);
}

Tokenizer Tokenizer::never_skipping(std::vector<TokenId> ids) const {
  return Tokenizer(pipeline_, std::move(ids));
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const { return pipeline_->find(token); }

std::string_view Tokenizer::token(TokenId id) const {
  const Pipeline::Added* added = pipeline_->find_added(id);
  return added != nullptr ? added->content : pipeline_->model.vocabulary().spelling(id);
}

bool Tokenizer::is_special(TokenId id) const { return is_added(id) && pipeline_->find_added(id)->special; }

bool Tokenizer::is_added(TokenId id) const { return pipeline_->added.contains(id); }

std::vector<TokenId> Tokenizer::special_ids() const {
  std::vector<TokenId> ids;
  for (const auto& [id, token] : pipeline_->added) {
    if (token.special) ids.push_back(id);
  }
  return ids;
}

std::optional<TokenId> Tokenizer::bos() const { return pipeline_->find_named("bos_token"); }
std::optional<TokenId> Tokenizer::eos() const { return pipeline_->find_named("eos_token"); }
std::optional<TokenId> Tokenizer::pad() const { return pipeline_->find_named("pad_token"); }

const std::map<std::string, std::string>& Tokenizer::special_tokens() const { return pipeline_->named; }

int64_t Tokenizer::size() const { return pipeline_->size(); }

size_t Tokenizer::memory_bytes() const {
  constexpr size_t kBytesPerAddedToken = 240;  // a node in each of two maps, with the allocator's overhead
  return sizeof(Pipeline) + pipeline_->model.memory_bytes() + pipeline_->raw_tokens.memory_bytes() +
         pipeline_->normalized_tokens.memory_bytes() + pipeline_->added.size() * kBytesPerAddedToken;
}

struct StreamDecoder::State {
  const Tokenizer::Pipeline& pipeline;
  bool skip_special_tokens;
  std::vector<TokenId> never_skipped;
  tokenizing::Decoder decoder;
};

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, bool skip_special_tokens)
    : state_(new State{*tokenizer.pipeline_, skip_special_tokens, tokenizer.never_skipped_,
                       tokenizing::Decoder(tokenizer.pipeline_->decoder)}) {}
StreamDecoder::~StreamDecoder() = default;
StreamDecoder::StreamDecoder(StreamDecoder&&) noexcept = default;
StreamDecoder& StreamDecoder::operator=(StreamDecoder&&) noexcept = default;

std::string StreamDecoder::push(TokenId id) {
  const Tokenizer::Pipeline::Added* added = state_->pipeline.find_added(id);
  if (added != nullptr && added->special && state_->skip_special_tokens &&
      std::ranges::count(state_->never_skipped, id) == 0)
    return "";
  const std::string_view spelling =
      added != nullptr ? added->matched : state_->pipeline.model.vocabulary().spelling(id);
  return spelling.empty() ? "" : state_->decoder.push(spelling);
}

std::string StreamDecoder::finish() { return state_->decoder.finish(); }

}  // namespace burnish
