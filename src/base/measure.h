#pragma once

#include <string>

namespace burnish {

// What an objective is scored by. The names are those of its metrics, and the words of every message.
struct Measure {
  std::string name = "loss";
  std::string share = "exact_match";  // the percentage of rows that are right
  int sign = -1;                      // of a change for the better
  bool share_decides = false;         // which step is best; the value then only breaks ties

  bool operator==(const Measure&) const = default;
};

}  // namespace burnish
