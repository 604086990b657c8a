#include "commands/training/dpo.h"

namespace burnish {
namespace {

Keys dpo_keys() {
  return training_keys()
      .add(declare_dpo_keys)
      .set_shown(false, {"data.train_on", "data.undesirable", "data.packing", "data.completion_column",
                         "data.completion_template", "data.text_column", "data.text_template"});
}

// They may come from the record of an SFT adapter, and must not pass into this run's.
void drop_keys_of_one_answer(DataOptions& source, const Log& log) {
  if (((source.completion_column || source.completion_template) && !source.completion_is_recorded) ||
      ((source.text_column || source.text_template) && !source.prompt_is_recorded)) {
    log.warn(
        "{}: a pair's answers are its columns chosen and rejected, so the keys for a completion or a text "
        "change nothing",
        source.dataset);
  }
  source.completion_column = source.completion_template = source.text_column = source.text_template =
      std::nullopt;
  source.completion_is_recorded = false;
}

std::unique_ptr<TrainingJob> read_dpo_job(const Settings& settings, const ModelOptions& model,
                                          const Log& log) {
  return std::make_unique<DpoJob>(settings, model, log);
}

}  // namespace

void declare_dpo_keys(Keys& key, PairLossOptions& loss) {
  using enum PairLossOptions::Type;
  key("dpo.loss_type",
      one_of(loss.type, {{"sigmoid", kSigmoid},
                         {"hinge", kHinge},
                         {"ipo", kIpo},
                         {"robust", kRobust},
                         {"sigmoid_norm", kSigmoidNorm},
                         {"apo_zero", kApoZero},
                         {"orpo", kOrpo},
                         {"simpo", kSimpo}}),
      "`sigmoid`, `hinge`, `ipo`, `robust`, `sigmoid_norm` or `apo_zero`; or `orpo` or `simpo`, which need "
      "no reference model",
      kFixedInRun);
  key("dpo.beta", above_zero(loss.beta, 1e6),
      "scale of the margin; a higher value keeps the model nearer its reference", kFixedInRun);
  key("dpo.label_smoothing", number(loss.label_smoothing, 0, 0.499),
      "assumed share of mislabelled pairs, for the `robust` and `simpo` losses", kFixedInRun);
  key("dpo.sft_weight", number(loss.sft_weight, 0),
      "weight of an added cross-entropy loss on the chosen answers", kFixedInRun);
  key("dpo.simpo_gamma", number(loss.simpo_gamma, 0), "target margin of the `simpo` loss", kFixedInRun);
}

DpoJob::DpoJob(const Settings& settings, const ModelOptions& model, const Log& log)
    : TrainingJob("dpo", read_training_options(settings, model, log)),
      loss(read_keys(settings, declare_dpo_keys)) {
  for (DataSources* sources : {&options.data, &options.held_out}) {
    *sources = used_as(RowUse::kPairs, std::move(*sources));
    for (DataOptions& source : *sources) {
      if (source.train_on == TrainOn::kAll)
        settings.refuse("data.train_on", "auto or responses, since a pair's loss is on its answers");
      drop_keys_of_one_answer(source, log);
    }
  }
  for (const char* name : {"completion_column", "completion_template", "text_column", "text_template"})
    options.config["data"][name] = nullptr;
  warn_if_set(settings, {{"data.packing", false}}, "pairs are never padded", log);
  if (loss.label_smoothing > 0 && !loss.smooths_labels())
    log.warn("as in TRL, this loss takes no @dpo.label_smoothing. @dpo.loss_type=robust does");
  if (loss.type != PairLossOptions::Type::kSimpo)
    warn_if_set(settings, {{"dpo.simpo_gamma", PairLossOptions().simpo_gamma}}, "only simpo has it", log);
}

constinit const Command kDpoCommand = {
    .name = "dpo",
    .summary = "Train a model on pairs of a better and a worse answer",
    .examples =
        "  burnish dpo                                        the default model on the built-in pairs\n"
        "  burnish dpo data=pairs.jsonl adapter=RUN/adapter   your pairs, after sft\n"
        "  burnish dpo data=pairs.jsonl dpo.loss_type=orpo\n",
    .keys = dpo_keys,
    .can_sweep = true,
    .on_ranks = OnRanks::kCooperates,
    .read_job = read_dpo_job,
    .judge = [](const Json& /*run_config*/) { return RunJudge{.task = "preference", .section = "dpo"}; }};

}  // namespace burnish
