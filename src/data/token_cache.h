#pragma once

#include <functional>

#include "data/token_file.h"

namespace braid::data {

// The token file of that key. If there is none, one process on the node has `write` make it, and the others wait.
// With an empty key, it is made and not kept.
std::shared_ptr<const TokenFile> cached_tokens(const std::string& key,
                                               const std::function<void(TokenFileWriter&)>& write);

// Null if the cache has no whole file of that key.
std::shared_ptr<const TokenFile> tokens_if_cached(const std::string& key);

}  // namespace braid::data
