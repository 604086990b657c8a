#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "data/example.h"
#include "data/store/token_store.h"

namespace burnish {

// Examples without their text: stretches of stores on disk, which selections share. Its memory does not
// depend on their number. The examples of one row lie together.
class Dataset {
 public:
  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // Walks over all the examples.
  int64_t count_rows() const;
  // The data set must outlive these walks.
  RowWalk rows() const;
  PromptWalk prompts() const;

  Tokens read(int64_t index) const;
  // These three keep the example in memory, so that the span lasts. A walk over all examples uses read().
  std::span<const TokenId> ids(int64_t index) const { return kept(index).ids; }
  std::span<const TokenId> labels(int64_t index) const { return kept(index).labels; }

  const ImageRuns& images(int64_t index) const { return kept(index).images; }
  int64_t length(int64_t index) const { return stored(index).length; }
  int64_t row(int64_t index) const { return stored(index).row; }
  bool starts_row(int64_t index) const { return index == 0 || row(index) != row(index - 1); }
  int64_t target_count(int64_t index) const { return stored(index).target_count; }
  int64_t first_target(int64_t index) const { return stored(index).first_target; }
  Mark mark(int64_t index) const { return static_cast<Mark>(stored(index).mark); }
  bool was_cut(int64_t index) const { return stored(index).was_cut != 0; }

  // Each of these appends.
  void add(const Example& example);
  // All that `store` has, with its rows numbered on from `rows_before`.
  void add_store(std::shared_ptr<TokenStore> store, int64_t rows_before);
  // `other` is the same in every call.
  void add_from(const Dataset& other, int64_t index);

  // The examples at `indices`, in that order.
  Dataset select(std::span<const int64_t> indices) const;
  // A copy in which each of those is a row of its own, numbered from 0.
  Dataset renumbered(std::span<const int64_t> indices) const;
  Dataset select_marks(const std::function<bool(Mark)>& wanted) const;
  // The examples of the rows whose numbers are `wanted`.
  Dataset select_rows(const std::function<bool(int64_t)>& wanted) const;

 private:
  struct Source {
    std::shared_ptr<TokenStore> store;
    int64_t rows_before;
  };
  struct Place {
    size_t source;
    int64_t position;  // in its store

    bool operator==(const Place&) const = default;
  };
  // From `index` on, examples lie one after another from `first`.
  struct Stretch {
    int64_t index;
    Place first;
  };

  Place place(int64_t index) const;
  StoredExample stored(int64_t index) const;
  const Tokens& kept(int64_t index) const;
  void append(Place next);

  std::vector<Source> sources_;
  std::vector<Stretch> stretches_;
  int64_t size_ = 0;
};

struct Split {
  Dataset train;
  Dataset held_out;
};

// `rows` are their numbers, ascending. Both parts keep their order.
Split hold_out(const Dataset& dataset, std::span<const int64_t> rows);

}  // namespace burnish
