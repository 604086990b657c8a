#pragma once

#include <filesystem>

#include "hub/lookup.h"

namespace burnish {

// Fetches a file into `partial`, going on from what is there, and renames it to `blob` once it has the size
// and the digest in `expected`. After a failure `partial` stays, unless its content is wrong.
void download_blob(HttpClient& client, const FileAddress& address, const FileLookup& expected,
                   const std::filesystem::path& partial, const std::filesystem::path& blob);

}  // namespace burnish
