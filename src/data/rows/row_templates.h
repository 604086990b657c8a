#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "data/options.h"
#include "text/jinja/template.h"

namespace burnish {

// data.text_template, data.prompt_template and data.completion_template. Each makes a column, named after its
// key, out of a row's others. Threads may share it.
class RowTemplates {
 public:
  // A malformed template, or keys that contradict each other, are an InputError.
  explicit RowTemplates(const DataOptions& options);

  bool empty() const { return templates_.empty(); }
  // The options with their column keys naming the columns that are made.
  const DataOptions& columns() const { return columns_; }

  // Whether the code of one of the templates has this column's name.
  bool reads(std::string_view column) const;
  // The row with those columns, and without the ones that went into them.
  Json apply(const Json& row, bool with_completion) const;

 private:
  void add(const char* key, const std::optional<std::string>& source, std::optional<std::string>& column);
  Json variables_of(Json row) const;
  bool may_stand_alone(std::string_view column) const;

  DataOptions columns_;
  bool asks_alike_ = false;  // the prompt uses no column, so only images tell the rows apart
  std::string code_;         // of all the templates
  std::vector<std::pair<std::string, jinja::Template>> templates_;
  std::time_t now_ = std::time(nullptr);
};

// The prompt that a template makes of `text`, if it needs only one column.
std::optional<std::string> fill_prompt_template(const std::string& source, const std::string& text);

// Whether a template has \n outside its code, where that is two characters and no line break.
bool has_spelled_line_break(std::string_view source);

}  // namespace burnish
