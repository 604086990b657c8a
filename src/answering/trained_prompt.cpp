#include "answering/trained_prompt.h"

#include "base/strings.h"
#include "data/rows/row_templates.h"

namespace burnish {

std::string as_trained_prompt(const std::string& text, const DataOptions& shaping, const Log& log) {
  if (!shaping.prompt_template) return text;
  if (std::optional<std::string> filled = fill_prompt_template(*shaping.prompt_template, text))
    return *filled;
  log.warn(
      "the text is sent as it is, since @data.prompt_template needs several columns. Write it in this form, "
      "or give rows as data=FILE: {}",
      excerpt(*shaping.prompt_template, 300));
  return text;
}

}  // namespace burnish
