#include "cluster/launcher.h"

#include <cstdlib>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

std::optional<int> number_in_environment(const char* name) {
  const char* value = std::getenv(name);
  return parse_number<int>(value != nullptr ? value : "");
}

}  // namespace

std::optional<Launch> find_launch() {
  if (std::getenv("BURNISH_RANK") != nullptr) return std::nullopt;  // a rank has started this process
  if (const std::optional<int> size = number_in_environment("OMPI_COMM_WORLD_SIZE")) {
    if (*size <= 1) return std::nullopt;
    return Launch{number_in_environment("OMPI_COMM_WORLD_RANK").value_or(0), *size};
  }
  // Only srun sets this. SLURM_NTASKS is also set for the one process that runs a batch script.
  if (const int size = number_in_environment("SLURM_STEP_NUM_TASKS").value_or(1); size > 1) {
    if (const std::optional<int> rank = number_in_environment("PMIX_RANK")) return Launch{*rank, size};
    throw InputError(
        "srun started {} tasks without PMIx, so they cannot find each other. Use srun --mpi=pmix, or mpirun. "
        "To run one process from a shell that srun started, unset SLURM_STEP_NUM_TASKS",
        size);
  }
  for (const auto& [name, launcher] :
       {std::pair{"PMI_SIZE", "the launcher of MPICH or Intel MPI"}, {"LOCAL_WORLD_SIZE", "torchrun"}}) {
    if (const int size = number_in_environment(name).value_or(1); size > 1) {
      throw InputError(
          "{}={}: this looks like {}, and Burnish runs on Open MPI. Use its mpirun, which Debian calls "
          "mpirun.openmpi, or srun --mpi=pmix. To run one process, unset {}",
          name, size, launcher, name);
    }
  }
  return std::nullopt;
}

}  // namespace burnish
