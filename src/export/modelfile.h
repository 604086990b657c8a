#pragma once

#include "export/chat_format.h"
#include "model/json_fields.h"
#include "model/vision/spec.h"

namespace burnish {

// Says what is lost if it does not.
bool ollama_takes_projector(const VisionSpec& vision, const Log& log);

// What `ollama create` needs beside the GGUF files of these names: the chat template, the stop tokens, and
// the sampling of the model's generation_config.json.
std::string ollama_modelfile(const std::vector<std::string>& gguf_names, const ChatFormat& chat,
                             const JsonFields& generation, const Log& log);

// "Modelfile", or a name that starts as the GGUF's does if `folder` has one already that says something else.
std::string choose_modelfile_name(const fs::path& folder, const fs::path& gguf_name,
                                  const std::string& content);

}  // namespace burnish
