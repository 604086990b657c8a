#include "loading/memory_plan.h"
#include "loop/training_options.h"
#include "model/vision/spec.h"
#include "native/shared_model.h"

namespace burnish::python {
namespace {

using enum Turns::Use;

// Their names within a layer: those of the mixers, and those of the blocks that take each token alone.
Json projections_by_block(const ModelSpec& spec) {
  std::set<std::string_view> of_mixers;
  std::set<std::string_view> others;
  for (const LayerSpec& layer : spec.layers) {
    const BranchSpec& branch =
        std::visit([](const auto& mixer) -> const BranchSpec& { return mixer.branch; }, layer.mixer);
    of_mixers.insert(branch.input_projections.begin(), branch.input_projections.end());
    of_mixers.insert(branch.output_projection);
  }
  for (const Parameter& projection : adapted_parameters(spec, {.modules = modules_of_layers(spec)})) {
    if (!of_mixers.contains(projection.local_name)) others.insert(projection.local_name);
  }
  return {{"attention", of_mixers}, {"mlp", others}};
}

// Likewise the module of each block in the tower's layers.
Json blocks_of_tower(const ModelSpec& spec) {
  if (!spec.vision) return {};
  const std::string_view projection =
      std::get<AttentionSpec>(spec.vision->blocks.layers.front().mixer).branch.output_projection;
  return {{"attention", projection.substr(0, projection.find('.'))}, {"mlp", "mlp"}};
}

Json describe_model(LoadedModel& model) {
  const ExpertsSpec* experts = model.spec().experts();
  Json facts = {
      {"name", model.options().source.name},
      {"revision", model.options().source.revision},
      {"folder", model.folder().string()},
      {"tokenizer_folder", model.text() ? Json(model.text()->folder.string()) : Json()},
      {"device", model.backend().name()},
      {"is_gpu", model.backend().is_gpu()},
      {"dtype", torch_name(model.backend().operand_type())},
      {"precision", model.backend().precision()},
      {"quantizes", model.options().quantize},
      {"nests_scales", model.options().nests_scales},
      {"is_full", model.is_fully_tuned()},
      {"vocabulary", model.spec().vocabulary},
      {"is_4bit", model.has_four_bit_base()},
      {"parameters", model.spec().parameters()},
      {"projections", projections_by_block(model.spec())},
      {"tower_blocks", blocks_of_tower(model.spec())},
      {"max_image_tokens", model.text() ? value_or_null(model.text()->images.trained_bound) : Json()},
      {"router_aux_loss_coef", experts != nullptr ? Json(experts->usual_balance_weight) : Json()},
      {"stop_tokens", model.spec().stop_tokens},
      {"loaded_bytes", model.loaded_bytes()},
      {"adapter", nullptr}};
  model.generation_config();  // fetches it
  if (const std::optional<AdapterSpec>& adapter = model.adapter_spec()) {
    if (!adapter->is_full) facts["adapter"] = lora_config(model.spec(), *adapter);
    facts["adapter"]["parameters"] = adapter_parameters(model.spec(), *adapter);
  }
  return facts;
}

// Returns the model's facts as they then are.
std::string change(SharedModel& self, nb::handle listener, const std::function<void(LoadedModel&)>& edit) {
  return self.ask(kChanges, listener, [&](LoadedModel& model, Call& /*call*/) {
    edit(model);
    return describe_model(model);
  });
}

void load_if_it_fits(LoadedModel& model) {
  const auto nothing = [](Device& /*device*/, const Model& /*counted*/) {};
  MemoryPlan plan = start_memory_plan(model, false);
  plan.tensors = model.measure(nothing, {});
  if (!plan.fits()) {
    MemoryPlan smaller = plan;
    smaller.tensors = model.measure(nothing, {.quantize = true});
    throw ResourceError(
        "{}", describe_shortfall(
                  plan, model,
                  std::vector<std::string>(smaller.fits() ? 1 : 0, spelled("model.quantization=nf4"))));
  }
  model.load();
}

std::string add_adapter(SharedModel& self, const std::string& keys, nb::handle listener) {
  return self.ask(kChanges, listener, [&](LoadedModel& model, Call& /*call*/) {
    const TrainingOptions options = read_keys(settings_from("sft", keys), declare_training_keys);
    model.prepare_adapter(options.lora, options.seed);
    try {
      load_if_it_fits(model);
    } catch (const std::exception&) {
      model.drop_adapter();
      throw;
    }
    return describe_model(model);
  });
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<SharedModel> bound(module, "Model");
  bound.def(nb::init<const std::string&, bool, nb::handle>())
      .def("load",
           [](SharedModel& self, nb::handle listener) {
             return self.ask_all_ranks(kChanges, listener, [](LoadedModel& model, Call& /*call*/) {
               load_if_it_fits(model);
               return describe_model(model);
             });
           })
      .def("add_adapter", add_adapter)
      .def("adopt_adapter",
           [](SharedModel& self, const fs::path& folder, nb::handle listener) {
             return change(self, listener, [&](LoadedModel& model) {
               model.adopt_adapter(folder);
               model.load();
             });
           })
      .def("drop_adapter",
           [](SharedModel& self, nb::handle listener) {
             return change(self, listener, &LoadedModel::drop_adapter);
           })
      .def("resize_tables",
           [](SharedModel& self, int64_t rows, nb::handle listener) {
             return change(self, listener, [&](LoadedModel& model) {
               model.resize_tables(rows);
               load_if_it_fits(model);
             });
           })
      .def("switch_to_fp32",
           [](SharedModel& self, nb::handle listener) {
             return change(self, listener, [](LoadedModel& model) { model.backend().switch_to_fp32(); });
           })
      .def("describe",
           [](SharedModel& self, nb::handle listener) {
             return change(self, listener, [](LoadedModel& /*model*/) {});
           })
      .def("adopt_tokenizer",
           [](SharedModel& self, const fs::path& folder, nb::handle listener) {
             return change(self, listener, [&](LoadedModel& model) { model.adopt_tokenizer(folder); });
           })
      .def("write_adapter",
           [](SharedModel& self, const fs::path& folder, nb::handle listener) {
             self.use(kReads, listener, [&](LoadedModel& model, Call& /*call*/) {
               if (!model.adapter_spec()) throw InputError("the model has no adapter to save");
               model.load();
               model.write_adapter(folder);
               model.write_adapter_card(folder);
             });
           })
      .def("holding", &SharedModel::holding)
      .def("lending", &SharedModel::lending);
  bind_jobs(bound);
}

}  // namespace burnish::python
