#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

// One term of data.split, in the notation of Hugging Face's `datasets`: "train[-10%:]".
struct SplitChoice {
  struct Bound {
    int64_t value = 0;  // negative counts from the end
    bool is_percent = false;

    bool needs_count() const { return is_percent || value < 0; }
    // The index among `rows`, which matters only if needs_count().
    int64_t index(int64_t rows) const;
  };

  std::optional<std::string> name;  // none for the usual one
  Bound begin;
  Bound end{INT64_MAX};
};

// "train[:1000]+test". A malformed one is an InputError that names `key`.
std::vector<SplitChoice> parse_split_choices(std::string_view text, std::string_view key);

}  // namespace burnish
