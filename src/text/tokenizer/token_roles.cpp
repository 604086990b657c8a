#include "text/tokenizer/token_roles.h"

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace burnish::tokenizing {
namespace {

// What Transformers' tokenizer classes assume where the files say nothing. GPT-2's files name no token at
// all.
struct ClassDefaults {
  std::string_view tokenizer_class;
  std::string_view model_type;
  std::array<const char*, 5> tokens;  // by kDefaultedNames
};

constexpr std::array kDefaultedNames{"bos_token", "eos_token", "unk_token", "pad_token", "mask_token"};
constexpr ClassDefaults kClassDefaults[] = {
    {"GPT2Tokenizer", "gpt2", {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>", "", ""}},
    {"LlamaTokenizer", "llama", {"<s>", "</s>", "<unk>", "", ""}},
    {"Qwen2Tokenizer", "qwen", {"", "<|endoftext|>", "<|endoftext|>", "<|endoftext|>", ""}},
    {"Qwen3_5Tokenizer", "qwen3_5", {"", "<|endoftext|>", "<|endoftext|>", "<|endoftext|>", ""}},
    {"GemmaTokenizer", "gemma", {"<bos>", "<eos>", "<unk>", "<pad>", "<mask>"}},
};

const ClassDefaults* find_class_defaults(const std::filesystem::path& folder, const Field& config) {
  const std::string name = config["tokenizer_class"].string_or("");
  const std::string type =
      name.empty() ? Field::read_if_exists(folder / "config.json")["model_type"].string_or("") : "";
  for (const ClassDefaults& defaults : kClassDefaults) {
    if (name.starts_with(defaults.tokenizer_class) || type.starts_with(defaults.model_type)) return &defaults;
  }
  return nullptr;
}

// A token is given as its text, or as an object with flags.
AddedToken read_added_token(const Field& field, bool special_by_default) {
  if (field.is_string()) return {.content = field.string(), .special = special_by_default};
  AddedToken token{.content = field["content"].string()};
  token.special = field["special"].flag_or(special_by_default);
  token.normalized = field["normalized"].flag_or(!token.special);
  token.single_word = field["single_word"].flag_or(false);
  token.strip_left = field["lstrip"].flag_or(false);
  token.strip_right = field["rstrip"].flag_or(false);
  return token;
}

// Collects added tokens. The first file to list a token decides its flags.
class RoleCollector {
 public:
  explicit RoleCollector(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), next_id_(vocabulary.size()) {}

  // `tokenizers` numbers new tokens in turn, whatever ids the file states. Where the two disagree, one of
  // them is not what the model was trained with.
  void add_numbered(const Field& field, TokenId stated_id) {
    AddedToken token = read_added_token(field, false);
    if (token.content.empty()) field.fail("an added token may not be empty. Remove it");
    const std::optional<TokenId> known = find(token.content);
    token.id = known ? *known : next_id_++;
    if (token.id != stated_id) {
      field.fail(
          "\"{}\" is given the id {}, but {} {}. Take all of the tokenizer's files from one revision of the "
          "model",
          excerpt(token.content), stated_id, known ? "it already has the id" : "the next free id is",
          token.id);
    }
    keep(std::move(token));
  }

  // Returns the token's text. A new one gets the next id, as in Transformers; but the model has never seen
  // it, so a token that every row would hold `must_exist`.
  std::string add_special(const Field& field, bool must_exist = false) {
    AddedToken token = read_added_token(field, true);
    const std::optional<TokenId> id = find(token.content);
    if (!id && must_exist) {
      field.fail("\"{}\" is not one of the tokenizer's tokens. Name one that is, or remove this entry",
                 excerpt(token.content));
    }
    token.id = id ? *id : next_id_++;
    return keep(std::move(token));
  }

  void name(const std::string& role, const Field& field) {
    if (!field || read_added_token(field, true).content.empty()) return;
    roles_.named[role] = add_special(field, role == "bos_token" || role == "eos_token");
  }

  void name_if_known(const std::string& role, const std::string& content) {
    if (const auto id = find(content))
      roles_.named[role] = keep({.content = content, .id = *id, .special = true});
  }

  // A folder made by hand may give its EOS only in the model's config.
  void name_eos_if_unnamed(const Field& ids) {
    if (roles_.named.contains("eos_token") || !ids || (ids.is_list() && ids.items().empty())) return;
    const TokenId id = (ids.is_list() ? ids.items().front() : ids).index(Vocabulary::kMaxSize);
    const auto added =
        std::find_if(ids_.begin(), ids_.end(), [&](const auto& entry) { return entry.second == id; });
    if (added != ids_.end()) roles_.named["eos_token"] = added->first;
  }

  TokenRoles take() { return std::move(roles_); }

 private:
  std::optional<TokenId> find(const std::string& content) const {
    const auto added = ids_.find(content);
    return added != ids_.end() ? added->second : vocabulary_.find(content);
  }

  std::string keep(AddedToken token) {
    const auto [entry, is_new] = ids_.emplace(token.content, token.id);
    if (is_new) roles_.added.push_back(std::move(token));
    return entry->first;
  }

  const Vocabulary& vocabulary_;
  TokenId next_id_;
  std::map<std::string, TokenId> ids_;
  TokenRoles roles_;
};

// In order of id, which the keys of a JSON object need not be.
std::map<TokenId, Field> read_numbered_tokens(const Field& decoder) {
  std::map<TokenId, Field> tokens;
  for (const auto& [key, field] : decoder.members()) {
    const std::optional<TokenId> id = parse_number<TokenId>(key);
    if (!id) field.fail("expected a token's id as the key. Correct the file, or download it again");
    tokens.emplace(*id, field);
  }
  return tokens;
}

// The keys of tokenizer_config.json. As in Transformers, special_tokens_map.json overrides them only in a
// folder from before added_tokens_decoder existed.
std::map<std::string, Field> read_settings(const std::filesystem::path& folder, const Field& config) {
  std::map<std::string, Field> settings;
  for (const auto& [key, field] : config.members()) settings.emplace(key, field);
  if (config["added_tokens_decoder"]) return settings;
  for (const auto& [key, field] : Field::read_if_exists(folder / "special_tokens_map.json").members()) {
    settings.insert_or_assign(key, field);
  }
  return settings;
}

}  // namespace

TokenRoles read_token_roles(const std::filesystem::path& folder, const Field& listed,
                            const Vocabulary& vocabulary) {
  const Field config = Field::read_if_exists(folder / "tokenizer_config.json");
  RoleCollector collector(vocabulary);
  for (const Field& field : listed.items())
    collector.add_numbered(field, field["id"].index(Vocabulary::kMaxSize));
  for (const auto& [id, field] : read_numbered_tokens(config["added_tokens_decoder"]))
    collector.add_numbered(field, id);

  const std::map<std::string, Field> settings = read_settings(folder, config);
  for (const auto& [key, field] : settings) {
    if (key.ends_with("_token") && !field.is_flag()) collector.name(key, field);
    if (key != "additional_special_tokens" && key != "extra_special_tokens") continue;
    if (field.is_object()) {
      for (const auto& [role, token] : field.members()) collector.name(role, token);
    } else {
      for (const Field& token : field.items()) collector.add_special(token);
    }
  }
  if (const ClassDefaults* defaults = find_class_defaults(folder, config)) {
    for (size_t i = 0; i < kDefaultedNames.size(); ++i) {
      if (!settings.contains(kDefaultedNames[i]))
        collector.name_if_known(kDefaultedNames[i], defaults->tokens[i]);
    }
  }
  collector.name_eos_if_unnamed(Field::read_if_exists(folder / "config.json")["eos_token_id"]);
  return collector.take();
}

}  // namespace burnish::tokenizing
