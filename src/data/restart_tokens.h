#pragma once

#include <functional>

#include "data/row_stream.h"
#include "data/token_file.h"

// A worker that is started again goes on with the tokens that its launcher's first worker read, whatever has become of
// the files since.
namespace braid::data {

struct ReadTokens {
  std::shared_ptr<const Inputs> inputs;
  std::string key;  // in the token cache
  std::shared_ptr<const TokenFile> file;
};

// Says which launch of which run this process belongs to. Until then, or with an empty name, nothing is remembered.
void remember_tokens_for(std::string launch);

// What this launch has already read for `request`, or else what `read` gives. Tokens that would not be cached go under
// the key that `read` is given.
ReadTokens tokens_of_launch(const std::string& request, const std::function<ReadTokens(const std::string&)>& read);

}  // namespace braid::data
