#include "cli/hidden_key.h"

#include <algorithm>
#include <cstdlib>

#include "base/environment.h"

namespace braid::cli {
namespace {

bool is_key_flag(std::string_view word) {
  return word == "--api-key" || word == "--api_key";
}

// Masks the argument `shown` and returns the key. If it is already masked, the key comes from BRAID_API_KEY.
std::string hide_key(char* shown) {
  std::string key = shown;
  const std::string inherited = variable("BRAID_API_KEY");
  if (key == std::string(inherited.size(), '*')) key = inherited;
  setenv("BRAID_API_KEY", key.c_str(), 1);
  std::fill_n(shown, key.size(), '*');
  return key;
}

}  // namespace

std::vector<std::string> read_arguments_and_hide_key(std::span<char*> arguments) {
  std::vector<std::string> words;
  for (char* argument : arguments) {
    const std::string word = argument;
    const size_t equals = word.find('=');
    if (!words.empty() && is_key_flag(words.back())) {
      words.push_back(hide_key(argument));
    } else if (equals != std::string::npos && is_key_flag(word.substr(0, equals))) {
      words.push_back(word.substr(0, equals + 1) + hide_key(argument + equals + 1));
    } else {
      words.push_back(word);
    }
  }
  return words;
}

}  // namespace braid::cli
