#pragma once

#include <map>
#include <string>

namespace burnish {

// From a key of TRL, Unsloth, Axolotl, LLaMA-Factory, ms-swift or MLX to what does its job here: a key, or
// a whole override.
std::map<std::string, std::string> foreign_keys();

}  // namespace burnish
