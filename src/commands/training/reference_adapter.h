#pragma once

#include "loop/training_task.h"

namespace burnish {

// A frozen copy of the adapter that a run began with. With the base, which is not copied, it is the run's
// reference. A run that began with a new adapter needs none.
class ReferenceAdapter {
 public:
  static constexpr const char* kFile = "reference.safetensors";

  // A resumed run has the one in its checkpoint, if any.
  ReferenceAdapter(const LoadedModel& model, const RunStart& start, bool is_wanted);
  // The one that is stored in a run's folder or a checkpoint, if any.
  explicit ReferenceAdapter(const std::optional<fs::path>& record);

  bool exists() const { return copies_start_ || file_; }
  // Before the model's adapter is trained. It lasts as long as the device's current scope.
  void load(Device& device, const Model& model);
  // Null if there is none.
  const Adapter* get() const { return adapter_ ? &*adapter_ : nullptr; }
  void save(Backend& backend, const fs::path& folder) const;

 private:
  bool copies_start_ = false;
  std::optional<fs::path> file_;
  std::optional<Adapter> adapter_;
};

}  // namespace burnish
