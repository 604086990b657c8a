#pragma once

// Before anything is loaded, the ranks of a job agree on their settings, and each takes a device and a place
// in the mesh.

#include "backends/factory.h"
#include "device/ranks.h"
#include "model/spec.h"

namespace burnish {

struct ClusterOptions {
  Communicator* world = nullptr;  // null if this process is alone; it must outlive the model
  std::optional<Mesh> mesh;       // by default every rank is dp
  bool only_plans = false;        // then a process that is alone may stand for the first rank of any mesh
  Json config;                    // the settings that every rank must have alike
  double timeout_seconds = 300;
};

// Checks that the ranks run the same program on the same config. Those of a host share out its GPUs or its
// cores, and all take a precision that each has.
std::unique_ptr<Backend> open_backend(BackendOptions options, const ClusterOptions& cluster, const Log& log);

struct Placement {
  Ranks ranks;
  int on_host = 1;    // ranks, this one included
  int on_device = 1;  // likewise; the host's processors are one device
};

// Refuses a mesh that does not suit the ranks or the model. Then it links the ranks, and tries each link.
Placement place_rank(Backend& backend, const ModelSpec& spec, const ClusterOptions& cluster, const Log& log);

// Throws an InputError that names a rank whose `own` differs from the leader's, and the first such field.
void require_same_on_all(const Ranks& ranks, const Json& own, std::string_view remedy);

}  // namespace burnish
