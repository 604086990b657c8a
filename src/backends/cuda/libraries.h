#pragma once

#include <string>

namespace burnish::cuda {

// Loads one of NVIDIA's libraries from the system, a toolkit, or the packages that pip installed for PyTorch.
// `package` is its folder among those: "cublas". Null if there is none, and then `reason` says why.
void* open_nvidia_library(const std::string& name, const std::string& package, std::string& reason);

}  // namespace burnish::cuda
