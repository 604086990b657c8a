#include "loading/new_tokens.h"

#include <algorithm>

#include "base/strings.h"

namespace burnish {
namespace {

void edit_json_file(const fs::path& file, const std::function<void(Json&)>& edit) {
  Json content = is_there(file) ? read_json_object(file) : Json::object();
  edit(content);
  write_file(file, dump_json(content));
}

TextFiles add_tokens(const TextFiles& text, const NewTokens& tokens, const ModelSource& source,
                     const Log& log) {
  const auto folder = std::make_shared<ScratchFolder>();
  write_with_tokens(text, tokens, folder->path());
  TextFiles added = read_text_files(folder->path(), source, log);
  added.own_folder = folder;
  return added;
}

}  // namespace

// A tokenizer may have tokens that only its config names, and the new ones' ids come after those.
void write_with_tokens(const TextFiles& text, const NewTokens& added, const fs::path& folder) {
  const std::vector<std::string>& tokens = added.texts;
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json",
        "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"}) {
    if (!is_there(text.folder / name)) continue;
    fs::create_directories((folder / name).parent_path());
    write_copy(folder / name, text.folder / name);
  }
  Json by_id = Json::object();
  edit_json_file(folder / "tokenizer.json", [&](Json& file) {
    Json& listed = file["added_tokens"];
    std::set<int64_t> known;
    for (const Json& token : listed) known.insert(token.at("id").get<int64_t>());
    for (TokenId id = 0; id < text.tokenizer.size() + std::ssize(tokens); ++id) {
      const bool is_new = id >= text.tokenizer.size();
      if (!is_new && (!text.tokenizer.is_added(id) || known.contains(id))) continue;
      const std::string content =
          is_new ? tokens[id - text.tokenizer.size()] : std::string(text.tokenizer.token(id));
      Json entry = {{"content", content},
                    {"single_word", false},
                    {"lstrip", false},
                    {"rstrip", false},
                    {"normalized", false},
                    {"special", is_new ? added.special.contains(content) : text.tokenizer.is_special(id)}};
      if (is_new) by_id[std::to_string(id)] = entry;
      entry["id"] = id;
      listed.push_back(std::move(entry));
    }
  });
  edit_json_file(folder / "tokenizer_config.json", [&](Json& config) {
    if (config.contains("added_tokens_decoder")) config["added_tokens_decoder"].update(by_id);
    if (added.eos) config["eos_token"] = *added.eos;
  });
  if (const fs::path map = folder / "special_tokens_map.json"; added.eos && is_there(map))
    edit_json_file(map, [&](Json& roles) { roles["eos_token"] = *added.eos; });
}

TextFiles with_new_tokens(TextFiles text, const ModelSource& source, const Log& log) {
  std::vector<std::string> missing;
  std::set<std::string> seen;
  for (const std::string& token : source.new_tokens) {
    if (trim(token).empty()) throw InputError("@model.new_tokens has a token with no text. Remove it");
    if (!text.tokenizer.find(token) && seen.insert(token).second) missing.push_back(token);
  }
  if (missing.empty()) return text;
  if (source.adapter)
    throw InputError(
        "@model.new_tokens: the adapter has no {}. Merge it by `burnish export`, and add the token to the "
        "result",
        excerpt(missing.front()));

  // A template that is given by name is written for the tokens that there are.
  const TextFiles trial = add_tokens(text, {missing, seen}, source, {});
  const std::vector<TokenId> markup = trial.chat_template.markup_tokens(trial.tokenizer);
  const std::vector<TokenId> ends = trial.chat_template.end_of_turn_tokens(trial.tokenizer);
  const bool writes_eos = trial.chat_template.source().find("eos_token") != std::string::npos;
  std::set<std::string> special;
  std::optional<std::string> eos;
  for (const std::string& token : missing) {
    const TokenId id = *trial.tokenizer.find(token);
    const bool ends_turn = std::ranges::count(ends, id) > 0;
    if (ends_turn || std::ranges::count(markup, id) > 0) special.insert(token);
    if (ends_turn && !writes_eos && !eos) eos = token;
  }
  return add_tokens(text, {missing, special, eos}, source, log);
}

}  // namespace burnish
