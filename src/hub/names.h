#pragma once

#include <string>
#include <string_view>

// Names from the user, the server and index files become paths in the cache. These checks keep them inside it.
namespace braid::hub {

struct Repository {
  std::string name;
  bool is_dataset = false;

  const char* kind() const { return is_dataset ? "dataset" : "model"; }
  std::string page() const { return (is_dataset ? "datasets/" : "") + name; }  // under the endpoint
};

// A location in a repository, written OWNER/NAME[@REVISION][/PATH].
struct Location {
  std::string name;
  std::string revision;
  std::string root;  // OWNER/NAME[@REVISION], as it was written
  std::string path;
};

// Parses a location as huggingface_hub does. A revision ends at the next slash, unless it is refs/convert/WORD or
// refs/pr/NUMBER. Any other slash in it is written %2F.
Location parse_location(std::string_view text);

bool is_repository_name(std::string_view name);  // NAME or OWNER/NAME
bool is_commit(std::string_view revision);
bool is_etag(std::string_view etag);
bool is_inner_path(std::string_view path);  // a file in a repository, or a branch such as refs/pr/1

}  // namespace braid::hub
