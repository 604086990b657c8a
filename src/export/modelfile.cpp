#include "export/modelfile.h"

#include "export/ollama_template.h"
#include "export/sampling.h"

namespace burnish {
namespace {

// The system message that the template gives a conversation which has none.
std::optional<std::string> default_system(const ChatFormat& chat) {
  constexpr std::string_view kMarker = "8420000";
  const std::vector<std::string> question = {"Who are you?"};
  const std::string without = chat.prompt(std::nullopt, question).value_or("");
  const std::string with = chat.prompt(std::string(kMarker), question).value_or("");
  const size_t before = with.find(kMarker);
  if (before == std::string::npos) return std::nullopt;
  const std::string after = with.substr(before + kMarker.size());
  if (without.size() <= before + after.size() || !without.starts_with(with.substr(0, before)) ||
      !without.ends_with(after))
    return std::nullopt;
  return without.substr(before, without.size() - before - after.size());
}

// Ollama passes over the TEMPLATE of a Gemma 4, and so over the defaults that it holds.
std::string gemma4_defaults(const ChatFormat& chat, const Log& log) {
  const bool thinks = chat.sample_prompt().find("<|think|>") != std::string::npos;
  log.info("Ollama writes Gemma 4's prompts itself, whatever the TEMPLATE says{}",
           thinks ? "" : ", and turns thinking on. For the prompt of training, run it with --think=false");
  const std::optional<std::string> system = default_system(chat);
  if (!system) return "";
  if (system->find(R"(""")") == std::string::npos && !system->ends_with('"'))
    return fmt::format("SYSTEM \"\"\"{}\"\"\"\n\n", *system);
  log.warn("a Modelfile cannot quote the system message of training, so give it with each request");
  return "";
}

}  // namespace

bool ollama_takes_projector(const VisionSpec& vision, const Log& log) {
  using enum GgufProjector::InOllama;
  if (vision.gguf.in_ollama == kReadsText)
    log.info(
        "Ollama 0.24 cannot run this model with an mmproj file, so the Modelfile is for text only. llama.cpp "
        "and burnish serve take images");
  if (vision.gguf.in_ollama == kFails)
    log.warn("Ollama 0.24 cannot load this model's GGUF. Use llama.cpp or burnish serve");
  return vision.gguf.in_ollama == kSees;
}

std::string ollama_modelfile(const std::vector<std::string>& gguf_names, const ChatFormat& chat,
                             const JsonFields& generation, const Log& log) {
  std::string text;
  for (const std::string& name : gguf_names) text += fmt::format("FROM ./{}\n", name);
  text += "\n";
  if (!chat.is_for_chat) {
    text += "TEMPLATE \"\"\"{{ .Prompt }}\"\"\"\n\n";
  } else if (const std::optional<std::string> go_source = ollama_template(chat, log)) {
    text += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n\n", *go_source);
  } else {
    log.warn(
        "the chat template refuses a plain question, or does not show it, so the Modelfile has no TEMPLATE. "
        "@model.chat_template takes another");
  }
  if (chat.is_for_chat && chat.has_gemma4_vocabulary()) text += gemma4_defaults(chat, log);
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
