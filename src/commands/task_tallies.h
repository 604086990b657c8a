#pragma once

// What some tasks of `evaluate` count, besides the answers that are right.

#include <map>
#include <optional>

#include "base/json.h"

namespace burnish {

// Of classification.
struct Confusion {
  struct OfClass {
    std::string label;
    int64_t rows = 0;
    int64_t given = 0;
    int64_t correct = 0;

    // In percent, and 0 where they have no denominator.
    double precision() const { return given > 0 ? 100.0 * correct / given : 0; }
    double recall() const { return rows > 0 ? 100.0 * correct / rows : 0; }
    double f1() const { return 200.0 * correct / (rows + given); }
  };

  // An answer that is no label has none.
  void add(const std::string& expected, const std::optional<std::string>& given) {
    ++counts[{expected, given}];
  }

  // Those that a row has or an answer gave, sorted.
  std::vector<OfClass> classes() const;
  double macro_f1() const;
  int64_t invented() const;
  Json to_json() const;

  std::map<std::pair<std::string, std::optional<std::string>>, int64_t> counts;
};

// Of json_match.
struct FieldTally {
  struct OfField {
    int64_t total = 0;  // the rows in which the right answer has it
    int64_t correct = 0;
  };

  // Returns the names of the fields that are wrong, missing or extra.
  std::vector<std::string> add(const Json& expected, const std::optional<Json>& given);
  Json to_json() const;

  int64_t valid = 0;
  std::map<std::string, OfField> fields;
};

}  // namespace burnish
