#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/row_encoder.h"
#include "hub/repository.h"
#include "loading/callbacks.h"
#include "loading/image_files.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace burnish {

// Where a model and its tokenizer come from.
struct ModelSource {
  std::string name;  // a folder, or a name on the hub
  std::string revision = "main";
  std::optional<std::string> tokenizer;  // by default the adapter's, or else the model's
  std::optional<fs::path> chat_template;
  std::optional<fs::path> adapter;
  bool named_by_adapter = false;
  bool adapter_is_settled = false;       // the user has said which to use, or none
  bool has_own_system = false;           // the job has its own system message, or wants none
  bool announces_plain_template = true;  // Python's tokenizer gets one only when a trainer needs it
  std::vector<std::string> new_tokens;
  bool reads_model = true;  // beside a tokenizer of its own, for how it takes images
};

struct TextFiles {
  fs::path folder;
  Tokenizer tokenizer;
  ChatTemplate chat_template;
  bool was_trained_on_template = false;
  std::shared_ptr<const ScratchFolder> own_folder;  // which `folder` is, once tokens have been added
  ImageFiles images;

  // A stand-in that the model has never seen, and that is not saved.
  bool has_idle_template() const { return chat_template.is_fallback() && !was_trained_on_template; }
  // From now on the template does by itself what training asked of it. `prompting` is the adapter's record.
  void keep_template_as_trained(const TemplateNeeds& needs, const Json& prompting);
  // Likewise for the size of images.
  void keep_images_as_trained(const Json& prompting);
  // Writes what Transformers needs to read text and images as this does.
  void save(const fs::path& target) const;
};

// From a folder that has all of them already.
TextFiles read_text_files(const fs::path& folder, const ModelSource& source, const Log& log);

Repository open_repository(const std::string& name, const std::string& revision,
                           const JobCallbacks& callbacks);

// The source's model, which must have a config.json.
Repository open_model(const ModelSource& source, const JobCallbacks& callbacks);

// Nothing for a model folder without a tokenizer, which can still train on `input_ids`.
std::optional<TextFiles> load_text_files(const ModelSource& source, Repository& model,
                                         const JobCallbacks& callbacks);

RowEncoder row_encoder(const std::optional<TextFiles>& text, int64_t vocabulary, const DataOptions& options);
std::vector<RowEncoder> row_encoders(const std::optional<TextFiles>& text, int64_t vocabulary,
                                     const DataSources& sources);

// In any form, readable or not.
bool has_weights(Repository& model);
// The safetensors files, downloaded if need be.
std::vector<fs::path> fetch_weights(Repository& model);

}  // namespace burnish
