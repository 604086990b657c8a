#include "export/gguf_tokenizer.h"

#include <algorithm>

#include "base/strings.h"
#include "export/gguf_splitter.h"
#include "export/gguf_template.h"

namespace burnish {
namespace {

constexpr std::string_view kSpaceMark = "▁";

// llama.cpp finds the kinds 2, 3 and 4 in a text by their spelling, and prints only the last.
enum TokenKind : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

int64_t occurrences(std::string_view text, std::string_view part) {
  int64_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + part.size())) ++count;
  return count;
}

bool is_stop_token(const ChatFormat& chat, TokenId id) {
  return std::ranges::count(chat.stop_tokens, id) > 0;
}

TokenKind kind_of(TokenId id, const ChatFormat& chat, const tokenizing::BpeOptions& options) {
  const std::string_view token = chat.tokenizer.token(id);
  if (token.empty()) return kUnused;
  if (!chat.tokenizer.is_added(id)) {
    const bool is_byte =
        options.byte_fallback && token.size() == 6 && token.starts_with("<0x") && token[5] == '>';
    return is_byte ? kByte : kNormal;
  }
  if (is_stop_token(chat, id)) return kControl;
  if (id == options.unknown) return kUnknown;
  if (chat.tokenizer.is_special(id)) return kControl;
  // Gemma lists runs of marks as added tokens, but spaces reach them by merges, and they must print as
  // spaces.
  const bool only_marks = occurrences(token, kSpaceMark) * kSpaceMark.size() == token.size();
  return options.byte_fallback && only_marks ? kNormal : kUserDefined;
}

// Ollama looks for added tokens in the order of their ids, so Gemma's "\n" would cut up every "\n\n". All but
// the longest of such runs become ordinary tokens, which are joined again.
void leave_runs_to_merges(const Tokenizer& tokenizer, std::vector<int32_t>& kinds) {
  std::vector<TokenId> runs;
  for (TokenId id = 0; id < std::ssize(kinds); ++id) {
    const std::string_view token = tokenizer.token(id);
    if (kinds[id] != kUserDefined || !trim(token).empty()) continue;
    const std::optional<TokenId> longer = tokenizer.find(std::string(token.size() + 1, token[0]));
    if (longer && tokenizer.is_added(*longer) && tokenizer.token(*longer).starts_with(token))
      runs.push_back(id);
  }
  // The original can never make an ordinary token that holds an added one, so the joining must not either.
  for (TokenId id = 0; id < std::ssize(kinds); ++id) {
    const std::string_view token = tokenizer.token(id);
    const auto is_inside = [&](TokenId run) { return token.find(tokenizer.token(run)) != std::string::npos; };
    if (kinds[id] == kNormal && std::ranges::any_of(runs, is_inside)) kinds[id] = kUnused;
  }
  for (const TokenId id : runs) kinds[id] = kNormal;
}

// Gemma 3's text models list an image token for which they have no row.
void check_tokens_past_rows(const ChatFormat& chat, int64_t rows, const Log& log) {
  const Tokenizer& tokenizer = chat.tokenizer;
  if (tokenizer.size() <= rows) return;
  const std::vector<TokenId> prompt = tokenizer.encode(chat.sample_prompt(), true).ids;
  for (TokenId id = rows; id < tokenizer.size(); ++id) {
    if (tokenizer.is_added(id) && !is_stop_token(chat, id) && std::ranges::count(prompt, id) == 0) continue;
    throw InputError(
        "{}: the token {} has the id {}, but the model's vocab_size is {}. Give the tokenizer that the model "
        "was trained with, as @model.tokenizer",
        (chat.folder / "tokenizer.json").string(), excerpt(tokenizer.token(id)), id, rows);
  }
  log.info("The model has no row for {} of the tokenizer, such as {}, which the GGUF leaves out",
           counted(tokenizer.size() - rows, "added token"), excerpt(tokenizer.token(rows)));
}

void describe_merges(const Tokenizer& tokenizer, std::span<const tokenizing::Merge> merges,
                     GgufMetadata& metadata) {
  metadata.add_texts("tokenizer.ggml.merges", merges.size(), [&](size_t rank) {
    return fmt::format("{} {}", tokenizer.token(merges[rank].left), tokenizer.token(merges[rank].right));
  });
}

