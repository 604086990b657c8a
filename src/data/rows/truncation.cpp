#include "data/rows/truncation.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

// Nothing predicts an example's first token, so each piece begins with one that is only context: the BOS if
// the whole does, or else the last token of the piece before. That way every token is trained once.
void split_into_pieces(const Example& whole, int64_t max_length, const Tokenizer* tokenizer,
                       std::vector<Example>& pieces) {
  const bool has_bos = tokenizer != nullptr && whole.ids.front() == tokenizer->bos();
  for (int64_t begin = 1; begin < std::ssize(whole.ids); begin += max_length - 1) {
    const int64_t end = std::min(begin + max_length - 1, std::ssize(whole.ids));
    Example piece{.ids = {whole.ids[has_bos ? 0 : begin - 1]},
                  .labels = {begin == 1 ? whole.labels.front() : kIgnoredLabel}};
    piece.ids.insert(piece.ids.end(), whole.ids.begin() + begin, whole.ids.begin() + end);
    piece.labels.insert(piece.labels.end(), whole.labels.begin() + begin, whole.labels.begin() + end);
    piece.full_length = std::ssize(piece.ids);
    if (tokenizer != nullptr) piece.text = tokenizer->decode(piece.ids);
    pieces.push_back(std::move(piece));
  }
}

// Keeps the pictures that lie in [first, end). One that is shown only in part would teach the model wrongly.
void cut_images(Example& example, int64_t first, int64_t end, bool splits) {
  ImageRuns kept;
  for (auto run = example.images.begin(); run != example.images.end();) {
    const auto next = run + run->picture->facts.tiling.tiles();
    const int64_t last = std::prev(next)->end();
    if (run->first >= first && last <= end && !splits) {
      kept.insert(kept.end(), run, next);
    } else if (splits || (run->first < end && last > first)) {
      throw InputError(
          "it has {} tokens, and @data.max_length={} would cut it inside an image of {}. Raise that, or "
          "lower @data.max_image_tokens",
          format_count(example.full_length), end - first, counted(run->picture->tokens(), "token"));
    }
    run = next;
  }
  for (ImageRun& run : kept) run.first -= static_cast<int32_t>(first);
  example.images = std::move(kept);
}

}  // namespace

std::vector<Example> fit_to_length(std::vector<Example> examples, int64_t max_length, Truncation how,
                                   const Tokenizer* tokenizer) {
  std::vector<Example> fitted;
  for (Example& example : examples) {
    example.full_length = std::ssize(example.ids);
    const int64_t excess = std::max<int64_t>(0, example.full_length - max_length);
    const int64_t first = how == Truncation::kKeepEnd ? excess : 0;
    if (excess > 0) cut_images(example, first, first + max_length, how == Truncation::kSplit);
    if (excess > 0 && how == Truncation::kSplit) {
      split_into_pieces(example, max_length, tokenizer, fitted);
      continue;
    }
    for (std::vector<TokenId>* tokens : {&example.ids, &example.labels}) {
      const auto cut = how == Truncation::kKeepEnd ? tokens->begin() : tokens->end() - excess;
      tokens->erase(cut, cut + excess);
    }
    fitted.push_back(std::move(example));
  }
  return fitted;
}

}  // namespace burnish
