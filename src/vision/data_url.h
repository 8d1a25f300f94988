#pragma once

#include <string>
#include <string_view>

namespace braid::vision {

bool is_data_url(std::string_view text);

// Returns the bytes in a data URL, or throws an InputError if it is not in base64.
std::string bytes_of_data_url(std::string_view url);

std::string data_url(std::string_view media_type, std::string_view bytes);

}  // namespace braid::vision
