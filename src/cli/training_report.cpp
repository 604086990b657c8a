#include <cmath>

#include "base/strings.h"
#include "cli/reports.h"

namespace burnish {
namespace {

std::string describe_samples(const std::vector<SampleAnswer>& samples) {
  constexpr size_t kShownBytes = 200;
  std::string text;
  for (const SampleAnswer& sample : samples) {
    text += fmt::format("Prompt    {}\n", excerpt(sample.prompt, kShownBytes));
    if (!sample.expected.empty())
      text += fmt::format("Expected  {}\n", excerpt(sample.expected, kShownBytes));
    text += fmt::format("Before    {}\nAfter     {}\n\n", excerpt(sample.before, kShownBytes),
                        excerpt(sample.after, kShownBytes));
  }
  return text;
}

std::string describe_scores(const TrainingResult& result) {
  if (!result.before || !result.after) {
    return fmt::format("Training {}: {:.4f} at the first step, {:.4f} at the last.{}\n", result.measure.name,
                       result.first_value, result.last_value,
                       result.holds_out ? "" : " No rows were held out.");
  }
  const auto rows = [&](std::string_view name, const auto& cell) {
    std::string text;
    const auto add = [&](std::string_view label, const RunScore& before, const RunScore& after) {
      if (!cell(after).empty()) text += fmt::format("{:<16}{:>15}{:>15}\n", label, cell(before), cell(after));
    };
    for (const RunScore& set : result.after->sets) {
      const auto before = std::ranges::find(result.before->sets, set.name, &RunScore::name);
      add("  " + printable(set.name), before == result.before->sets.end() ? RunScore() : *before, set);
    }
    const std::string of_sets = std::exchange(text, "");
    add(name, *result.before, *result.after);
    return (text.empty() && !of_sets.empty() ? fmt::format("{}\n", name) : text) + of_sets;
  };
  const auto measure = [](const RunScore& score) { return fmt::format("{:.4f}", score.value); };
  const auto share_right = [](const RunScore& score) {
    return score.right_rows
               ? fmt::format("{:.0f}% ({}/{})", *score.percent_right(), *score.right_rows, score.rows)
               : "";
  };
  return fmt::format("{:<16}{:>15}{:>15}\n", "", "before", "after") +
         rows(fmt::format("{} {}", result.after->was_trained_on ? "Trained-on" : "Held-out",
                          result.measure.name),
              measure) +
         rows(as_title(result.measure.share), share_right);
}

std::string describe_rows(const RowCounts& rows) {
  return fmt::format("Of {} read, {} trained, {} held out and {} left out; {} cut.{}\n",
                     counted(rows.read, "row"), format_count(rows.trained), format_count(rows.held_out),
                     format_count(rows.left_out), format_count(rows.cut),
                     rows.overlapping == 0 ? ""
                                           : fmt::format(" Not unseen: {} meant to be held out.",
                                                         format_count(rows.overlapping)));
}

std::string describe_finding(const Finding& finding) {
  return fmt::format("\n{} {}\n",
                     finding.verdict == "learned" ? "The model learned."
                     : finding.verdict == "worse" ? "The model got worse."
                                                  : "It is unclear whether the model improved.",
                     printable(finding.reason));
}

std::string describe_ranks(const std::vector<RankTime>& ranks) {
  if (ranks.empty()) return "";
  std::string text =
      fmt::format("{:<20}{:>10}{:>10}{:>8}{:>12}\n", "Rank", "computing", "waiting", "share", "exchanged");
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto& [computing, waiting, bytes] = ranks[rank];
    text += fmt::format("{:<20}{:>10.3f}{:>10.3f}{:>7.1f}%{:>12}\n", rank, computing, waiting,
                        100 * waiting / (computing + waiting), format_bytes(bytes));
  }
  return text + "\n";
}

std::string describe_profile(const Profile& profile) {
  double total = 0;
  for (const ProfileLine& phase : profile.phases) total += phase.seconds;
  const auto table = [&](std::string_view title, const std::vector<ProfileLine>& lines) {
    std::string text = fmt::format("{:<20}{:>10}{:>8}{:>10}{:>10}{:>9}\n", title, "seconds", "share", "calls",
                                   "GFLOP/s", "of peak");
    for (const ProfileLine& line : lines) {
      text += fmt::format("{:<20}{:>10.3f}{:>7.1f}%{:>10}", line.name, line.seconds,
                          100 * line.seconds / total, format_count(line.calls));
      const double rate = line.flops / line.seconds;
      text += line.flops > 0 ? fmt::format("{:>10.1f}{:>8.0f}%\n", rate / 1e9,
                                           100 * rate / profile.peak_flops_per_second)
                             : "\n";
    }
    return text + "\n";
  };
  ProfileLine all{"all", total};
  for (const ProfileLine& phase : profile.phases) {
    all.calls += phase.calls;
    all.flops += phase.flops;
  }
  std::vector<ProfileLine> phases = profile.phases;
  phases.push_back(all);
  return table("Phase", phases) + table("Kernel", profile.kernels) + describe_ranks(profile.ranks) +
         fmt::format(
             "The peak, measured on one large product, is {:.1f} GFLOP/s. Perfetto opens the run's "
             "trace.json.\n\n",
             profile.peak_flops_per_second / 1e9);
}

std::string describe_next_steps(const TrainingResult& result) {
  const std::string run = result.output_dir.string();
  std::string text = fmt::format("The {} is in {}, and the curves in {}.", result.adapter.filename().string(),
                                 result.adapter.string(), (result.output_dir / "report.html").string());
  if (result.saved_step)
    text += fmt::format(" The {} is that of step {}, which scored best.", result.adapter.filename().string(),
                        *result.saved_step);
  if (result.steps < result.planned_steps && !result.stopped_early)
    return text + fmt::format(" To go on:\n  {}\n", result.resume_command());
  const bool had_better = result.best_step && result.best_step != result.saved_step.value_or(result.steps);
  if (had_better) text += fmt::format(" Step {} scored best on the held-out rows.", *result.best_step);
  return text + fmt::format(" Try it:\n  burnish generate {}{} prompt=\"...\"\n", shell_word("run=" + run),
                            had_better ? " step=best" : "");
}

}  // namespace

