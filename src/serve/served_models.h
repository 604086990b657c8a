#pragma once

#include <list>

#include "answering/generation_plan.h"

namespace burnish::serve {

// A name that requests may ask for, and how its model was trained.
struct ModelToServe {
  std::string name;
  ModelSource source;  // of its adapter and its tokenizer
  DataOptions shaping;
  AnswerOptions answer;
};

struct ServedModel {
  std::string name;
  std::optional<TextFiles> text;
  std::optional<RowEncoder> encoder;
  std::optional<AnswerRules> rules;  // with no restriction
  AnswerOptions usual;               // as the keys have it
  std::shared_ptr<const grammar::Spellings> spellings;
  std::vector<fs::path> folders;  // that its template may have come from
};

// Several adapters over one copy of the base. Making it reads only small files.
class ServedModels {
 public:
  // The model must outlive it. If it has an adapter, that is one of theirs.
  ServedModels(LoadedModel& model, const std::vector<ModelToServe>& wanted, const Log& log);

  const std::list<ServedModel>& all() const { return served_; }
  // Without a name, the first. Throws an ApiError that lists them.
  const ServedModel& find(const std::optional<std::string>& name) const;
  const LoadedModel& loaded() const { return model_; }
  int64_t vocabulary() const { return model_.spec().vocabulary; }
  std::vector<AdapterSpec> other_adapters() const;

  // Once the model is loaded. Returns every adapter that a request may name.
  std::vector<const Adapter*> load(int64_t context);

 private:
  struct OtherAdapter {
    ServedModel* served;
    ModelSource source;
    std::optional<PeftAdapter> stored;
    std::unique_ptr<Device> memory;
    std::optional<Adapter> adapter;
  };

  void add_other(ServedModel& served, const ModelSource& source);

  LoadedModel& model_;
  Log log_;
  std::list<ServedModel> served_;
  std::list<OtherAdapter> others_;
};

}  // namespace burnish::serve
