#include "answering/generation_plan.h"

#include <algorithm>
#include <bit>
#include <list>

#include "base/strings.h"

namespace burnish {
namespace {

GeneratorLimits preferred_limits(const LoadedModel& model, const GenerationDemand& demand) {
  // Decoding is bound by reading the weights until a batch is about this share of a saturating pass.
  constexpr int64_t kPassTokensPerSequence = 64;
  // So that files of like rows get the same plan, however many rows they have.
  constexpr int64_t kPromptGrain = 256;
  const int64_t saturating = model.backend().saturating_tokens();
  const int64_t sequences = std::min(
      divide_up(demand.answers, model.ranks().mesh().data_ranks()) * std::max<int64_t>(1, demand.choices),
      demand.batch_size.value_or(std::max<int64_t>(1, saturating / kPassTokensPerSequence)));
  const auto with_answer = [&](int64_t prompt) {
    const int64_t tokens = round_up(prompt, kPromptGrain) + demand.new_tokens;
    return std::min(tokens, model.spec().context_length);
  };
  const int64_t longest = with_answer(demand.longest_prompt);
  // A rare long prompt needs its room only once.
  const int64_t usual = std::min(longest, with_answer(4 * demand.mean_prompt));
  return {.sequences = sequences,
          .sequence_tokens = longest,
          .pass_tokens = std::max(
              sequences, std::min(saturating, sequences * round_up(demand.longest_prompt, kPromptGrain))),
          .cache_tokens = round_up(longest, kPageTokens) +
                          (sequences - 1 + demand.spare_sequences) * round_up(usual, kPageTokens)};
}

MemoryTally measure_generator(const LoadedModel& model, const GenerationDemand& demand,
                              const GeneratorLimits& limits, bool quantize) {
  const auto rehearse = [&](Device& device, const Model& counted) {
    std::list<Adapter> others;
    std::vector<const Adapter*> adapters;
    if (demand.other_adapters) {
      adapters = {counted.adapter};
      for (const AdapterSpec& spec : *demand.other_adapters)
        adapters.push_back(&others.emplace_back(device, model.spec(), spec));
    }
    Generator(device, counted, limits, adapters).rehearse();
  };
  return model.measure(rehearse, {quantize});
}

GenerationPlan first_limits_that_fit(const LoadedModel& model, const GenerationDemand& demand,
                                     const MemoryPlan& start, bool quantize) {
  // A token is held as a number in a few lists, and as text in its line.
  constexpr int64_t kHostBytesPerToken = 24;
  GenerationPlan plan{model.spec().parameters(), model.backend().name(), model.ranks().mesh()};
  plan.images = model.image_demand();
  for (const GeneratorLimits& limits : generator_choices(model, demand)) {
    plan.limits = limits;
    plan.memory = start;
    plan.memory.tensors = measure_generator(model, demand, limits, quantize);
    const int64_t answer_tokens = std::min(demand.new_tokens, limits.sequence_tokens);
    const int64_t held = limits.sequences * (demand.longest_prompt + answer_tokens) * kHostBytesPerToken +
                         std::min(demand.answers, limits.sequences * kWaitingAnswers) *
                             (demand.row_bytes + answer_tokens * kHostBytesPerToken);
    const int64_t logits =
        demand.reads_logits ? (limits.sequences + 1) * model.spec().vocabulary * size_of(DType::kF32) : 0;
    if (model.backend().shares_host_memory())
      plan.memory.runtime += held + logits + model.image_bytes_on_host(0);
    if (plan.memory.fits()) break;
  }
  return plan;
}

// The longest power of two that fits as a limit on both prompts and answers, in the keys that set it.
std::optional<std::string> lengths_that_fit(const LoadedModel& model, const GenerationDemand& demand,
                                            const MemoryPlan& start, bool quantize) {
  int64_t length = std::min(std::max(demand.longest_prompt, demand.new_tokens), model.spec().context_length);
  while ((length = std::bit_floor<uint64_t>(length - 1)) >= 64) {
    GenerationDemand shorter = demand;
    shorter.longest_prompt = std::min(demand.longest_prompt, length);
    shorter.new_tokens = std::min(demand.new_tokens, length);
    if (!first_limits_that_fit(model, shorter, start, quantize).memory.fits()) continue;
    std::vector<std::string> keys;
    if (length < demand.longest_prompt) keys.push_back(phrase("@generation.max_prompt_length={}", length));
    if (length < demand.new_tokens) keys.push_back(phrase("@generation.max_generation_steps={}", length));
    return join(keys, " ");
  }
  return std::nullopt;
}

// Changes that the user could make, each of which has been checked to fit.
std::vector<std::string> generation_remedies(const LoadedModel& model, const GenerationDemand& demand,
                                             const MemoryPlan& start) {
  std::vector<std::string> remedies;
  if (first_limits_that_fit(model, demand, start, true).memory.fits())
    remedies.emplace_back(spelled("model.quantization=nf4"));
  if (const auto keys = lengths_that_fit(model, demand, start, false)) remedies.push_back(*keys);
  if (!remedies.empty()) return remedies;
  if (const auto keys = lengths_that_fit(model, demand, start, true))
    remedies.push_back(phrase("@model.quantization=nf4 {}", *keys));
  return remedies;
}

}  // namespace

GenerationDemand GenerationDemand::under(const AnswerRules& rules) const {
  GenerationDemand whole = *this;
  whole.new_tokens = rules.answer_room();
  whole.choices = std::ssize(rules.choices);
  whole.reads_logits = rules.is_restricted() || rules.generation.top_logprobs;
  return whole;
}

// A smaller pass costs a few percent of the prompts' time. Most answers end well before their limit, so half
// the cache costs little too, and comes before half the batch.
std::vector<GeneratorLimits> generator_choices(const LoadedModel& model, const GenerationDemand& demand) {
  GeneratorLimits limits = preferred_limits(model, demand);
  std::vector<GeneratorLimits> all = {limits};
  const auto halve = [&](int64_t& size, int64_t least) {
    if (size <= least) return false;
    size = std::max(least, size / 2);
    all.push_back(limits);
    return true;
  };
  while (halve(limits.pass_tokens, std::max<int64_t>(256, limits.sequences))) {
  }
  for (bool shrank = true; shrank;) {
    shrank = halve(limits.cache_tokens, limits.sequence_tokens);
    shrank = halve(limits.sequences, 1) || shrank;
  }
  while (halve(limits.pass_tokens, 32)) {
  }
  for (GeneratorLimits& choice : all) choice = choice.with_room_for_tile(model.image_demand().tile_tokens);
  return all;
}

GenerationPlan fit_generation(const LoadedModel& model, const GenerationDemand& demand, bool dry_run) {
  const MemoryPlan start = start_memory_plan(model, dry_run);
  GenerationPlan plan = first_limits_that_fit(model, demand, start, false);
  if (!plan.memory.fits())
    plan.shortfall = describe_shortfall(plan.memory, model, generation_remedies(model, demand, start));
  return plan;
}

std::optional<int64_t> longest_that_fits(LoadedModel& model, std::span<const DataOptions> shapings,
                                         int64_t length, int64_t shortest,
                                         const std::function<GenerationDemand(int64_t)>& demand_of,
                                         bool dry_run, const Log& log) {
  const auto search = [&](bool with_images) -> std::optional<int64_t> {
    for (int64_t tried = length; tried >= std::min(length, shortest); tried /= 2) {
      model.forget_images();
      for (size_t i = 0; with_images && i < shapings.size(); ++i) model.expect_any_images(shapings[i], tried);
      if (!fit_generation(model, demand_of(tried), dry_run).shortfall) return tried;
    }
    return std::nullopt;
  };
  if (const std::optional<int64_t> found = model.takes_images() ? search(true) : std::nullopt) return found;
  const std::optional<int64_t> found = search(false);
  if (found && model.takes_images())
    log.warn(
        "the vision tower does not fit in memory, so images are refused. @data.max_image_tokens may make "
        "room");
  return found;
}

std::optional<std::string> refusal_of_images(const LoadedModel& model, const Prompt& prompt) {
  ImageDemand images;
  images.add(prompt.images);
  if (images.tile_tokens <= model.image_demand().tile_tokens) return std::nullopt;
  if (!model.image_demand())
    return model.takes_images() ? "the vision tower did not fit in memory, so only text is taken"
                                : model.why_no_images();
  return phrase("an image of {} is more than a prompt may have. Scale it down, or set @data.max_image_tokens",
                counted(images.image_tokens, "token"));
}

GenerationPlan fit_generation_and_load(LoadedModel& model, const GenerationDemand& demand) {
  const auto fit = [&] {
    GenerationPlan plan = fit_generation(model, demand, false);
    if (plan.shortfall) throw ResourceError("{}", *plan.shortfall);
    return plan;
  };
  fit();  // by the config, before a long download
  model.open_weights();
  GenerationPlan plan = fit();
  if (model.ranks().is_linked()) {
    const auto& [sequences, sequence_tokens, pass_tokens, cache_tokens] = plan.limits;
    const Json agreed =
        most_frugal(model.ranks(), plan.memory, {sequences, sequence_tokens, pass_tokens, cache_tokens});
    plan.limits = {agreed[0], agreed[1], agreed[2], agreed[3]};
    plan.memory.tensors = measure_generator(model, demand, plan.limits, false);
  }
  model.load();
  return plan;
}

Json GenerationPlan::to_json() const {
  Json json = {{"parameters", parameters},
               {"trainable_parameters", 0},
               {"device", device},
               {"mesh", mesh_to_json(mesh)},
               {"recompute", false},
               {"batch_size", limits.sequences},
               {"cache_tokens", limits.cache_pages() * kPageTokens},
               {"tokens_per_pass", limits.pass_tokens},
               {"memory", memory.to_json()},
               {"budget_bytes", memory.budget},
               {"fits", memory.fits()}};
  add_image_cost(images, json);
  return json;
}

}  // namespace burnish
