#include "loading/model_files.h"
#include "loading/new_tokens.h"
#include "native/bindings.h"
#include "text/chat/named.h"
#include "text/jinja/template.h"

namespace burnish::python {
namespace {

void open_text(TextFiles* self, const std::string& name, const std::string& revision, nb::handle listener) {
  std::optional<TextFiles> text = result_of(listener, [&](const JobCallbacks& callbacks) {
    Repository repository = open_repository(name, revision, callbacks);
    return load_text_files({.name = name, .announces_plain_template = false}, repository, callbacks);
  });
  if (!text) throw InputError("{} has no tokenizer.json. Name a folder or a model that has one", name);
  new (self) TextFiles(std::move(*text));
}

// The text, and for each token the byte of it at which that token has been written.
std::pair<nb::bytes, std::vector<size_t>> decode_with_ends(const TextFiles& text,
                                                           const std::vector<TokenId>& ids) {
  StreamDecoder decoder(text.tokenizer, false);
  std::string decoded;
  std::vector<size_t> ends;
  size_t held = 0;  // tokens whose text waits for the rest of a character; each has a byte of it at least
  for (const TokenId id : ids) {
    const std::string piece = decoder.push(id);
    decoded += piece;
    held = piece.empty() ? held + 1 : 0;
    ends.push_back(decoded.size() + held);
  }
  decoded += decoder.finish();
  for (size_t& end : ends) end = std::min(end, decoded.size());
  return {nb::bytes(decoded.data(), decoded.size()), ends};
}

void bind_tokenizer(nb::module_& module) {
  using Ids = std::vector<TokenId>;
  nb::class_<TextFiles>(module, "Text")
      .def("__init__", open_text)
      .def_ro("folder", &TextFiles::folder)
      .def("write_with_tokens",
           [](const TextFiles& self, const std::vector<std::string>& tokens, bool are_special,
              const fs::path& folder) {
             write_with_tokens(self, {tokens, {tokens.begin(), are_special ? tokens.end() : tokens.begin()}},
                               folder);
           })
      .def_prop_ro("size", [](const TextFiles& self) { return self.tokenizer.size(); })
      .def_prop_ro("special_tokens",
                   [](const TextFiles& self) { return dump_json(self.tokenizer.special_tokens()); })
      .def_prop_ro("chat_template",
                   [](const TextFiles& self) { return to_python(self.chat_template.source()); })
      .def_prop_ro("tool_template",
                   [](const TextFiles& self) { return self.chat_template.tool_use_source(); })
      .def("encode",
           [](const TextFiles& self, const nb::bytes& text, bool special) {
             return self.tokenizer.encode({text.c_str(), text.size()}, special).ids;
           })
      .def("decode",
           [](const TextFiles& self, const Ids& ids, bool skip) { return self.tokenizer.decode(ids, skip); })
      .def("decode_with_ends", decode_with_ends)
      .def("find", [](const TextFiles& self, const std::string& token) { return self.tokenizer.find(token); })
      .def("token", [](const TextFiles& self, TokenId id) { return to_python(self.tokenizer.token(id)); })
      .def("is_special", [](const TextFiles& self, TokenId id) { return self.tokenizer.is_special(id); });

  nb::class_<StreamDecoder>(module, "StreamDecoder")
      .def(
          "__init__",
          [](StreamDecoder* self, const TextFiles& text, bool skip) {
            new (self) StreamDecoder(text.tokenizer, skip);
          },
          nb::keep_alive<1, 2>())
      .def("push", &StreamDecoder::push)
      .def("finish", &StreamDecoder::finish);
}

void bind_chat_template(nb::module_& module) {
  nb::class_<ChatTemplate>(module, "ChatTemplate")
      .def(
          "__init__",
          [](ChatTemplate* self, const TextFiles& text, const std::optional<std::string>& source,
             const std::optional<std::string>& tool_source) {
            new (self) ChatTemplate(source.value_or(plain_template(text.tokenizer)),
                                    "tokenizer.chat_template", text.tokenizer, {}, tool_source);
          },
          nb::arg(), nb::arg().none(), nb::arg().none())
      .def_prop_ro("source", [](const ChatTemplate& self) { return to_python(self.source()); })
      .def_prop_ro("tool_source", &ChatTemplate::tool_use_source)
      .def("end_of_turn_tokens",
           [](const ChatTemplate& self, const TextFiles& text) {
             return self.end_of_turn_tokens(text.tokenizer);
           })
      .def_prop_ro("has_channels", [](const ChatTemplate& self) { return self.channels() != nullptr; })
      .def("parse_answer", [](const ChatTemplate& self, const std::string& answer, const std::string& tools) {
        return dump_json(self.parse_answer(answer, parse_json(tools, "tools")));
      });
  module.def("template_names", template_names);
  module.def("is_template_name", [](const std::string& name) { return is_template_name(name); });
  module.def("named_template", [](const std::string& name, const std::string& own, bool shows_tools,
                                  const TextFiles& text, nb::handle listener) {
    return result_of(listener, [&](const JobCallbacks& callbacks) {
      std::string source = named_template(name, own, text.tokenizer, callbacks.log);
      if (!shows_tools) return source;
      const ChatTemplate named(source, name, text.tokenizer, {});
      return std::string(named.as_trained({.rewriting = true}, Json::object(), {}, text.tokenizer).source());
    });
  });
}

}  // namespace

void bind_text(nb::module_& module) {
  bind_tokenizer(module);
  bind_chat_template(module);
  nb::class_<jinja::Template>(module, "Template")
      .def(nb::init<std::string, std::string>())
      .def("render", [](const jinja::Template& self, const std::string& variables) {
        return to_python(self.render(parse_json(variables, "the conversation"), std::time(nullptr)).text);
      });
}

}  // namespace burnish::python
