#pragma once

#include <string>
#include <string_view>

namespace burnish {

bool is_data_url(std::string_view text);

// The bytes of "data:TYPE;base64,...". Anything else is an InputError.
std::string bytes_of_data_url(std::string_view url);

std::string to_data_url(std::string_view media_type, std::string_view bytes);

}  // namespace burnish
