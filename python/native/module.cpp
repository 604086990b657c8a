// The bridge to `commands`. Options and results cross it as JSON; burnish/_native.pyi describes it.

#include <nanobind/stl/map.h>

#include <map>
#include <mutex>

#include "backends/diagnosis.h"
#include "base/machine.h"
#include "commands/export.h"
#include "native/bindings.h"
#include "native/membership.h"
#include "rewards/gsm8k.h"
#include "rewards/reward.h"
#include "runs/model_card.h"

namespace burnish::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* kind, const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    try {
      const nb::object raised =
          nb::module_::import_("burnish.errors")
              .attr("from_core")(kind, to_python(error.what()), ours != nullptr ? ours->key : "");
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    } catch (nb::python_error& another) {
      another.restore();
    }
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Cancelled& error) {
    raise("cancelled", error);
  } catch (const JobEnded& error) {
    raise("ended", error);
  } catch (const InputError& error) {
    raise("input", error);
  } catch (const ResourceError& error) {
    raise("resource", error);
  } catch (const Error& error) {
    raise("run", error);
  } catch (const fs::filesystem_error& error) {
    raise("run", error);
  }
}

std::string describe_gpus() {
  Json all = Json::array();
  try {
    for (const Gpu& gpu : list_gpus()) {
      all.push_back({{"name", gpu.name},
                     {"total_memory", gpu.total_bytes},
                     {"major", gpu.architecture / 10},
                     {"minor", gpu.architecture % 10},
                     {"multi_processor_count", gpu.multiprocessors}});
    }
  } catch (const GpuUnavailable&) {
    all.clear();
  }
  return dump_json(all);
}

std::string export_model(const std::string& keys, const std::string& generation_changes,
                         nb::handle listener) {
  return result_of(listener, [&](const JobCallbacks& callbacks) {
    const Settings settings = settings_from("export", keys);
    ExportOptions options = read_export_options(settings, callbacks.log);
    options.generation_changes = parse_json(generation_changes, "model.generation_config");
    return dump_json(run_export(model_options_from(settings, callbacks.log), options, callbacks).to_json());
  });
}

double score_completion(const Reward& reward, const std::string& text, const std::vector<TokenId>& ids,
                        const std::string& answer) {
  const Problem problem{.answer = answer_text(parse_json(answer, "the answer")), .columns = "{}"};
  if (const auto objection = reward.objection ? reward.objection(problem) : std::nullopt)
    throw InputError("{} cannot score a row: {}", reward.name, *objection);
  const Attempt attempt{text, ids};
  return reward.score(problem, {&attempt, 1}).front();
}

// Kept, since reading the YAML takes longer than a small model's token.
ComposedConfig defaults_of(const std::string& command) {
  static std::mutex mutex;
  static std::map<std::string, ComposedConfig> known;
  const std::lock_guard guard(mutex);
  if (const auto found = known.find(command); found != known.end()) return found->second;
  ConfigRequest request = config_request(find_command(command));
  request.looks_in_working_folder = false;
  if (command == "grpo") request.overrides = {"data=builtin"};  // in place of GSM8K's keys
  return known.emplace(command, compose(request)).first->second;
}

// Downloads those of the files that the repository has, and returns where they lie.
fs::path fetch_files(const std::string& name, const std::string& revision,
                     const std::vector<std::string>& files, nb::handle listener) {
  return result_of(listener, [&](const JobCallbacks& callbacks) {
    Repository repository = open_repository(name, revision, callbacks);
    for (const std::string& file : files) repository.find(file);
    return repository.folder();
  });
}

bool repository_has_weights(const std::string& name, const std::string& revision, nb::handle listener) {
  return result_of(listener, [&](const JobCallbacks& callbacks) {
    Repository repository = open_repository(name, revision, callbacks);
    return has_weights(repository);
  });
}

void bind_rewards(nb::module_& module) {
  module.attr("GSM8K_INSTRUCTION") = to_python(gsm8k::kInstruction);
  nb::class_<Reward>(module, "Reward")
      .def("__init__",
           [](Reward* self, const std::string& entry) {
             new (self) Reward(
                 make_rewards(Json::array({parse_json(entry, "a reward")}), "burnish.rewards").front());
           })
      .def_ro("right_at", &Reward::right_at)
      .def_prop_ro("needs_answer", [](const Reward& self) { return static_cast<bool>(self.objection); })
      .def("score", score_completion);
}

}  // namespace

ModelOptions model_options_from(const Settings& settings, const Log& log) {
  ModelOptions options = read_model_options(settings, log);
  options.source.announces_plain_template = false;
  return options;
}

Settings settings_from(const std::string& command, const std::string& keys) {
  Settings settings(defaults_of(command));
  const Json given = parse_json(keys, "the arguments");
  for (const auto& [key, entry] : given.items()) {
    if (!settings.has(key)) throw InputError("{} has no key {}", command, key);
    settings.set(key, entry.at(0), entry.at(1).get<std::string>());
  }
  return settings;
}

}  // namespace burnish::python

NB_MODULE(_native, module) {
  using namespace burnish;
  using namespace burnish::python;
  nb::set_leak_warnings(false);  // a notebook's objects often outlive it
  nb::register_exception_translator(raise_in_python);
  module.attr("VERSION") = BURNISH_VERSION;
  module.def("spell_keys_as", spell_keys_as);
  module.def("stop_all", Call::stop_all);
  module.def("gpus", describe_gpus);
  module.def("available_memory", [] { return available_memory(); });
  module.def("resident_memory", resident_memory);
  module.def("peak_resident_memory", peak_resident_memory);
  module.def("forget_peak_memory", forget_peak_memory);
  module.def("return_freed_memory", return_freed_memory);
  module.def("fetch", fetch_files);
  module.def("has_weights", repository_has_weights);
  module.def("export", export_model);
  module.def("is_unedited_card", [](const nb::bytes& text) {
    return is_unedited_card({text.c_str(), text.size()});
  });
  bind_ranks(module);
  bind_model(module);
  bind_text(module);
  bind_images(module);
  bind_rows(module);
  bind_rewards(module);
}
