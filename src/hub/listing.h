#pragma once

#include <string>
#include <vector>

#include "hub/lookup.h"

namespace burnish {

// The paths of all the files at `address`, whose repository is "datasets/owner/name" and whose file is not
// used. They come from the hub's API, a page at a time. A failure is an InputError.
std::vector<std::string> fetch_listing(HttpClient& client, const FileAddress& address);

}  // namespace burnish
