#include "model/adapter/adapter_spec.h"

#include <algorithm>

#include "model/checkpoint.h"
#include "model/vision/spec.h"

namespace burnish {

bool AdapterSpec::shares_table(const ModelSpec& model) const {
  if (!model.tied_head) return false;
  const auto [embedding, head] = list_tables(model);
  if (has_whole(embedding)) return is_full || keeps_tie;
  return !tables[kEmbeddingTable].rows.empty() && !has_whole(head) &&
         (tables[kHeadTable].rows.empty() || tables[kHeadTable].rows == tables[kEmbeddingTable].rows);
}

bool AdapterSpec::unties(const ModelSpec& model) const {
  const auto [embedding, head] = list_tables(model);
  return model.tied_head && (tables[kEmbeddingTable].has_lora || tables[kHeadTable].has_lora ||
                             (!shares_table(model) && (trains(embedding) || trains(head))));
}

bool AdapterSpec::tunes_tower() const { return std::ranges::any_of(modules, is_of_vision); }

bool AdapterSpec::train_rows(const ModelSpec& model, const std::set<TokenId>& tokens) {
  if (unties(model)) return false;
  bool has_added = false;
  for (const Parameter& table : list_tables(model)) {
    TableSpec& own = tables[table.table_index()];
    if (own.has_lora || has_whole(table) || (keeps_tie && model.tied_head && whole.contains("embed_tokens")))
      continue;
    if (model.tied_head && table.role == Parameter::Role::kHead) own.rows = tables[kEmbeddingTable].rows;
    const std::set<TokenId> known(own.rows.begin(), own.rows.end());
    std::ranges::set_difference(tokens, known, std::back_inserter(own.rows));
    has_added = true;
  }
  return has_added;
}

ParameterTable adapted_parameters(const ModelSpec& model, const AdapterSpec& spec) {
  ParameterTable table = list_parameters(model);
  std::ranges::move(list_tower_parameters(model), std::back_inserter(table));
  std::erase_if(table, [&](const Parameter& parameter) { return !spec.adapts(parameter); });
  return table;
}

ParameterTable whole_parameters(const ModelSpec& model, const AdapterSpec& spec) {
  if (!spec.is_full && spec.whole.empty()) return {};
  ParameterTable table = list_parameters(model);
  if (model.tied_head && !spec.shares_table(model)) table.push_back(list_tables(model)[kHeadTable]);
  std::erase_if(table, [&](const Parameter& parameter) { return !spec.has_whole(parameter); });
  return table;
}

}  // namespace burnish
