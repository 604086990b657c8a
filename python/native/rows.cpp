// Rows from Python, through the command's own pipeline.

#include "data/rows/image_values.h"
#include "data/rows/messages.h"
#include "data/sources/row_source.h"
#include "image/data_url.h"
#include "loading/model_files.h"
#include "native/bindings.h"
#include "runs/prompting.h"

namespace burnish::python {
namespace {

// Those that came as bytes, as within messages that are JSON text, are data: URLs.
std::vector<std::string> files_of(const ImageRuns& runs) {
  std::vector<std::string> files;
  for (const ImageRun& run : runs) {
    const auto& [facts, path, store] = *run.picture;
    if (run.tile == 0)
      files.push_back(path.empty() ? to_data_url("image/*", store->read(facts.offset, facts.bytes)) : path);
  }
  return files;
}

// It notes what its rows have asked of the chat template.
class PythonRowEncoder {
 public:
  // Without a tokenizer there is no template either, and it takes only rows of ids.
  PythonRowEncoder(const TextFiles* text, const ChatTemplate* chat, const ImageFiles* images,
                   bool has_template, const std::string& keys, RowUse use)
      : text_(text),
        has_template_(has_template),
        chat_(chat != nullptr ? std::optional(*chat) : std::nullopt),
        encoder_(text != nullptr && chat != nullptr
                     ? RowEncoder(text->tokenizer, *chat, INT32_MAX, options_from(keys, use), {},
                                  images != nullptr ? ImageSupport(*images) : ImageSupport())
                     : RowEncoder(INT32_MAX, options_from(keys, use))) {}

  nb::tuple encode(const std::string& row, const std::string& where, bool as_prompt) {
    const Json values = parse_json(row, where);
    const RowExamples encoded = as_prompt ? encoder_.encode_question(values, where, fs::path())
                                          : encoder_.encode(values, where, fs::path());
    needs_.add(encoded.needs);
    nb::list examples;
    for (const Example* example : examples_to_show(encoded.examples))
      examples.append(
          nb::make_tuple(example->ids, example->labels, is_bad(example->mark), files_of(example->images)));
    int64_t cut_from = 0;
    for (const Example& example : encoded.examples)
      cut_from = std::max(cut_from, example.was_cut() ? example.full_length : 0);
    return nb::make_tuple(examples, encoded.prompt_keys, cut_from, encoded.remarks);
  }

  std::optional<ChatTemplate> template_as_trained() const {
    if (!chat_ || !needs_.used) return std::nullopt;
    const DataOptions& options = encoder_.options();
    return chat_->as_trained(needs_, options.template_variables, options.system, text_->tokenizer);
  }

  std::string prompting() const {
    return dump_json(record_prompting({encoder_.options()}, needs_, has_template_));
  }

 private:
  static DataOptions options_from(const std::string& keys, RowUse use) {
    DataOptions options = read_data_options(settings_from("sft", keys));
    options.use = use;
    return options;
  }

  const TextFiles* text_;
  bool has_template_;  // of its own, and not the plain one
  std::optional<ChatTemplate> chat_;
  RowEncoder encoder_;
  TemplateNeeds needs_;
};

// As one JSON list.
std::string read_all_rows(const std::string& dataset, const std::optional<std::string>& subset,
                          const std::optional<std::string>& split, nb::handle listener) {
  return result_of(listener, [&](const JobCallbacks& callbacks) {
    std::string rows;
    RowSource source({.dataset = dataset, .subset = subset, .split = split}, callbacks.for_hub(),
                     callbacks.log);
    while (std::optional<SourceRow> row = source.next()) {
      if (row->fault) throw InputError("{}", *row->fault);
      make_images_portable(row->values, row->folder);
      rows += (rows.empty() ? "" : ",") + dump_json(row->values);
      callbacks.stop_if_cancelled();
    }
    return "[" + rows + "]";
  });
}

}  // namespace

void bind_rows(nb::module_& module) {
  nb::enum_<RowUse>(module, "RowUse")
      .value("ANSWERS", RowUse::kAnswers)
      .value("PAIRS", RowUse::kPairs)
      .value("MARKED", RowUse::kMarked);
  nb::class_<PythonRowEncoder>(module, "RowEncoder")
      .def(nb::init<const TextFiles*, const ChatTemplate*, const ImageFiles*, bool, const std::string&,
                    RowUse>(),
           nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::keep_alive<1, 2>())
      .def("encode", &PythonRowEncoder::encode)
      .def("prompting", &PythonRowEncoder::prompting)
      .def("template_as_trained", &PythonRowEncoder::template_as_trained);
  module.def("read_rows", read_all_rows, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("standard_role",
             [](const std::string& name) { return std::string(standard_role(name).value_or(name)); });
}

}  // namespace burnish::python
