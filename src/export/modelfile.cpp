#include "export/modelfile.h"

#include "export/ollama_template.h"
#include "export/sampling.h"

namespace burnish {

std::string ollama_modelfile(const std::string& gguf_name, const ChatFormat& chat,
                             const JsonFields& generation, const Log& log) {
  std::string text = fmt::format("FROM ./{}\n\n", gguf_name);
  if (!chat.is_for_chat) {
    text += "TEMPLATE \"\"\"{{ .Prompt }}\"\"\"\n\n";
  } else if (const std::optional<std::string> go_source = ollama_template(chat, log)) {
    text += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n\n", *go_source);
  } else {
    log.warn(
        "the chat template refuses a plain question, or does not show it, so the Modelfile has no TEMPLATE. "
        "@model.chat_template takes another");
  }
  std::vector<std::string> stops = generation.raw("stop_strings").is_string()
                                       ? std::vector{generation.text("stop_strings")}
                                       : generation.texts("stop_strings");
  for (const TokenId id : chat.stop_tokens) {
    // An ordinary token's text may also come from other tokens. The GGUF has Ollama stop at its id.
    if (chat.tokenizer.is_added(id)) stops.emplace_back(chat.tokenizer.token(id));
  }
  for (const std::string& stop : stops) {
    if (stop.find('"') == std::string::npos) {
      text += fmt::format("PARAMETER stop {0}{1}{0}\n",
                          stop.find('\n') == std::string::npos ? "\"" : R"(""")", stop);
    } else {
      log.warn("a Modelfile cannot quote the stop string {}, so give it with each request", dump_json(stop));
    }
  }
  return text + sampling_parameters(generation);
}

std::string choose_modelfile_name(const fs::path& folder, const fs::path& gguf_name,
                                  const std::string& content) {
  std::string name = "Modelfile";
  for (int number = 1; fs::exists(fs::symlink_status(folder / name)); ++number) {
    if (fs::is_regular_file(folder / name) && read_file(folder / name) == content) break;
    name = fmt::format("{}{}.Modelfile", gguf_name.stem().string(),
                       number == 1 ? "" : fmt::format("-{}", number));
  }
  return name;
}

}  // namespace burnish
