// Prints a line of JSON for each row, as it is read before any form is recognized.
// Usage: rows DATA [SPLIT [SUBSET]]

#include <iostream>

#include "data/sources/row_source.h"

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 4) throw burnish::InputError("usage: rows DATA [SPLIT [SUBSET]]");
  burnish::DataOptions options{.dataset = argv[1]};
  if (argc > 2) options.split = argv[2];
  if (argc > 3) options.subset = argv[3];
  burnish::RowSource source(options, {}, {});
  while (const std::optional<burnish::SourceRow> row = source.next()) {
    if (row->fault) throw burnish::InputError("{}", *row->fault);
    std::cout << burnish::dump_json(row->values) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
