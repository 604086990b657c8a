#include "data/sources/split_choice.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

// An empty text leaves `bound` as it is.
bool parse_slice_bound(std::string_view text, SplitChoice::Bound& bound) {
  std::string digits(trim(text));
  if (digits.empty()) return true;
  std::erase(digits, '_');
  bound.is_percent = digits.ends_with('%');
  if (bound.is_percent) digits.pop_back();
  const bool is_negative = digits.starts_with('-');
  const std::optional<uint64_t> size = parse_number<uint64_t>(digits.substr(is_negative ? 1 : 0));
  if (!size || *size > (bound.is_percent ? 100 : uint64_t{INT64_MAX})) return false;
  bound.value = static_cast<int64_t>(*size) * (is_negative ? -1 : 1);
  return true;
}

std::optional<SplitChoice> parse_split_choice(std::string_view text) {
  const size_t open = std::min(text.find('['), text.size());
  const std::string_view name = trim(text.substr(0, open));
  if (name.empty() || name.find_first_of("]:%") != std::string_view::npos) return std::nullopt;
  SplitChoice choice{std::string(name)};
  if (open == text.size()) return choice;
  const std::string_view slice = text.substr(open + 1, text.size() - open - 2);
  const size_t colon = slice.find(':');
  const bool is_valid = text.ends_with(']') && colon != std::string_view::npos &&
                        parse_slice_bound(slice.substr(0, colon), choice.begin) &&
                        parse_slice_bound(slice.substr(colon + 1), choice.end);
  return is_valid ? std::optional(choice) : std::nullopt;
}

}  // namespace

// A half goes to the even neighbour, as in Python.
int64_t SplitChoice::Bound::index(int64_t rows) const {
  const auto offset =
      is_percent ? static_cast<int64_t>(std::nearbyint(static_cast<double>(value * rows) / 100)) : value;
  return offset < 0 ? std::max<int64_t>(rows + offset, 0) : offset;
}

std::vector<SplitChoice> parse_split_choices(std::string_view text, std::string_view key) {
  std::vector<SplitChoice> choices;
  for (const std::string& part : split_at(text, "+")) {
    const std::optional<SplitChoice> choice = parse_split_choice(trim(part));
    if (!choice) {
      throw InputError("{} is '{}': expected a split such as train, train[:1000], train[-10%:] or train+test",
                       key, excerpt(text));
    }
    choices.push_back(*choice);
  }
  return choices;
}

}  // namespace burnish
