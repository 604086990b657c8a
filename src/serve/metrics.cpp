#include "serve/metrics.h"

#include <fmt/core.h>

#include "base/machine.h"
#include "base/strings.h"

namespace burnish::serve {
namespace {

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP burnish_{0} {1}\n# TYPE burnish_{0} {2}\n", name, help, type);
}

std::string single_metric(std::string_view name, int64_t value, std::string_view help) {
  return metric_heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("burnish_{} {}\n", name, value);
}

std::string labelled_metric(std::string_view name, std::string_view label,
                            const std::map<std::string, int64_t>& counts, std::string_view help) {
  std::string text = metric_heading(name, "counter", help);
  for (const auto& [value, count] : counts) {
    const std::string escaped =
        replace_all(replace_all(replace_all(value, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n");
    text += fmt::format("burnish_{}{{{}=\"{}\"}} {}\n", name, label, escaped, count);
  }
  return text;
}

}  // namespace

void ServerMetrics::Histogram::add(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) within[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string ServerMetrics::Histogram::text(std::string_view name, std::string_view help) const {
  std::string lines = metric_heading(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); ++i)
    lines += fmt::format("burnish_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], within[i]);
  return lines +
         fmt::format("burnish_{0}_bucket{{le=\"+Inf\"}} {1}\nburnish_{0}_sum {2}\nburnish_{0}_count {1}\n",
                     name, count, sum);
}

void ServerMetrics::count_status(int status) {
  const std::lock_guard lock(mutex_);
  ++statuses_[std::to_string(status)];
}

void ServerMetrics::count_answered(const Answered& request) {
  count_status(200);
  const std::lock_guard lock(mutex_);
  prompt_tokens_[request.model] += request.prompt_tokens;
  completion_tokens_[request.model] += request.completion_tokens;
  first_token_.add(request.seconds_to_first_token);
  whole_.add(request.seconds);
}

void ServerMetrics::set_work(const SchedulerCounts& counts) {
  const std::lock_guard lock(mutex_);
  counts_ = counts;
}

void ServerMetrics::set_running(int64_t sequences) {
  const std::lock_guard lock(mutex_);
  sequences_ = sequences;
}

std::string ServerMetrics::text(int64_t open_requests) const {
  const std::lock_guard lock(mutex_);
  return labelled_metric("requests_total", "status", statuses_,
                         "Completions and refusals; 499 is a client that left.") +
         labelled_metric("prompt_tokens_total", "model", prompt_tokens_,
                         "Tokens of the prompts that were answered.") +
         labelled_metric("completion_tokens_total", "model", completion_tokens_, "Tokens of their answers.") +
         single_metric("computed_tokens_total", counts_.computed_tokens,
                       "Tokens that went through the model.") +
         single_metric("cached_tokens_total", counts_.reused_tokens,
                       "Tokens that were found in the cache instead.") +
         single_metric("suspensions_total", counts_.suspensions,
                       "Times that a sequence gave up its cache for an older one.") +
         single_metric("requests_open", open_requests, "Requests that are running or waiting.") +
         single_metric("answers_running", sequences_, "Answers in the batch.") +
         single_metric("resident_memory_bytes", static_cast<int64_t>(resident_memory()),
                       "The process's memory.") +
         first_token_.text("time_to_first_token_seconds", "From a request's arrival to its first token.") +
         whole_.text("request_seconds", "From a request's arrival to its last token.");
}

}  // namespace burnish::serve
