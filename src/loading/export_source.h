#pragma once

#include "export/chat_format.h"
#include "export/merged_model.h"
#include "loading/loaded_model.h"
#include "runs/model_card.h"

namespace burnish {

// The files that an export reads. Making one reads only the small ones.
struct ExportSource {
  ExportSource(const ModelOptions& model, const JobCallbacks& callbacks);

  // Downloads the weights if need be.
  void open_weights();

  // Every token that ends a turn, once. Those of the chat template come first.
  std::vector<TokenId> stop_tokens() const;
  JsonFields generation_fields() const;
  // For the burnish.json of a merged model.
  Json notes() const;
  std::string card(CardSubject::Form form) const;

  Repository repository;
  Json config;
  ModelSpec spec;
  Json generation = Json::object();
  Json prompting;
  Json trained_rows;  // only their digest
  Json training_records;
  std::optional<PeftAdapter> adapter;
  std::optional<TextFiles> text;
  std::optional<Checkpoint> checkpoint;
};

}  // namespace burnish
