#include "loop/untrained_tokens.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"

namespace burnish {
namespace {

using TableRow = std::vector<float>;

class TokenTable {
 public:
  explicit TokenTable(const StoredTensor& table) : table_(table), mean_(table.shape[1]) {
    constexpr int64_t kSamples = 128;
    const auto sample = [&](int64_t i) { return row(static_cast<TokenId>(i * table.shape[0] / kSamples)); };
    for (int64_t i = 0; i < kSamples; ++i)
      std::ranges::transform(mean_, sample(i), mean_.begin(),
                             [](float sum, float value) { return sum + value / kSamples; });
    std::vector<double> distances(kSamples);
    for (int64_t i = 0; i < kSamples; ++i) distances[i] = distance(sample(i), mean_);
    std::ranges::sort(distances);
    usual_distance_ = distances[kSamples / 2];
  }

  bool is_zero(TokenId token) {
    return distance(row(token), TableRow(mean_.size())) < 0.02 * usual_distance_;
  }

  // Zero, or the mean of the others, as a row that was added to a trained model is.
  bool is_blank(TokenId token) {
    return is_zero(token) || distance(row(token), mean_) < 0.15 * usual_distance_;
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

  TableRow row(TokenId token) const {
    TableRow values(mean_.size());
    table_.read_floats(token * table_.shape[1], values);
    return values;
  }

  const StoredTensor& table_;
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

std::set<TokenId> find_untrained(const LoadedModel& model, const std::set<TokenId>& read,
                                 const std::set<TokenId>& written) {
  const Checkpoint& base = model.checkpoint();
  const auto [of_inputs, of_outputs] = list_tables(model.spec());
  if (!model.text() || base.own(of_inputs).stored_blocks || base.own(of_outputs).stored_blocks) return {};
  const Tokenizer& tokenizer = model.text()->tokenizer;
  TokenTable embedding(base.tensor(base.own(of_inputs)));
  TokenTable head(base.tensor(base.own(of_outputs)));
  std::set<TokenId> used = read;
  used.insert(written.begin(), written.end());
  std::erase_if(used, [&](TokenId token) {
    if (!tokenizer.is_added(token) || token >= model.spec().vocabulary) return true;
    const bool cannot_write =
        head.is_blank(token) || head.has_twin(token, likely_twins(token, tokenizer, model.spec().vocabulary));
    // A model that has learned to write a token has read it too, however little its embedding has moved.
    const bool cannot_read = cannot_write ? embedding.is_blank(token) : embedding.is_zero(token);
    return !(written.contains(token) && cannot_write) && !(read.contains(token) && cannot_read);
  });
  return used;
}

}  // namespace

void train_untrained_tokens(LoadedModel& model, const std::set<TokenId>& read,
                            const std::set<TokenId>& written, const Log& log) {
  const AdapterSpec& adapter = *model.adapter_spec();
  const Parameter head =
      list_tables(model.spec())[adapter.shares_table(model.spec()) ? kEmbeddingTable : kHeadTable];
  if (adapter.has_whole(head) || adapter.of_table(head).has_lora) return;
  std::set<TokenId> tokens = find_untrained(model, read, written);
  for (const TokenId trained : adapter.of_table(head).rows) tokens.erase(trained);
  if (tokens.empty()) return;
  std::vector<std::string> names;
  names.reserve(tokens.size());
  for (const TokenId token : tokens) names.emplace_back(model.text()->tokenizer.token(token));
  if (model.train_rows(tokens)) {
    log.info("The model was never trained on {}, so the adapter also trains {} of the embedding and the head",
             excerpt(join(names), 200), counted(std::ssize(tokens), "row"));
    return;
  }
  log.warn(
      "the model was never trained on {}, which the chat template or the data uses, and this adapter leaves "
      "their rows alone. It would likely end its turns with junk. A new adapter trains them, unless it is "
      "given @model.trainable_token_indices or only one of the two tables",
      excerpt(join(names), 200));
}

}  // namespace burnish
