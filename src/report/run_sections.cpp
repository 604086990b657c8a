#include "report/run_sections.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "report/chart.h"

namespace burnish {
namespace {

constexpr size_t kQuotedBytes = 4000;
constexpr size_t kSamplesShown = 20;
constexpr size_t kCompletionsAtEachEnd = 2;

Html text_row(std::string_view label, const std::optional<std::string>& text, std::string_view style = "") {
  if (!text) return {};
  return html("<dt class=\"{0}\">{1}</dt><dd class=\"{0}\">{2}</dd>\n", style, label, quoted_text(*text));
}

// A run's folder may come from anywhere, so no address in it is followed.
Html thumbnail_row(const std::vector<std::string>& urls) {
  Html images;
  for (const std::string& url : urls) {
    if (url.starts_with("data:image/jpeg;base64,"))
      images += html(R"(<img src="{}" alt="An image of the prompt"> )", url);
  }
  return images.empty() ? images : html("<dt>Images</dt><dd>{}</dd>\n", images);
}

Html sample_cards(const std::vector<RecordedSample>& samples) {
  Html cards;
  for (const RecordedSample& sample : std::span(samples).first(std::min(samples.size(), kSamplesShown))) {
    cards += html("<dl class=\"card\">{}{}{}{}{}</dl>\n", thumbnail_row(sample.images),
                  text_row("Prompt", sample.prompt), text_row("Expected", sample.expected),
                  text_row("Before", sample.before, "before"), text_row("After", sample.after, "after"));
  }
  if (samples.size() > kSamplesShown) {
    cards += html("<p class=\"aside\">summary.json has {} more.</p>\n", samples.size() - kSamplesShown);
  }
  return cards;
}

Html completion_row(const RecordedCompletion& completion) {
  Html parts;
  for (const auto& [name, score] : completion.rewards)
    parts += html("<span><bdi>{}</bdi> {}</span>", name, short_number(score, 3));
  if (completion.cut) parts += html("<span>cut at the length limit</span>");
  Html tool_use;
  for (const auto& [kind, text] : completion.tool_use)
    tool_use += html("<div><small>{}</small> {}</div>", kind, quoted_text(text));
  return html("<dt>Reward <b>{}</b></dt><dd>{}{}<div class=\"parts\">{}</div></dd>\n",
              completion.reward ? short_number(*completion.reward, 3) : "none", tool_use,
              quoted_text(completion.text.value_or("")), parts);
}

Html group_card(const RecordedGroup& group) {
  std::multimap<double, const RecordedCompletion*, std::greater<>> ranked;
  for (const RecordedCompletion& completion : group.completions)
    ranked.emplace(completion.reward.value_or(-HUGE_VAL), &completion);
  Html rows;
  size_t place = 0;
  for (const auto& entry : ranked) {
    if (place < kCompletionsAtEachEnd || place + kCompletionsAtEachEnd >= ranked.size())
      rows += completion_row(*entry.second);
    ++place;
  }
  std::vector<std::string> remarks;
  if (group.row) remarks.push_back("row " + format_count(*group.row));
  if (ranked.size() > 2 * kCompletionsAtEachEnd)
    remarks.push_back(fmt::format("the best and the worst of {}", ranked.size()));
  return html("<h3>Step {} <small>{}</small></h3><dl class=\"card\">{}{}{}</dl>\n",
              group.step ? format_count(*group.step) : "?", join(remarks), text_row("Prompt", group.prompt),
              text_row("Expected", group.expected), rows);
}

Html plan_row(const Html& label, std::string_view value) {
  return html("<tr><th>{}</th><td>{}</td></tr>\n", label, value);
}

Html memory_categories(const RecordedPlan& plan) {
  double total = 0;
  for (const auto& category : plan.categories) total += category.second;
  Html bar;
  Html rows;
  double start = 0;
  size_t colour = 0;
  for (const auto& [key, bytes] : plan.categories) {
    const std::string name = key == "kv_cache" ? "KV cache" : in_words(key);
    bar += html(R"(<rect class="{}" x="{:.2f}%" width="{:.2f}%" height="100%"><title>{}</title></rect>)",
                colour_class(colour), 100 * start / total, 100 * bytes / total, name);
    rows += plan_row(legend_entry(colour++, name), format_bytes(bytes));
    start += bytes;
  }
  if (rows.empty()) return {};
  return html(
      R"(<div><svg class="bar" role="img" aria-label="Memory by category">{}</svg><table>{}</table></div>)",
      bar, rows);
}

Html memory_plan_card(const RunSummary& summary) {
  const RecordedPlan& plan = summary.plan;
  Html rows;
  const auto add = [&](std::string_view label, std::optional<int64_t> value, auto format) {
    if (value.value_or(0) > 0) rows += plan_row(html("{}", label), format(*value));
  };
  add("Planned", plan.total_bytes, format_bytes);
  add("Measured peak", summary.peak_memory_bytes, format_bytes);
  add("Budget", plan.budget_bytes, format_bytes);
  add("Parameters", plan.parameters, format_count);
  add("Trainable", plan.trainable_parameters, format_count);
  add("Tokens a pass", plan.tokens_per_pass, format_count);
  if (plan.recompute) rows += plan_row(html("Recompute"), *plan.recompute ? "yes" : "no");
  if (rows.empty() && plan.categories.empty()) return {};
  return html("<div class=\"card plan\">{}<table>{}</table></div>\n", memory_categories(plan), rows);
}

Html config_card(const Named<std::string>& config) {
  Html rows;
  for (const auto& [key, value] : config)
    rows += html("<div><dt>{}</dt><dd>{}</dd></div>\n", key, quoted_text(value));
  return rows.empty() ? rows : html("<dl class=\"config\">\n{}</dl>\n", rows);
}

}  // namespace

Html quoted_text(std::string_view text) {
  if (text.empty()) return html("<small>(empty)</small>");
  size_t end = std::min(text.size(), kQuotedBytes);
  while (end > 0 && end < text.size() && (text[end] & 0xc0) == 0x80) --end;  // not inside a character
  Html quoted = html("<samp>{}</samp>", text.substr(0, end));
  if (end < text.size()) quoted += html("<small>… and {}</small>", counted(text.size() - end, "more byte"));
  return quoted;
}

Html run_notices(const RunRecord& run) {
  Html notices;
  const auto add = [&](std::string_view tone, std::string_view label, std::string_view text) {
    notices += html("<p class=\"notice {}\"><b>{}</b> <bdi>{}</bdi></p>\n", tone, label, text);
  };
  if (!run.summary.error.empty()) add("bad", "Error", run.summary.error);
  for (const std::string& warning : run.summary.warnings) add("unsure", "Warning", warning);
  for (const std::string& problem : run.problems) add("", "Note", problem);
  return notices;
}

Html answer_sections(const RunRecord& run) {
  Html groups;
  for (const RecordedGroup& group : run.groups) groups += group_card(group);
  return html("{}{}", html_section("Answers before and after", sample_cards(run.summary.samples)),
              html_section("Completions, early and late", groups));
}

Html expert_section(const RunRecord& run) {
  if (run.loads.empty()) return {};
  double largest = 1;
  for (const auto& [layer, load] : run.loads) largest = std::max(largest, load.sum / load.steps);
  Html rows;
  for (const auto& [layer, load] : run.loads) {
    const double mean = load.sum / load.steps;
    const Html bar = html(
        R"(<svg class="bar" role="img" aria-label="{}"><rect class="{}" width="{:.1f}%" height="100%"/></svg>)",
        short_number(mean, 3), colour_class(0), std::max(0.0, 100 * mean / largest));
    rows += html("<tr><th>{}</th><td>{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n", layer,
                 short_number(load.first, 3), short_number(load.last, 3), short_number(mean, 3), bar,
                 short_number(load.idle_sum / load.steps, 3));
  }
  return html_section("Load of the experts", html("<p class=\"aside\">The tokens of each layer's busiest "
                                                  "expert, over an even share: 1 is even. An idle expert "
                                                  "had no token in a step, and learned nothing from "
                                                  "it.</p>\n<div class=\"card wide\"><table><thead><tr>"
                                                  "<th>Layer</th><th>First step</th><th>Last step</th><th "
                                                  "colspan=\"2\">Mean</th><th>Idle experts a step</th>"
                                                  "</tr></thead><tbody>\n{}</tbody></table></div>\n",
                                                  rows));
}

Html setup_sections(const RunRecord& run) {
  return html("{}{}", html_section("Memory plan", memory_plan_card(run.summary)),
              html_section("Config", config_card(run.config)));
}

}  // namespace burnish
