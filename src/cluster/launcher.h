#pragma once

#include <optional>

namespace burnish {

// This process's place among those that a launcher started.
struct Launch {
  int rank = 0;
  int size = 1;
};

// From the environment; nothing if the process is alone. A launcher that Open MPI cannot join is an
// InputError, since its processes would each run the whole job.
std::optional<Launch> find_launch();

}  // namespace burnish
