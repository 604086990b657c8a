#include "grammar/json_numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"

namespace burnish::grammar {
namespace {

constexpr int kIntegerDigits = 18;
constexpr int kExactDigits = 15;
constexpr int kMostDecimals = 12;
constexpr int kUsualDecimals = 6;

int64_t power_of_ten(int digits) { return digits == 0 ? 1 : 10 * power_of_ten(digits - 1); }

// To within the rounding of a double.
bool is_whole(long double value) { return std::abs(value - std::round(value)) <= std::abs(value) * 0x1p-52L; }

int decimals_of(long double value) {
  int decimals = 0;
  while (decimals < kMostDecimals && !is_whole(value * power_of_ten(decimals))) ++decimals;
  return decimals;
}

// From one to `most` of them.
State add_digits(Automaton& automaton, int most, State next) {
  State rest = next;
  for (int left = most; left > 0; --left) {
    const State digit = automaton.add_state();
    automaton.add_bytes(digit, '0', '9', rest);
    if (left > 1) automaton.add_empty(digit, next);
    rest = digit;
  }
  return rest;
}

State add_any_number(Automaton& automaton) {
  constexpr State kEnd = Automaton::kEnd;
  const State power = add_digits(automaton, 2, kEnd);
  const State signed_power =
      automaton.either({power, automaton.text("+", power), automaton.text("-", power)});
  const State exponent =
      automaton.either({kEnd, automaton.text("e", signed_power), automaton.text("E", signed_power)});
  const State fraction =
      automaton.either({exponent, automaton.text(".", add_digits(automaton, 20, exponent))});
  const State whole = automaton.text("0", fraction);
  automaton.add_bytes(whole, '1', '9',
                      automaton.either({fraction, add_digits(automaton, kIntegerDigits - 1, fraction)}));
  return automaton.either({whole, automaton.text("-", whole)});
}

// Writes multiples of `step`, which count in units of the last decimal.
class DigitWriter {
 public:
  DigitWriter(Automaton& automaton, int decimals, int64_t step)
      : automaton_(automaton), decimals_(decimals), step_(step) {}

  // Of those from `low`, which is not negative, to `high`.
  State magnitudes(int64_t low, int64_t high) {
    const State start = automaton_.add_state();
    for (int digits = decimals_ + 1; digits <= kIntegerDigits; ++digits) {
      const int64_t shortest = digits > decimals_ + 1 ? power_of_ten(digits - 1) : 0;
      if (const std::optional<State> own = tail(digits, std::max(low, shortest), high, 0))
        automaton_.add_empty(start, *own);
    }
    return start;
  }

 private:
  int64_t modulo(int64_t value) const { return (value % step_ + step_) % step_; }

  // The last `digits` digits, whose value must be in that range and leave that remainder. Nothing if none
  // does.
  std::optional<State> tail(int digits, int64_t low, int64_t high, int64_t remainder) {
    low = std::max<int64_t>(low, 0);
    high = std::min(high, power_of_ten(digits) - 1);
    if (low > high || low + modulo(remainder - low) > high) return std::nullopt;
    if (digits == 0) return Automaton::kEnd;
    const std::array<int64_t, 4> key = {digits, low, high, remainder};
    if (const auto found = tails_.find(key); found != tails_.end()) return found->second;
    State state = automaton_.add_state();
    const int64_t unit = power_of_ten(digits - 1);
    for (int digit = 0; digit < 10; ++digit) {
      const int64_t value = digit * unit;
      if (const std::optional<State> rest =
              tail(digits - 1, low - value, high - value, modulo(remainder - value)))
        automaton_.add_bytes(state, '0' + digit, '0' + digit, *rest);
    }
    if (digits == decimals_) state = automaton_.text(".", state);
    // Decimals that are all zero may be left out.
    if (digits <= decimals_ && low == 0 && remainder == 0) automaton_.add_empty(state, Automaton::kEnd);
    return tails_[key] = state;
  }

  Automaton& automaton_;
  int decimals_;
  int64_t step_;
  std::map<std::array<int64_t, 4>, State> tails_;
};

// Enough for the bounds, and as many as is usual while the largest bound still fits.
int decimals_to_write(const NumberRange& range) {
  if (range.is_integer) return 0;
  if (range.step) return decimals_of(*range.step);
  int needed = 0;
  int room = kMostDecimals;
  for (const NumberBound& bound : range.bounds) {
    if (std::abs(bound.value) >= power_of_ten(kExactDigits)) continue;
    needed = std::max(needed, decimals_of(bound.value) + 2);
    while (std::abs(bound.value) >= power_of_ten(kExactDigits - room)) --room;
  }
  return std::min(room, std::max(needed, kUsualDecimals));
}

int64_t step_in_units(const NumberRange& range) {
  if (!range.step) return 1;
  const int64_t unit = power_of_ten(decimals_of(*range.step));
  const long double scaled = *range.step * unit;
  if (scaled < 0.5 || scaled >= power_of_ten(kExactDigits) || !is_whole(scaled))
    throw InputError("multipleOf must be above 0, with up to {} digits and {} decimals", kExactDigits,
                     kMostDecimals);
  const int64_t step = std::llround(scaled);
  return range.is_integer ? step / std::gcd(step, unit) : step;
}

}  // namespace

State add_number_rule(Automaton& automaton, const NumberRange& range) {
  if (!range.is_integer && range.bounds.empty() && !range.step) return add_any_number(automaton);
  const int decimals = decimals_to_write(range);
  const int64_t limit = power_of_ten(range.is_integer ? kIntegerDigits : kExactDigits);
  int64_t low = 1 - limit;
  int64_t high = limit - 1;
  for (const auto& [value, is_upper, is_exclusive] : range.bounds) {
    const long double scaled =
        std::clamp<long double>((is_upper ? value : -value) * power_of_ten(decimals), -limit, limit);
    const int64_t most =
        is_whole(scaled) ? std::llround(scaled) - (is_exclusive ? 1 : 0) : std::llround(std::floor(scaled));
    is_upper ? high = std::min(high, most) : low = std::max(low, -most);
  }
  DigitWriter writer(automaton, decimals, step_in_units(range));
  const State positive = writer.magnitudes(std::max<int64_t>(low, 0), high);
  return automaton.either(
      {positive, automaton.text("-", writer.magnitudes(std::max<int64_t>(-high, 1), -low))});
}

}  // namespace burnish::grammar
