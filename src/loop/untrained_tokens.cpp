#include "loop/untrained_tokens.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"

namespace burnish {
namespace {

using TableRow = std::vector<float>;

// Reads one row at a time, so that it takes next to no memory.
class TokenTable {
 public:
  TokenTable(Backend& backend, const Weights& weights, Walk table)
      : weights_(weights),
        table_(table),
        device_(backend, weights.spec.hidden * sizeof(float) + 1024),
        mean_(weights.spec.hidden) {
    constexpr int64_t kSamples = 128;
    const auto sample = [&](int64_t i) {
      return row(static_cast<TokenId>(i * weights.spec.vocabulary / kSamples));
    };
    for (int64_t i = 0; i < kSamples; ++i)
      std::ranges::transform(mean_, sample(i), mean_.begin(),
                             [](float sum, float value) { return sum + value / kSamples; });
    std::vector<double> distances(kSamples);
    for (int64_t i = 0; i < kSamples; ++i) distances[i] = distance(sample(i), mean_);
    std::ranges::sort(distances);
    usual_distance_ = distances[kSamples / 2];
  }

  // Zero, or the mean of the others, as a row that was added to a trained model is.
  bool is_blank(TokenId token) {
    const TableRow values = row(token);
    return distance(values, TableRow(values.size())) < 0.02 * usual_distance_ ||
           distance(values, mean_) < 0.15 * usual_distance_;
  }

  bool has_twin(TokenId token, const std::vector<TokenId>& others) {
    const TableRow values = row(token);
    return std::ranges::any_of(others, [&](TokenId other) {
      return other != token && distance(values, row(other)) < 0.05 * usual_distance_;
    });
  }

 private:
  static double distance(const TableRow& a, const TableRow& b) {
    double squares = 0;
    for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
    return std::sqrt(squares);
  }

  TableRow row(TokenId token) { return weights_.read_row(device_, table_, token); }

  const Weights& weights_;
  Walk table_;
  Device device_;
  TableRow mean_;
  double usual_distance_ = 0;
};

// Where unused rows are to be found: the nearest added tokens, and the padding at the table's end.
std::vector<TokenId> likely_twins(TokenId token, const Tokenizer& tokenizer, int64_t vocabulary) {
  constexpr TokenId kReach = 16;
  std::vector<TokenId> others;
  for (TokenId id = std::max(0, token - kReach); id < std::min<int64_t>(vocabulary, token + kReach); ++id) {
    if (id >= tokenizer.size() || tokenizer.is_added(id)) others.push_back(id);
  }
  for (int64_t id = std::max(tokenizer.size(), vocabulary - kReach); id < vocabulary; ++id)
    others.push_back(static_cast<TokenId>(id));
  return others;
}

}  // namespace

void warn_of_untrained_tokens(LoadedModel& model, const std::set<TokenId>& read,
                              const std::set<TokenId>& written, const Log& log) {
  if (!model.text()) return;
  const Tokenizer& tokenizer = model.text()->tokenizer;
  TokenTable embedding(model.backend(), model.model().weights, Walk::kEmbedding);
  TokenTable head(model.backend(), model.model().weights, Walk::kHead);
  std::set<TokenId> used = read;
  used.insert(written.begin(), written.end());
  std::vector<std::string> names;
  for (const TokenId token : used) {
    if (!tokenizer.is_added(token) || token >= model.spec().vocabulary) continue;
    const bool cannot_write = written.contains(token) &&
                              (head.is_blank(token) ||
                               head.has_twin(token, likely_twins(token, tokenizer, model.spec().vocabulary)));
    if (cannot_write || (read.contains(token) && embedding.is_blank(token)))
      names.push_back(excerpt(tokenizer.token(token)));
  }
  if (names.empty()) return;
  log.warn(
      "the model was never trained on {}, which the chat template or the data uses. LoRA does not train the "
      "embedding or the head, so it would likely end its turns with junk. Use the instruction-tuned model, "
      "or set @model.chat_template to a template of plain words that ends each turn with the EOS token",
      join(names));
}

}  // namespace burnish
