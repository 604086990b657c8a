#include "commands/serve.h"

#include "base/machine.h"
#include "base/strings.h"
#include "commands/earlier_runs.h"
#include "serve/service.h"

namespace burnish {
namespace {

constexpr uint64_t kBodyWithImages = 16 << 20;

constexpr const char* kTunedName = "tuned";

void declare_serve_keys(Keys& key, ServeOptions& options) {
  key("serve.host", options.host,
      "IP address to listen on; one that other machines can reach needs an API key");
  key("serve.port", whole(options.port, 0, 65535), "port to listen on; 0 takes any free one");
  key("serve.api_key", read_apart(),
      "key that requests must carry; `null`: `BURNISH_API_KEY`, if that is set", kMayHoldSecrets);
  key("serve.allowed_hosts", or_null(options.allowed_hosts),
      "more names to accept in `Host` and `Origin`, such as a proxy's");
  key("serve.name", options.name,
      "the base model's name in the API; `null`: its own. A run's adapter is called `tuned`");
  key("serve.adapters", options.adapters,
      "more adapters or runs to serve, by name, as in `{support: outputs/a, legal: outputs/b}`", kOpenMap);
  key("serve.context_length", whole(options.context, 2),
      "most tokens in a prompt plus its answer; `null`: 8192, or less if the model or the memory has less");
  key("serve.max_queue", whole(options.queue, 0, 1 << 16),
      "most requests waiting for a place in the batch; more get status 429");
  key("serve.max_connections", whole(options.limits.connections, 1, 1 << 16),
      "most open connections; past that, the one idle longest gets status 429 and is closed");
  key("serve.max_body_bytes", parsed(options.body_bytes, nullptr, &Settings::bytes),
      "largest request body; a larger one gets status 413; `null`: 2MiB, or 16MiB if the model takes images");
  key("serve.client_timeout_seconds", shown_whole(number(options.limits.client_seconds, 0.1, 1e6)),
      "time a client has to send a request's headers or body, or to read more of a response");
  declare_batch_size(key, options.batch_size);
}

void declare_served_keys(Keys& key, serve::ModelToServe& served) {
  declare_answer_keys(key, served.answer);
  declare_output_keys(key, served.answer);
  declare_prompt_keys(key, served.shaping);
}

// No message may show it.
std::optional<std::string> read_api_key(const Settings& settings) {
  const char* variable = std::getenv("BURNISH_API_KEY");
  if (settings.is_null("serve.api_key") && (variable == nullptr || *variable == 0)) return std::nullopt;
  const bool is_text = !settings.json("serve.api_key").is_structured();
  std::string key(trim(!is_text                            ? ""
                       : settings.is_null("serve.api_key") ? variable
                                                           : settings.text("serve.api_key")));
  if (key.empty() || !std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; }))
    throw InputError(
        "the API key must be some ASCII letters, digits or marks, with no space. Choose another");
  return key;
}

serve::ModelToServe model_to_serve(std::string name, const Settings& settings, ModelSource source) {
  serve::ModelToServe served = read_keys(settings, declare_served_keys, {std::move(name), std::move(source)});
  served.source.has_own_system = !settings.is_null("system");
  return served;
}

// The settings, as `generate` would have them for one of serve.adapters.
Settings settings_of_adapter(Settings settings, const std::string& name, const Json& folder, const Log& log) {
  if (!folder.is_string()) settings.refuse("serve.adapters", "a map of names to folders");
  const std::string key = "serve.adapters." + name;
  const SavedModel saved = find_saved_model(key, expand_home(folder.get<std::string>()), std::nullopt, log);
  if (!saved.adapter)
    throw InputError("{0}: {1} has tuned a whole model. Serve it by itself, as run={1}", key,
                     as_text(folder));
  for (const char* other : {"run", "checkpoint_dir", "step"}) settings.inherit(other, nullptr, "the run");
  settings.set("adapter", saved.adapter->string(), key);
  take_model_and_prompting(settings, log);
  return settings;
}

// Without a word of where it lies.
std::string name_of_model(const std::string& name) {
  return is_folder(name) ? fs::canonical(name).filename().string() : name;
}

GenerationDemand demand_to_serve(const ServeOptions& options, const serve::ServedModels& models,
                                 int64_t context) {
  constexpr int64_t kUsualPrompt = 128;
  const int64_t answer = std::min<int64_t>(512, context / 2);
  return {.answers = kMaxCount,
          .longest_prompt = context - answer,
          .mean_prompt = kUsualPrompt,
          .new_tokens = answer,
          .batch_size = options.batch_size,
          .reads_logits = true,
          .other_adapters = models.other_adapters()};
}

// A whole context can take more memory than the model, and few requests need it.
int64_t context_to_serve(LoadedModel& model, const ServeOptions& options, const serve::ServedModels& models,
                         bool dry_run, const Log& log) {
  constexpr int64_t kUsualTokens = 8192;
  constexpr int64_t kFewestTokens = 512;
  const int64_t whole = model.spec().context_length;
  if (options.context > whole)
    throw InputError("@serve.context_length={}: the model's own is {}. Lower it", *options.context, whole);
  const int64_t usual = options.context.value_or(std::min(whole, kUsualTokens));
  const int64_t shortest = options.context.value_or(std::min(usual, kFewestTokens));
  std::vector<DataOptions> shapings;
  for (const serve::ServedModel& served : models.all()) shapings.push_back(served.encoder->options());
  const auto demand_of = [&](int64_t context) { return demand_to_serve(options, models, context); };
  return longest_that_fits(model, shapings, usual, shortest, demand_of, dry_run, log).value_or(shortest);
}

}  // namespace