std::string describe(const TrainingDryRun& dry_run) {
  const PassPlan& pass = dry_run.plan.pass;
  std::string text;
  const auto add = [&](std::string_view name, const std::string& value) {
    text += fmt::format("{:<16}{}\n", name, value);
  };
  add("Parameters", format_count(dry_run.parameters));
  if (dry_run.steps > 0) add("Trainable", format_count(dry_run.trainable_parameters));
  add("Device", dry_run.device);
  if (dry_run.steps > 0) add("Steps", format_count(dry_run.steps));
  add("Tokens a pass", format_count(pass.tokens));
  if (pass.mlp_tile > 0) add("MLP tile", format_count(pass.mlp_tile));
  if (dry_run.steps > 0)
    add("Recompute", pass.spill ? "yes, from inputs kept on the host" : pass.recompute ? "yes" : "no");
  if (dry_run.images) add("Images", describe_image_cost(dry_run.images));
  return text + describe_memory(dry_run.plan.memory, dry_run.mesh);
}

std::string describe(const TrainingResult& result) {
  std::string text = "\n" + (result.profile ? describe_profile(*result.profile) : "") +
                     describe_samples(result.samples) + describe_scores(result) +
                     describe_finding(result.finding()) + describe_rows(result.row_counts);
  text += result.adapter_distance == 0 ? "\nThe adapter did not move, so the model is as it was.\n"
                                       : fmt::format("\nThe {} moved by {:.3g}% of its starting norm.\n",
                                                     result.adapter.filename().string(),
                                                     100 * result.adapter_distance / result.starting_norm);
  if (result.resumed_steps == result.steps) {
    text += fmt::format("No step was taken: the run had its {} already.{}\n", counted(result.steps, "step"),
                        result.cancelled ? ""
                        : result.stopped_early
                            ? " A higher training.early_stopping_patience would extend it."
                            : " A higher training.num_batches or training.num_epochs would extend it.");
    return text + printable(describe_next_steps(result));
  }
  text += fmt::format("{} {} in {}, at {} tokens/s. Peak memory {}.\n",
                      result.stopped_early                  ? "Stopped early, with no new best score, after"
                      : result.steps < result.planned_steps ? "Stopped after"
                                                            : "Trained",
                      counted(result.steps, "step"), format_duration(result.training_seconds),
                      format_count(std::llround(result.tokens / std::max(result.training_seconds, 1e-9))),
                      format_bytes(result.peak_memory_bytes));
  if (!result.warnings.empty())
    text += fmt::format("See {} above.\n", result.warnings.size() == 1 ? "the warning" : "the warnings");
  return text + printable(describe_next_steps(result));
}

}  // namespace burnish