// SentencePiece joins the two neighbours that make the token of the highest score. So a token scores by the
// first merge that makes it, and one that no merge makes comes last.
std::vector<float> scores_from_merges(std::span<const tokenizing::Merge> merges, int64_t rows) {
  std::vector<float> scores(rows, -1e9F);
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    if (merges[rank].result < rows) scores[merges[rank].result] = static_cast<float>(-rank);
  }
  return scores;
}

// llama.cpp puts a space before every run of ordinary text, or before none. Tokenizers have further ways,
// such as Mistral's, which marks only a run at the very start. So this counts what happens in a conversation.
bool marks_runs_of_text(const ChatFormat& chat, const Log& log) {
  const std::string prompt = chat.sample_prompt();
  const Encoding encoding = chat.tokenizer.encode(prompt, false);
  int64_t runs = 0;
  int64_t marked = 0;
  for (size_t begin = 0, end = 0; begin < encoding.ids.size(); begin = end + 1) {
    int64_t marks = 0;
    for (end = begin; end < encoding.ids.size() && !chat.tokenizer.is_added(encoding.ids[end]); ++end)
      marks += occurrences(chat.tokenizer.token(encoding.ids[end]), kSpaceMark);
    if (end == begin) continue;
    const size_t first = encoding.spans[begin].begin;
    const std::string text = prompt.substr(first, encoding.spans[end - 1].end - first);
    ++runs;
    marked += marks > occurrences(text, " ") + occurrences(text, kSpaceMark) ? 1 : 0;
  }
  const bool marks_runs = 2 * marked > runs;
  if (marked != 0 && marked != runs) {
    log.warn(
        "the tokenizer puts a space before {} of the {} runs of text in a short conversation, and llama.cpp "
        "can only do so for all or none. Its ids will differ in those places",
        marked, runs);
  } else if (!marks_runs &&
             chat.tokenizer.token(chat.tokenizer.encode("a", false).ids.at(0)).starts_with(kSpaceMark)) {
    log.info("In llama.cpp, start a prompt that is not a conversation with a space, as this tokenizer would");
  }
  return marks_runs;
}

void describe_special_tokens(const ChatFormat& chat, std::optional<TokenId> unknown, int64_t rows,
                             GgufMetadata& metadata, const Log& log) {
  const Tokenizer& tokenizer = chat.tokenizer;
  const auto add_id = [&](std::string_view role, std::optional<TokenId> id) {
    if (id && *id < rows) metadata.add_count(fmt::format("tokenizer.ggml.{}_token_id", role), *id);
  };
  add_id("bos", tokenizer.bos());
  add_id("padding", tokenizer.pad());
  add_id("unknown", unknown);

  // Three keys end a generation. The first must be the tokenizer's EOS, which templates call eos_token.
  std::vector<TokenId> stops = chat.stop_tokens;
  std::stable_partition(stops.begin(), stops.end(), [&](TokenId id) { return id == tokenizer.eos(); });
  constexpr std::array kStopRoles = {"eos", "eot", "eom"};
  for (size_t i = 0; i < stops.size(); ++i) {
    if (i < kStopRoles.size()) {
      add_id(kStopRoles[i], stops[i]);
    } else {
      log.info("llama.cpp reads three stop tokens from a GGUF, so it may not stop at {}; Ollama will",
               excerpt(tokenizer.token(stops[i])));
    }
  }
  if (!stops.empty()) metadata.add_integers("tokenizer.ggml.eos_token_ids", stops);  // which Ollama reads
  metadata.add_flag("tokenizer.ggml.add_bos_token", chat.starts_with_bos());
  metadata.add_flag("tokenizer.ggml.add_eos_token", false);  // it would end every prompt
}

}  // namespace

