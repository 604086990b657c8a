#include "data/dataset.h"

#include <algorithm>
#include <utility>

namespace burnish {

int64_t Dataset::count_rows() const {
  int64_t rows = 0;
  for (int64_t index = 0; index < size_; ++index) rows += starts_row(index) ? 1 : 0;
  return rows;
}

Tokens Dataset::read(int64_t index) const {
  const auto [source, position] = place(index);
  return sources_[source].store->read(position);
}

const Tokens& Dataset::kept(int64_t index) const {
  const auto [source, position] = place(index);
  return sources_[source].store->keep(position);
}

StoredExample Dataset::stored(int64_t index) const {
  const auto [source, position] = place(index);
  StoredExample example = sources_[source].store->at(position);
  example.row += sources_[source].rows_before;
  return example;
}

void Dataset::add(const Example& example) {
  if (sources_.empty()) sources_.push_back({std::make_shared<TokenStore>(SpillFile(), SpillFile()), 0});
  sources_.back().store->add(example);
  append({sources_.size() - 1, sources_.back().store->size() - 1});
}

void Dataset::add_store(std::shared_ptr<TokenStore> store, int64_t rows_before) {
  if (store->size() > 0) stretches_.push_back({size_, {sources_.size(), 0}});
  size_ += store->size();
  sources_.push_back({std::move(store), rows_before});
}

void Dataset::add_from(const Dataset& other, int64_t index) {
  if (sources_.empty()) sources_ = other.sources_;
  append(other.place(index));
}

Dataset Dataset::select(std::span<const int64_t> indices) const {
  Dataset chosen;
  for (const int64_t index : indices) chosen.add_from(*this, index);
  return chosen;
}

Dataset Dataset::renumbered(std::span<const int64_t> indices) const {
  Dataset copy;
  for (const int64_t index : indices) {
    Tokens tokens = read(index);
    copy.add({.ids = std::move(tokens.ids),
              .labels = std::move(tokens.labels),
              .row = copy.size(),
              .mark = mark(index),
              .images = std::move(tokens.images)});
  }
  return copy;
}

Dataset Dataset::select_marks(const std::function<bool(Mark)>& wanted) const {
  Dataset selected;
  for (int64_t index = 0; index < size_; ++index) {
    if (wanted(mark(index))) selected.add_from(*this, index);
  }
  return selected;
}

Dataset::Place Dataset::place(int64_t index) const {
  const Stretch& stretch = *std::prev(std::ranges::upper_bound(stretches_, index, {}, &Stretch::index));
  return {stretch.first.source, stretch.first.position + (index - stretch.index)};
}

void Dataset::append(Place next) {
  if (empty() || place(size_) != next) stretches_.push_back({size_, next});
  ++size_;
}

RowWalk Dataset::rows() const {
  return [this](const auto& visit) {
    for (int64_t index = 0; index < size_; ++index) {
      if (starts_row(index)) visit(row(index), stored(index).keys);
    }
  };
}

PromptWalk Dataset::prompts() const {
  return [this](const auto& visit) {
    for (int64_t index = 0; index < size_; ++index) {
      const auto [source, position] = place(index);
      std::ranges::for_each(sources_[source].store->prompt_keys(position), visit);
    }
  };
}

Dataset Dataset::select_rows(const std::function<bool(int64_t)>& wanted) const {
  Dataset selected;
  for (int64_t index = 0; index < size_; ++index) {
    if (wanted(row(index))) selected.add_from(*this, index);
  }
  return selected;
}

Split hold_out(const Dataset& dataset, std::span<const int64_t> rows) {
  const auto is_held_out = [&](int64_t row) { return std::ranges::binary_search(rows, row); };
  return {dataset.select_rows(std::not_fn(is_held_out)), dataset.select_rows(is_held_out)};
}

}  // namespace burnish
