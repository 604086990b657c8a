#include "model/adapter/beyond_lora.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/adapter/module_pattern.h"

namespace burnish {
namespace {

// Whether `name` is the end of the parameter's module, or of one that holds it.
bool lies_under(const ModelSpec& model, const Parameter& parameter, const std::string& name) {
  if (parameter.is_table()) return table_named(name) == table_named(parameter.module);
  for (std::string path = parameter.module;; path.resize(path.rfind('.'))) {
    if (ends_in(model.module_prefix + path, name) || ends_in("model." + path, name)) return true;
    if (path.find('.') == std::string::npos) return false;
  }
}

}  // namespace

std::optional<size_t> table_named(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  if (last == "embed_tokens") return kEmbeddingTable;
  return last == "lm_head" ? std::optional(kHeadTable) : std::nullopt;
}

void save_modules(const ModelSpec& model, const std::vector<std::string>& names, std::string_view key,
                  AdapterSpec& adapter) {
  ParameterTable table = list_parameters(model);
  if (model.tied_head) table.push_back(list_tables(model)[kHeadTable]);
  adapter.saved_names = names;
  for (const std::string& name : names) {
    bool is_known = false;
    for (const Parameter& parameter : table) {
      if (!lies_under(model, parameter, name)) continue;
      if (parameter.is_stack() || parameter.is_buffer)
        throw InputError(
            "{}: '{}' holds {}, which only @model.tuning=full trains whole. Name a smaller module", key,
            excerpt(name), parameter.module);
      adapter.whole.insert(parameter.module);
      is_known = true;
    }
    if (!is_known)
      throw InputError(
          "{}: '{}' is not a module of this model. Choose one such as embed_tokens, lm_head or {}", key,
          excerpt(name), model.final_norm);
  }
  if (adapter.keeps_tie && model.tied_head && adapter.whole.erase("lm_head") > 0)
    adapter.whole.insert("embed_tokens");
  const Parameter* first = nullptr;
  for (const Parameter& parameter : table) {
    if (parameter.role != Parameter::Role::kProjection) continue;
    if (parameter.projection == 0) first = &parameter;
    if (first != nullptr && adapter.has_whole(parameter) != adapter.has_whole(*first))
      throw InputError("{}: {} and {} run as one product. Name both, or neither", key, first->local_name,
                       parameter.local_name);
  }
}

std::array<std::vector<TokenId>, 2> read_token_indices(const Json& indices, int64_t vocabulary,
                                                       std::string_view key) {
  std::array<std::vector<TokenId>, 2> rows;
  if (indices.is_null()) return rows;
  const Json by_table = indices.is_object() ? indices : Json{{"embed_tokens", indices}};
  for (const auto& [name, list] : by_table.items()) {
    const std::optional<size_t> table = table_named(name);
    if (!table || !list.is_array())
      throw InputError("{}: expected a list of token ids, or a map of embed_tokens and lm_head to such lists",
                       key);
    std::set<TokenId> seen;
    for (const Json& id : list) {
      if (!id.is_number_integer() || id < 0 || id >= vocabulary || !seen.insert(id.get<TokenId>()).second)
        throw InputError("{} has {}. Give each id once, from 0 to {}", key, excerpt(dump_json(id)),
                         vocabulary - 1);
      rows[*table].push_back(id);
    }
  }
  return rows;
}

Json token_indices_of(const ModelSpec& model, const AdapterSpec& adapter) {
  const auto& [embedding, head] = adapter.tables;
  if (head.rows.empty() || adapter.shares_table(model))
    return embedding.rows.empty() ? Json() : Json(embedding.rows);
  Json by_table = {{"embed_tokens", embedding.rows}, {"lm_head", head.rows}};
  if (embedding.rows.empty()) by_table.erase("embed_tokens");
  return by_table;
}

}  // namespace burnish
