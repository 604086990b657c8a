#pragma once

// An export is written out of the way, and moved into place when it is whole. It never replaces anything.

#include <string>

#include "base/files.h"

namespace burnish {

struct Destination {
  enum class Kind : uint8_t { kFile, kNewFolder, kEmptyFolder };

  fs::path path;
  Kind kind = Kind::kNewFolder;

  // Where the export's files will lie: a file's companions go beside it.
  fs::path folder() const { return kind == Kind::kFile ? path.parent_path() : path; }
};

// Refuses a path that is taken, or that cannot be written. It writes nothing.
Destination check_destination(const fs::path& path, bool is_one_file);

// Throws a RunError unless the destination's disk has room.
void check_space(const Destination& destination, uint64_t bytes);

// A folder on the destination's disk, which goes again with whatever was not published.
class Staging {
 public:
  // Refuses a destination that another export is writing, and clears what one that was killed left.
  explicit Staging(Destination destination);
  ~Staging();

  // Where to write the files.
  const fs::path& folder() const { return root_; }
  void publish();

 private:
  Destination destination_;
  fs::path root_;
  Descriptor lock_;
};

}  // namespace burnish
