#include "loading/adapter_base.h"

#include <algorithm>

#include "base/strings.h"
#include "hub/digest.h"
#include "model/families.h"
#include "model/fingerprint.h"

namespace burnish {
namespace {

// PEFT records only a name. If that is a folder with a model, the model speaks for itself.
std::optional<JsonFields> fingerprint_of_folder(const std::string& name) try {
  if (!is_folder(name)) return std::nullopt;
  Repository repository = open_repository(name, "main", {});
  const ModelSpec spec = read_model_spec(JsonFields(repository.require("config.json")), {});
  return JsonFields(fingerprint(spec, Checkpoint(fetch_weights(repository), name, spec)), name + ": ");
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

AdapterBase read_adapter_base(const fs::path& folder) {
  AdapterBase base{read_peft_base(folder)};
  const JsonFields notes = read_notes(folder);
  base.quantized = notes.text("quantization", "") == "nf4";
  base.nests_scales = notes.flag("double_quantization", true);
  if (notes.has("base")) base.fingerprint = notes.section("base");
  return base;
}

Json merged_adapters(const fs::path& model_folder) {
  return read_notes(model_folder).texts("merged_adapters");
}

void check_adapter_weights(const fs::path& folder) {
  const std::string expected = read_notes(folder).text("weights_sha256", "");
  if (expected.empty() || sha256_of_file(folder / kPeftWeights, {}) == expected) return;
  throw InputError(
      "{} is damaged, or was changed after it was saved. Copy it again, or use a checkpoint as step=N. If "
      "you changed it, remove weights_sha256 from {}",
      (folder / kPeftWeights).string(), kAdapterNotes);
}

void check_adapter_base(const ModelSource& source, const fs::path& model_folder, const ModelSpec& spec,
                        const Checkpoint& checkpoint, const Log& log) {
  if (!source.adapter) return;
  check_adapter_weights(*source.adapter);
  const Json merged = merged_adapters(model_folder);
  if (!merged.empty() &&
      std::ranges::count(merged, Json(PeftAdapter(*source.adapter, spec, {}).digest())) > 0) {
    throw InputError(
        "{} has the adapter in {} merged into it already. Leave the adapter out, or give its own base as the "
        "model",
        source.name, source.adapter->string());
  }
  const AdapterBase base = read_adapter_base(*source.adapter);
  const std::string trained_on = base.model.name.empty() ? "its base" : excerpt(base.model.name, 200);
  const std::optional<JsonFields> expected =
      base.fingerprint ? base.fingerprint : fingerprint_of_folder(base.model.name);
  if (!expected) {
    if (base.model.name == source.name) return;
    return log.warn("the adapter was trained on {}. {} has the same shapes, but may have other weights",
                    base.model.name.empty() ? "a model that it does not name" : trained_on, source.name);
  }
  if (const std::optional<std::string> mismatch = find_mismatch(*expected, spec, checkpoint)) {
    throw InputError(
        "{} is not the model that the adapter in {} was trained on: {}. Use {} as it was then, or set "
        "check_base=false to use them together all the same",
        source.name, source.adapter->string(), *mismatch, trained_on);
  }
}

}  // namespace burnish
