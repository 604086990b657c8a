#include "data/rows/encoding_notes.h"

#include "base/error.h"
#include "base/strings.h"
#include "data/sources/builtin_task.h"
#include "text/jinja/template.h"

namespace burnish {
namespace {

void give_keys(const Json& row, const DataOptions& options, RowExamples& encoded) {
  if (encoded.examples.empty()) return;
  const char* problem = builtin_problem_column(options.dataset);
  const RowKeys keys{problem != nullptr ? content_key(row.at(problem)) : encoded.prompt_keys.back(),
                     content_key(row), encoded.token_keys.back()};
  for (Example& example : encoded.examples) example.keys = keys;
  const auto trained = std::ranges::find_if(encoded.examples, &Example::has_targets);
  if (trained == encoded.examples.end()) return;
  for (const std::vector<uint64_t>* turns : {&encoded.prompt_keys, &encoded.token_keys})
    trained->earlier_prompts.insert(trained->earlier_prompts.end(), turns->begin(), turns->end() - 1);
}

}  // namespace

bool has_empty_message(const Chat& chat, std::string_view role) {
  return std::any_of(chat.messages.begin(), chat.messages.end(), [&](const Json& message) {
    return role_of(message) == role && !calls_tools(message) && trim(text_field(message, "content")).empty();
  });
}

bool is_trls_exchange(const RowForm& form, const DataOptions& options) {
  return options.rules == RowRules::kTrl && form.kind == RowForm::Kind::kExchange &&
         same_column(form.main, "prompt");
}

void take_notes(RenderedChat& rendered, RowExamples& encoded) {
  std::ranges::move(rendered.remarks, std::back_inserter(encoded.remarks));
  encoded.needs.add(rendered.needs);
  encoded.needs.used = true;
}

RowExamples start_reading(const ShapedRow& shaped, std::string_view others) {
  RowExamples encoded{.form = describe_form(shaped.form, shaped.row(), others), .remarks = shaped.remarks};
  for (const std::string* column : {&shaped.form.main, &shaped.form.completion}) {
    const std::string_view text = column->empty() ? "" : text_field(shaped.row(), column->c_str());
    if (text.starts_with(R"([{"role")") || text.starts_with("[{'role'") || text.starts_with("[{'content'")) {
      encoded.remarks.push_back(column_place(*column) +
                                " looks like a list of messages, but is text, and is taken as that. Save the "
                                "rows as JSON Lines or Parquet");
    }
  }
  return encoded;
}

std::vector<uint64_t> given_prompt_keys(const Json& row) {
  const Json keys = row.value("prompt_keys", Json::array());
  const bool are_keys = keys.is_array() && std::ranges::all_of(keys, &Json::is_number_unsigned);
  return are_keys ? keys.get<std::vector<uint64_t>>() : std::vector<uint64_t>();
}

void key_tokens(RowExamples& encoded) {
  if (encoded.examples.empty()) return;
  std::vector<uint64_t>& keys = encoded.token_keys;
  for (const Example& example : encoded.examples) {
    const std::vector<TokenId> ids = with_image_ids(example.ids, example.images);
    if (example.labels.empty()) keys.push_back(sequence_key(ids));
    std::ranges::copy(prompt_keys(ids, example.labels), std::back_inserter(keys));
  }
  const Example& last = encoded.examples.back();
  if (keys.empty()) keys.push_back(sequence_key(with_image_ids(last.ids, last.images)));
  if (encoded.prompt_keys.empty()) encoded.prompt_keys = {keys.back()};
}

RowExamples with_keys_and_place(const Json& row, const DataOptions& options, std::string_view where,
                                const std::function<RowExamples()>& encode) {
  try {
    RowExamples encoded = encode();
    give_keys(row, options, encoded);
    std::ranges::sort(encoded.remarks);
    encoded.remarks.erase(std::unique(encoded.remarks.begin(), encoded.remarks.end()), encoded.remarks.end());
    return encoded;
  } catch (const jinja::RaisedError& error) {
    throw InputError(
        "{}: the chat template refuses this row: {}. Change the row, or set @model.chat_template", where,
        error.what());
  } catch (const InputError& error) {
    throw InputError(error.at(where));
  } catch (const ResourceError& error) {
    throw ResourceError(error.at(where));
  }
}

}  // namespace burnish
