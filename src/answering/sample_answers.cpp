#include "answering/sample_answers.h"

#include <algorithm>

#include "base/json.h"

namespace burnish {
namespace {

// Enough to see what changed, and few enough to cost seconds.
constexpr int64_t kSampleTokens = 48;

// The prompt without what the template puts around any message.
std::span<const TokenId> without_template(std::span<const TokenId> prompt, const LoadedModel& model) {
  std::vector<TokenId> other;
  try {
    other = row_encoder(model.text(), model.spec().vocabulary, {}).encode_prompt("0").ids;
  } catch (const InputError&) {
    return prompt;  // the template demands more than one message
  }
  const auto [end, others_end] = std::mismatch(prompt.rbegin(), prompt.rend(), other.rbegin(), other.rend());
  const auto last = end.base();
  auto [first, parting] = std::mismatch(prompt.begin(), prompt.end(), other.begin(), other.end());
  // After a system message of its own, the question follows the same header.
  constexpr int64_t kHeaderTokens = 2;
  if (others_end.base() - parting > kHeaderTokens && first < last) {
    const std::span header(others_end.base() - 1 - kHeaderTokens, kHeaderTokens);
    const auto found = std::search(first, last, header.begin(), header.end());
    if (found != last) first = found + kHeaderTokens;
  }
  return first < last ? std::span(first, last) : prompt;
}

// Without their marks, the names of channels would run into the words.
std::string readable_answer(std::span<const TokenId> ids, const TextFiles& text) {
  if (text.chat_template.channels() == nullptr) return text.tokenizer.decode(ids, true);
  const Json message = text.chat_template.parse_answer(text.tokenizer.decode(ids, false), nullptr);
  const std::string_view reasoning = text_field(message, "reasoning_content");
  std::string shown = reasoning.empty() ? "" : fmt::format("(reasoning: {}) ", reasoning);
  shown += text_field(message, "content");
  for (const Json& call : message.value("tool_calls", Json::array())) shown += dump_json(call["function"]);
  return shown;
}

// Whether the row starts with more than a token that is not trained.
bool has_prompt(std::span<const TokenId> labels) { return labels.size() > 1 && labels[1] == kIgnoredLabel; }

}  // namespace

std::vector<std::string> thumbnails_of(const ImageRuns& images) {
  constexpr size_t kMostThumbnails = 4;
  std::vector<std::string> urls;
  for (const ImageRun& run : images) {
    if (run.tile == 0 && urls.size() < kMostThumbnails) urls.push_back(run.picture->thumbnail_url());
  }
  return urls;
}

SampleAnswers::SampleAnswers(LoadedModel& model, const Dataset& held_out, int64_t count) : model_(model) {
  for (int64_t i = 0; model.text() && i < std::min(count, held_out.size()); ++i) {
    const std::span<const TokenId> ids = held_out.ids(i);
    const std::span<const TokenId> labels = held_out.labels(i);
    // Plain text is continued from its first words.
    const ImageRuns& images = held_out.images(i);
    int64_t length =
        has_prompt(labels) ? first_target(labels) : std::min(kSampleTokens / 2, std::ssize(ids) / 2);
    if (!has_prompt(labels) && !images.empty())
      length = std::min(images.back().end() + length, std::ssize(ids) - 1);
    const auto start = labels.begin() + length;
    const std::span<const TokenId> expected(start, std::find(start, labels.end(), kIgnoredLabel));
    const std::span<const TokenId> prompt = ids.first(start - labels.begin());
    const Tokenizer& tokenizer = model.text()->tokenizer;
    prompts_.emplace_back(std::vector(prompt.begin(), prompt.end()), images_before(images, length));
    answers_.push_back({tokenizer.decode(has_prompt(labels) ? without_template(prompt, model) : prompt, true),
                        readable_answer(expected, *model.text()), "", "",
                        thumbnails_of(prompts_.back().images)});
  }
}

// Small, so that these few answers seldom need more memory than training has already taken.
std::vector<GeneratorLimits> SampleAnswers::limits(int64_t longest) const {
  if (prompts_.empty()) return {};
  longest = std::min(longest, std::ssize(*std::ranges::max_element(
                                  prompts_, {}, [](const auto& ids) { return ids.size(); })));
  return {{std::min<int64_t>(std::ssize(prompts_), longest > 256 ? 1 : 4), longest + kSampleTokens, 128}};
}

std::vector<SampleAnswer> SampleAnswers::generate(Device& device, const GeneratorLimits& limits,
                                                  const JobCallbacks& callbacks) const {
  if (prompts_.empty()) return {};
  const auto scope = device.scope();
  const std::function<void(double)> progress = callbacks.phase("Answering held-out prompts");
  double tokens = 0;
  const std::vector<Completion> completions =
      Generator(device, model_.model(), limits)
          .complete(prompts_, {.max_new_tokens = kSampleTokens, .stop_tokens = model_.stop_tokens()},
                    [&](size_t, TokenId) {
                      progress(++tokens / (kSampleTokens * std::ssize(prompts_)));
                      return true;
                    });
  progress(1);
  std::vector<SampleAnswer> answers = answers_;
  for (size_t i = 0; i < completions.size(); ++i) {
    answers[i].after =
        readable_answer(completions[i].ids, *model_.text()) + (completions[i].stopped ? "" : "...");
  }
  return answers;
}

Json samples_to_json(const std::vector<SampleAnswer>& samples) {
  Json list = Json::array();
  for (const auto& [prompt, expected, before, after, images] : samples) {
    list.push_back({{"prompt", prompt}, {"expected", expected}, {"before", before}, {"after", after}});
    if (!images.empty()) list.back()["images"] = images;
  }
  return list;
}

std::vector<SampleAnswer> samples_from_json(const Json& list) {
  std::vector<SampleAnswer> samples;
  for (const Json& one : list)
    samples.push_back({one.at("prompt"), one.at("expected"), one.at("before"), one.at("after"),
                       one.value("images", std::vector<std::string>())});
  return samples;
}

}  // namespace burnish
