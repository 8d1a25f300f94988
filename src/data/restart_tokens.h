#pragma once

#include <functional>

#include "data/row_stream.h"
#include "data/token_file.h"

// A restarted worker continues with the tokens that its launcher's first worker read, even if the data files have
// changed since.
namespace braid::data {

struct ReadTokens {
  std::shared_ptr<const Inputs> inputs;
  std::string key;  // in the token cache
  std::shared_ptr<const TokenFile> file;
};

// Sets the launch that this process belongs to. Before this call, or with an empty name, nothing is remembered.
void remember_tokens_for(std::string launch);

// Returns the tokens that this launch has already read for `request`, or else calls `read`. `read` receives a cache key
// to use for tokens that would otherwise not be cached.
ReadTokens tokens_of_launch(const std::string& request, const std::function<ReadTokens(const std::string&)>& read);

}  // namespace braid::data
