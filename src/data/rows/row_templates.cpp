#include "data/rows/row_templates.h"

#include <algorithm>
#include <cctype>

#include "base/strings.h"
#include "data/rows/image_values.h"
#include "data/rows/row_form.h"

namespace burnish {
namespace {

constexpr const char* kCompletionTemplateKey = "data.completion_template";

bool is_variable_letter(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c >= 0x80; }

// "customer_question" for "Customer question".
std::string variable_name(std::string_view column) {
  std::string name = ascii_lower(trim(column));
  std::ranges::replace_if(
      name, [](char c) { return !is_variable_letter(c); }, '_');
  return name;
}

// What stands within {{ }} and {% %}, and what stands outside.
std::pair<std::string, std::string> code_and_text(std::string_view source) {
  std::pair<std::string, std::string> parts;
  while (!source.empty()) {
    const size_t open = std::min({source.find("{{"), source.find("{%"), source.size()});
    const size_t close = std::min({source.find("}}", open), source.find("%}", open), source.size()});
    parts.first += source.substr(open, close - open);
    parts.second += source.substr(0, open);
    source.remove_prefix(close);
  }
  return parts;
}

bool is_named_in(std::string_view column, const std::string& code) {
  const std::string name = variable_name(column);
  const std::string words = variable_name(code);  // so that row["A b"] has a_b too
  for (size_t at = words.find(name, 1); !name.empty() && at != std::string::npos;
       at = words.find(name, at + 1)) {
    if (!is_variable_letter(code[at - 1]) && !is_variable_letter(code[at + name.size()])) return true;
  }
  return false;
}

[[noreturn]] void refuse_constant_template(const char* key) {
  throw InputError("{} uses no column, so every row would be the same. Write a column as {{{{ name }}}}",
                   key);
}

}  // namespace

RowTemplates::RowTemplates(const DataOptions& options) : columns_(options) {
  add("data.text_template", options.text_template, columns_.text_column);
  add("data.prompt_template", options.prompt_template, columns_.prompt_column);
  add(kCompletionTemplateKey, options.completion_template, columns_.completion_column);
  if (columns_.text_column && (columns_.prompt_column || columns_.completion_column)) {
    throw InputError(
        "set either @data.text_column, or @data.prompt_column and @data.completion_column, but not both{}",
        empty() ? "" : ". A template counts as its column");
  }
}

void RowTemplates::add(const char* key, const std::optional<std::string>& source,
                       std::optional<std::string>& column) {
  if (!source) return;
  if (column)
    throw InputError("{} takes the place of the column \"{}\". Set only one of the two", key,
                     excerpt(*column));
  if (code_and_text(*source).first.empty()) {
    if (&column != &columns_.prompt_column) refuse_constant_template(key);
    asks_alike_ = true;
  }
  code_ += code_and_text(*source).first + '}';
  templates_.emplace_back(key, jinja::Template(*source, spelled(key)));
  column = key;
}

bool RowTemplates::reads(std::string_view column) const { return is_named_in(column, code_); }

// A null is empty text, as the same cell of a CSV file would be. Jinja would print it as None.
Json RowTemplates::variables_of(Json row) const {
  Json variables = Json::object();
  for (const auto& [column, value] : row.items()) {
    if (value.is_null()) value = "";
    if (reads(column)) variables[column] = value;
  }
  const Json by_own_names = variables;
  for (const auto& [column, value] : by_own_names.items())
    variables.emplace(variable_name(column), Json(value));
  variables.emplace("row", std::move(row));
  return variables;
}

Json RowTemplates::apply(const Json& row, bool with_completion) const {
  if (asks_alike_ && !may_have_images(row, columns_.ignored_columns))
    refuse_constant_template("data.prompt_template");
  Json made = Json::object();
  auto& kept = made.get_ref<Json::object_t&>();
  kept.reserve(row.size() + templates_.size());
  for (const auto& [column, value] : row.get_ref<const Json::object_t&>()) {
    if (!reads(column) || may_stand_alone(column)) kept.emplace_back(column, value);
  }
  const Json variables = variables_of(row);
  for (const auto& [key, source] : templates_) {
    if (key == kCompletionTemplateKey && !with_completion) continue;
    try {
      made[key] = source.render(variables, now_, jinja::Undefined::kRefused).text;
    } catch (const InputError& error) {
      throw InputError("{}. The row's columns: {}. Correct the template or the row", error.what(),
                       list_columns(row));
    }
  }
  return made;
}

// A column that went into one half of an exchange may still be the other half.
bool RowTemplates::may_stand_alone(std::string_view column) const {
  for (const auto* name : {&columns_.prompt_column, &columns_.completion_column}) {
    if (*name && same_column(**name, column)) return true;
  }
  if (columns_.text_column) return false;
  return is_usual_completion(column) ? !columns_.completion_column
                                     : !columns_.prompt_column && is_usual_column(column);
}

// Each word and each quoted text of its code is tried as the column's name.
std::optional<std::string> fill_prompt_template(const std::string& source, const std::string& text) {
  const RowTemplates templates({.prompt_template = source});
  const std::string code = code_and_text(source).first;
  if (code.empty()) return text;  // it was the question about every image, and now the user asks
  std::vector<std::string> names;
  for (size_t at = 0; at < code.size();) {
    const bool is_quoted = code[at] == '"' || code[at] == '\'';
    size_t end = is_quoted ? std::min(code.find(code[at], at + 1), code.size()) : at;
    while (!is_quoted && end < code.size() && is_variable_letter(code[end])) ++end;
    if (const size_t begin = at + (is_quoted ? 1 : 0); end > begin)
      names.push_back(code.substr(begin, end - begin));
    at = end + 1;
  }
  for (const std::string& name : names) {
    try {
      const auto prompt_of = [&](const std::string& value) {
        return templates.apply(Json{{name, value}}, false).at("data.prompt_template");
      };
      if (prompt_of("0") != prompt_of("1")) return prompt_of(text);
    } catch (const InputError&) {
      continue;
    }
  }
  return std::nullopt;
}

bool has_spelled_line_break(std::string_view source) {
  return code_and_text(source).second.find("\\n") != std::string::npos;
}

}  // namespace burnish
