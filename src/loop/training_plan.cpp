#include "loop/training_plan.h"

#include "base/strings.h"
#include "device/profiler.h"
#include "train/held_out.h"

namespace burnish {
namespace {

// Half of a saturating pass hides the cost of reading the head; for a large vocabulary that is too many
// logits.
int64_t preferred_head_chunk(const LoadedModel& model) {
  return std::min<int64_t>(model.backend().saturating_tokens(), 8192) /
         (model.spec().vocabulary <= 1 << 16 ? 2 : 4);
}

// Of a step's tokens, the most that one data rank is dealt: within a row of the mean.
int64_t largest_share(const LoadedModel& model, const BatchBounds& bounds) {
  return std::min(bounds.largest_step,
                  bounds.largest_step / model.ranks().mesh().data_ranks() + bounds.longest_example);
}

// An expert sees only a share of a pass's tokens, so a pass must be longer to keep its products as busy.
int64_t saturating_tokens(const LoadedModel& model) {
  constexpr int64_t kShareOfDenseRows = 4;  // an expert's product nears its peak at a quarter of the rows
  constexpr int64_t kMostTimes = 4;
  const ExpertsSpec* experts = model.spec().experts();
  const int64_t sparsity = experts != nullptr ? experts->count / experts->router.choices : 1;
  return model.backend().saturating_tokens() *
         std::clamp<int64_t>(sparsity / kShareOfDenseRows, 1, kMostTimes);
}

// Smaller passes, tiles and chunks cost a few percent, and recomputation a third or more, so it comes after
// them; but experts lose more than that in a very short pass. Last comes the host's memory, which is a bus
// away.
std::vector<PassPlan> plans_by_preference(const LoadedModel& model, const TrainingDemand& demand,
                                          const PlanChoices& choices) {
  constexpr int64_t kSmallestPass = 128;
  constexpr int64_t kSmallestPassOfExperts = 512;
  constexpr int64_t kSmallestChunk = 32;
  constexpr int64_t kSmallestTile = 256;
  const int64_t saturating = saturating_tokens(model);
  const int64_t longest = demand.bounds.longest_example;
  const int64_t most =
      std::max(longest, std::min(std::max(largest_share(model, demand.bounds), demand.whole_group),
                                 choices.pass_tokens.value_or(std::max(saturating, demand.whole_group))));
  const int64_t least = choices.pass_tokens ? most : std::max(longest, std::min(most, kSmallestPass));
  std::vector<PassPlan> plans;
  const auto add_from = [&](PassPlan plan) {
    const auto halve = [&](int64_t& size, int64_t smallest) {
      for (; size > smallest; plans.push_back(plan)) size = std::max(smallest, size / 2);
    };
    plans.push_back(plan);
    const bool would_rather_recompute =
        model.spec().experts() != nullptr && !plan.recompute && !choices.recompute;
    halve(plan.tokens, would_rather_recompute ? std::max(least, kSmallestPassOfExperts) : least);
    if (plan.recompute && plan.tokens > kSmallestTile) {  // the layer runs again anyway, so tiles are free
      plan.mlp_tile = std::min(plan.tokens, 2 * saturating);
      halve(plan.mlp_tile, std::max(kSmallestTile, std::min(saturating, plan.tokens / 2)));
    }
    halve(plan.head_chunk, kSmallestChunk);
    halve(plan.mlp_tile, kSmallestTile);
  };
  const int64_t chunk = preferred_head_chunk(model);
  if (choices.recompute != true) add_from({most, chunk});
  if (choices.recompute == false) return plans;
  add_from({most, chunk, true});
  if (!model.backend().shares_host_memory() && demand.objective)
    add_from({.tokens = least, .head_chunk = chunk, .recompute = true, .spill = true});
  return plans;
}

// One way to run the job: as asked, or as a remedy would have it.
struct PlanSearch {
  const LoadedModel& model;
  TrainingDemand demand;
  PlanChoices choices;
  MemoryPlan start;
  LoadedModel::Savings savings;