ServeOptions read_serve_options(const Settings& settings, const Log& log) {
  ServeOptions options = read_keys(settings, declare_serve_keys);
  options.api_key = read_api_key(settings);
  if (!options.adapters.is_null() && !options.adapters.is_object())
    settings.refuse("serve.adapters", "a map of names to folders, as in {support: outputs/a}");

  const bool names_own = options.adapters.empty() ||
                         std::ranges::any_of(std::array{"run", "checkpoint_dir", "step", "adapter"},
                                             [&](const char* key) { return !settings.is_null(key); });
  std::vector<std::pair<std::string, Settings>> each;
  if (names_own) take_model_and_prompting(each.emplace_back(kTunedName, settings).second, log);
  for (const auto& [name, folder] : options.adapters.items())
    each.emplace_back(name, settings_of_adapter(settings, name, folder, log));

  options.model = read_model_options(each.front().second, log);
  const ModelSource& own = options.model.source;
  for (const auto& [name, theirs] : each) {
    const ModelOptions model = read_model_options(theirs, {});
    if (model.quantize != options.model.quantize)
      throw InputError(
          "{} and {} were trained on different precisions of the base, and would share one. Serve them "
          "apart, or "
          "choose it as @model.quantization",
          each.front().first, name);
    if (model.source.adapter) options.served.push_back(model_to_serve(name, theirs, model.source));
    if (model.source.adapter) options.served.back().source.name = own.name;
  }
  // Without an adapter, the first settings are the base's already.
  Settings of_base = own.adapter ? settings : each.front().second;
  if (own.adapter) take_prompting(of_base, read_prompting(own.name));
  ModelSource base = own;
  base.adapter.reset();
  const bool is_runs_model =
      !own.adapter && !settings.was_set("model.name") && fs::path(own.name).filename() == "model";
  options.served.push_back(model_to_serve(
      options.name.value_or(is_runs_model ? kTunedName : name_of_model(own.name)), of_base, base));
  for (const serve::ModelToServe& served : options.served) {
    if (std::ranges::count(options.served, served.name, &serve::ModelToServe::name) > 1)
      throw InputError("two models are named {}. Rename one in @serve.adapters, or set @serve.name",
                       excerpt(served.name));
  }
  return options;
}

GenerationPlan dry_run_serve(const ServeOptions& options, const JobCallbacks& callbacks) {
  const serve::Access checked(options.host, options.allowed_hosts, options.api_key);
  LoadedModel model(options.model, callbacks);
  const serve::ServedModels models(model, options.served, callbacks.log);
  return fit_generation(
      model, demand_to_serve(options, models, context_to_serve(model, options, models, true, callbacks.log)),
      true);
}

void run_serve(const ServeOptions& options, const JobCallbacks& callbacks,
               const std::function<void(const Json&)>& on_ready) {
  const serve::Access access(options.host, options.allowed_hosts, options.api_key);
  http::Server server(options.host, options.port, options.limits);
  LoadedModel model(options.model, callbacks);
  serve::ServedModels models(model, options.served, callbacks.log);
  const int64_t context = context_to_serve(model, options, models, false, callbacks.log);
  const GenerationPlan plan = fit_generation_and_load(model, demand_to_serve(options, models, context));
  Device device(model.backend(), plan.memory.job_bytes());
  Generator generator(device, model.model(), plan.limits, models.load(context));
  generator.warm_up();
  return_freed_memory();
  callbacks.log.info("Plan: {} at once, of up to {} tokens; {} of memory; {}",
                     counted(plan.limits.sequences, "answer"), format_count(context),
                     format_bytes(plan.memory.total()), model.backend().description());

  server.limit_bodies(
      options.body_bytes.value_or(model.image_demand() ? kBodyWithImages : options.limits.body_bytes));
  serve::Service service(server, access, models, generator, plan.limits.sequences + options.queue,
                         callbacks.log);
  Json names = Json::array();
  for (const serve::ServedModel& served : models.all()) names.push_back(served.name);
  on_ready({{"url", server.url()}, {"models", names}, {"context_length", context}, {"plan", plan.to_json()}});
  service.run(callbacks.cancelled);
}

constinit const Command kServeCommand = {
    .name = "serve",
    .summary = "Answer OpenAI's HTTP API with a run's adapter, its base, and other adapters",
    .examples =
        "  burnish serve                                   the newest run, at http://127.0.0.1:8000\n"
        "  burnish serve run=FOLDER 'generation.choices=[yes,no]'\n"
        "  burnish serve 'serve.adapters={support: outputs/a, legal: outputs/b}'\n",
    .keys = [] {
      return trained_model_keys()
          .add(declare_serve_keys)
          .add(declare_served_keys)
          .set_shown(false, {"model.mesh_shape", "seed"});
    }};

}  // namespace burnish