void describe_tokenizer(const ChatFormat& chat, int64_t rows, GgufMetadata& metadata, const Log& log) {
  check_tokens_past_rows(chat, rows, log);
  const Tokenizer& tokenizer = chat.tokenizer;
  const tokenizing::TokenizerFile file = tokenizing::read_tokenizer_file(chat.folder / "tokenizer.json");
  const std::span<const tokenizing::Merge> merges = file.model.merges();
  std::vector<int32_t> kinds(rows);
  for (TokenId id = 0; id < rows; ++id) kinds[id] = kind_of(id, chat, file.model.options());
  for (const TokenId id : chat.chat_template.markup_tokens(tokenizer)) {
    if (id < rows && !is_stop_token(chat, id)) kinds[id] = kUserDefined;
  }
  if (is_byte_level(file)) {
    metadata.add_text("tokenizer.ggml.model", "gpt2");
    metadata.add_text("tokenizer.ggml.pre", gguf_splitter_name(file, log));
    describe_merges(tokenizer, merges, metadata);
  } else if (chat.has_gemma4_vocabulary()) {
    check_sentencepiece_style(file, log);
    metadata.add_text("tokenizer.ggml.model", "gemma4");
    describe_merges(tokenizer, merges, metadata);
    metadata.add_numbers("tokenizer.ggml.scores", scores_from_merges(merges, rows));
    metadata.add_flag("tokenizer.ggml.add_space_prefix", false);
    if (!chat.sample_prompt().starts_with(tokenizer.token(tokenizer.bos().value_or(0))))
      log.warn("llama.cpp puts a BOS before Gemma 4's prompts, and training put none there");
  } else {
    check_sentencepiece_style(file, log);
    metadata.add_text("tokenizer.ggml.model", "llama");
    metadata.add_text("tokenizer.ggml.pre", "default");
    metadata.add_numbers("tokenizer.ggml.scores", scores_from_merges(merges, rows));
    const bool adds_spaces = marks_runs_of_text(chat, log);
    metadata.add_flag("tokenizer.ggml.add_space_prefix", adds_spaces);
    if (!adds_spaces) leave_runs_to_merges(tokenizer, kinds);  // or the space after them would be lost
  }

  metadata.add_texts("tokenizer.ggml.tokens", rows, [&](size_t id) {
    return kinds[id] == kUnused ? fmt::format("[PAD{}]", id) : std::string(tokenizer.token(id));
  });
  metadata.add_integers("tokenizer.ggml.token_type", kinds);
  describe_special_tokens(chat, file.model.options().unknown, rows, metadata, log);

  if (!chat.is_for_chat) return;
  metadata.add_text("tokenizer.chat_template",
                    template_for_llama_cpp(chat.chat_template.source(), tokenizer, log));
  if (const std::optional<std::string> source = chat.chat_template.tool_use_source()) {
    metadata.add_text("tokenizer.chat_template.tool_use", template_for_llama_cpp(*source, tokenizer, {}));
    metadata.add_texts("tokenizer.chat_templates", 1, [](size_t) { return "tool_use"; });
  }
}

std::string gguf_model_name(std::string name, const ChatFormat& chat, const Log& log) {
  const Tokenizer& tokenizer = chat.tokenizer;
  const std::string prompt = chat.sample_prompt();
  const Encoding encoding = tokenizer.encode(prompt, false);
  bool swallows = false;
  for (const TokenId id : encoding.ids) {
    swallows |= tokenizer.is_added(id) &&
                tokenizer.encode(fmt::format("{} ", tokenizer.token(id)), false).ids.size() == 1;
  }
  // Under that name, llama.cpp also refuses a vocabulary that lacks one of these.
  const bool has_phi_tokens =
      std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>"},
                          [&](const char* token) { return tokenizer.find(token).has_value(); });
  const auto find_mention = [&] {
    return std::min(ascii_lower(name).find("phi-3"), ascii_lower(name).find("phi3"));
  };
  if (swallows && has_phi_tokens) return find_mention() == std::string::npos ? name + " (phi3 tokens)" : name;
  if (swallows) {
    log.warn(
        "the tokenizer's special tokens swallow the white space after them, and llama.cpp's will not. Where "
        "white space follows one, the ids will differ");
  }
  for (size_t at = find_mention(); at != std::string::npos; at = find_mention()) name.insert(at + 3, " ");
  return name;
}

}  // namespace burnish