  // Everything that the job does with memory, at its worst. A plan's empty parts are left out.
  void rehearse(Device& device, const Model& counted, const TrainingPlan& plan) const {
    // The copy lies in the job's own memory, which has nothing that is counted as the adapter.
    if (demand.copies_adapter && counted.adapter != nullptr) {
      const MemoryTally copy = dry_run(device.backend(), [&](Device& apart) {
        const Adapter same(apart, model.spec(), counted.adapter->spec(), counted.ranks());
      });
      device.tensor(1, static_cast<int64_t>(copy.total()), MemoryUse::kOptimizer, DType::kU8);
    }
    const std::unique_ptr<Objective> objective =
        demand.objective ? demand.objective(device, counted) : nullptr;
    std::optional<Trainer> trainer;
    if (objective)
      trainer.emplace(device, counted, *objective,
                      TrainerOptions{.plan = plan.pass,
                                     .optimizer = {.eight_bits = choices.eight_bit_moments},
                                     .balance_weight = choices.balance_weight});
    if (plan.pass.tokens > 0) {
      const Batch batch = objective ? objective->worst_batch(plan.pass) : worst_case_batch(plan.pass.tokens);
      if (trainer) trainer->rehearse(batch);
      score_batch(device, counted, batch, plan.pass);
    }
    if (plan.generator.sequences > 0) Generator(device, counted, plan.generator).rehearse();
  }

  TrainingPlan measured(const PassPlan& pass, const GeneratorLimits& generator) const {
    // A step's batches are all made at once, from its rows' ids and labels, in vectors that may be half
    // empty.
    // GRPO keeps about as much again, and on every rank the whole step's. With images, the next step's
    // are made too.
    const int64_t bytes_per_token = demand.whole_group > 0 ? 168 : model.image_demand() ? 224 : 112;
    TrainingPlan plan{pass, generator, start};
    if (model.backend().shares_host_memory())
      plan.memory.runtime +=
          (demand.whole_group > 0 ? demand.bounds.largest_step : largest_share(model, demand.bounds)) *
              bytes_per_token +
          (choices.profile ? Profiler::kTraceBytes : 0) + model.image_bytes_on_host(pass.tokens);
    plan.memory.tensors = model.measure(
        [&](Device& device, const Model& counted) { rehearse(device, counted, plan); }, savings);
    return plan;
  }

  // The two take turns in memory, so each is fitted alone.
  TrainingPlan first_that_fits() const {
    GeneratorLimits generator{.sequences = 0};
    for (const GeneratorLimits& limits : demand.generators) {
      generator = limits;
      if (measured({}, limits).memory.fits()) break;
    }
    TrainingPlan plan;
    for (const PassPlan& pass : plans_by_preference(model, demand, choices)) {
      plan = measured(pass, generator);
      if (plan.memory.fits()) break;
    }
    return plan;
  }

  bool fits() const { return first_that_fits().memory.fits(); }

