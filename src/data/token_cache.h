#pragma once

#include <functional>

#include "data/token_file.h"

namespace braid::data {

// Returns the cached token file for `key`. On a miss, one process on the node creates it with `write`, and the others
// wait. With an empty key, the file is created but not cached.
std::shared_ptr<const TokenFile> cached_tokens(const std::string& key,
                                               const std::function<void(TokenFileWriter&)>& write);

// Returns null if the cache has no intact file for `key`.
std::shared_ptr<const TokenFile> tokens_if_cached(const std::string& key);

}  // namespace braid::data