  // The longest power of two that fits, as a key to set.
  std::optional<std::string> length_that_fits() const {
    PlanSearch shorter = *this;
    for (int64_t length = demand.length;
         demand.shortened && (length = std::bit_floor<uint64_t>(length - 1)) >=
                                 std::max<int64_t>(64, demand.bounds.earliest_target + 1);) {
      shorter.demand = demand.shortened(length);
      if (shorter.fits()) return fmt::format("{}={}", spelled(demand.length_key), length);
    }
    return std::nullopt;
  }
};

// Changes that the user could make, each of which has been checked to fit: single ones if any will do.
std::vector<std::string> checked_remedies(PlanSearch search) {
  std::string keys;
  if (std::exchange(search.choices.recompute, std::nullopt) == false) keys += "training.recompute=auto ";
  if (std::exchange(search.choices.pass_tokens, std::nullopt)) keys += "training.tokens_per_pass=null ";
  if (!keys.empty() && search.fits()) return {std::string(trim(keys))};

  if (const LoadedModel* teacher = search.model.teacher();
      teacher != nullptr && !teacher->has_four_bit_base()) {
    const std::optional<std::string> length = search.length_that_fits();
    search.savings.quantize_teacher = true;
    std::vector<std::string> alone;
    if (search.fits()) alone.push_back(keys + phrase("@distill.teacher_quantization=nf4"));
    if (length) alone.push_back(keys + *length);
    if (!alone.empty()) return alone;
    keys += phrase("@distill.teacher_quantization=nf4 ");
  }

  std::vector<std::string> remedies;
  for (const bool quantize : {false, true}) {
    if (quantize && !search.model.has_four_bit_base() && !search.model.is_fully_tuned()) {
      search.savings.quantize = true;
      keys += phrase("@model.quantization=nf4 ");
      if (search.fits()) remedies.insert(remedies.begin(), std::string(trim(keys)));
    }
    if (!remedies.empty()) break;
    PlanSearch in_bytes = search;
    if (!std::exchange(in_bytes.choices.eight_bit_moments, true) && in_bytes.fits())
      remedies.push_back(keys + "optimizer=adamw_8bit");
    if (const auto length = search.length_that_fits()) remedies.push_back(keys + *length);
    if (const auto length = remedies.empty() && quantize ? in_bytes.length_that_fits() : std::nullopt)
      remedies.push_back(keys + "optimizer=adamw_8bit " + *length);
  }
  if (!remedies.empty() || !search.demand.objective || search.model.options().source.adapter ||
      search.model.is_fully_tuned())
    return remedies;
  LoraOptions lora = search.model.lora();
  while (remedies.empty() && (lora.rank /= 2) >= 4) {
    const AdapterSpec narrower = lora.spec(search.model.spec(), {});
    PlanSearch lower = search;
    lower.savings.other_adapter = &narrower;
    const std::optional<std::string> length = lower.fits()     ? ""
                                              : lora.rank < 16 ? lower.length_that_fits()
                                                               : std::nullopt;
    if (length) remedies.emplace_back(trim(phrase("{}@model.lora_rank={} {}", keys, lora.rank, *length)));
  }
  return remedies;
}

bool still_serves(const TrainingPlan& earlier, const TrainingDemand& demand, const PlanChoices& choices,
                  const PassPlan& preferred) {
  const int64_t sequence_tokens = demand.generators.empty() ? 0 : demand.generators.front().sequence_tokens;
  return earlier.pass.tokens >= demand.bounds.longest_example &&
         earlier.generator.sequence_tokens == sequence_tokens &&
         choices.recompute.value_or(earlier.pass.recompute) == earlier.pass.recompute &&
         (!choices.pass_tokens || preferred.tokens == earlier.pass.tokens);
}

}  // namespace

TrainingPlan fit_training(const LoadedModel& model, const TrainingDemand& demand, const PlanChoices& choices,
                          bool dry_run, const std::optional<TrainingPlan>& earlier) {
  const PlanSearch search{model, demand, choices, start_memory_plan(model, dry_run)};
  if (earlier &&
      still_serves(*earlier, demand, choices, plans_by_preference(model, demand, choices).front())) {
    if (TrainingPlan plan = search.measured(earlier->pass, earlier->generator); plan.memory.fits())
      return plan;
  }
  TrainingPlan plan = search.first_that_fits();
  if (!plan.memory.fits()) plan.shortfall = describe_shortfall(plan.memory, model, checked_remedies(search));
  return plan;
}

TrainingPlan fit_training_or_refuse(LoadedModel& model, const TrainingDemand& demand,
                                    const PlanChoices& choices, const std::optional<TrainingPlan>& earlier) {
  const auto fit = [&] {
    TrainingPlan plan = fit_training(model, demand, choices, false, earlier);
    if (plan.shortfall) throw ResourceError("{}", *plan.shortfall);
    return plan;
  };
  if (!model.has_local_weights()) fit();  // by the config, before a long download
  model.open_weights();
  TrainingPlan own = fit();
  if (!model.ranks().is_linked()) return own;
  const TrainingPlan agreed =
      TrainingPlan::from_json(most_frugal(model.ranks(), own.memory, own.choices_to_json()));
  return PlanSearch{model, demand, choices, start_memory_plan(model, false)}.measured(agreed.pass,
                                                                                      agreed.generator);
}

Json TrainingPlan::choices_to_json() const {
  return {{"recompute", pass.recompute},
          {"tokens_per_pass", pass.tokens},
          {"head_chunk", pass.head_chunk},
          {"mlp_tile", pass.mlp_tile},
          {"activations_on_host", pass.spill},
          {"generation",
           {{"batch_size", generator.sequences},
            {"sequence_tokens", generator.sequence_tokens},
            {"tokens_per_pass", generator.pass_tokens},
            {"cache_tokens", generator.cache_tokens}}}};
}

TrainingPlan TrainingPlan::from_json(const Json& choices) {
  const Json& generation = choices.at("generation");
  return {{choices.at("tokens_per_pass"), choices.at("head_chunk"), choices.at("recompute"),
           choices.at("mlp_tile"), choices.at("activations_on_host")},
          {generation.at("batch_size"), generation.at("sequence_tokens"), generation.at("tokens_per_pass"),
           generation.at("cache_tokens")}};
}

}  // namespace burnish
