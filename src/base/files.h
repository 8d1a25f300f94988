#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace braid {

using Path = std::filesystem::path;

// The file exists and may be intact, but cannot be read now: no permission, or a failing disk or mount.
class UnreadableFile : public InputError {
 public:
  using InputError::InputError;
};

constexpr unsigned kUsualPermissions = 0666;

// An open file. Failing to open or read one is an InputError, failing to write one a RunError; both name it.
class File {
 public:
  enum class Mode { read, create, append, update };

  File(Path path, Mode mode, unsigned permissions = kUsualPermissions);
  // These two create anonymous files, which are deleted when they are closed.
  static File nameless_in(const Path& folder);
  static File in_memory();
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;
  bool is_removed() const;
  void read_at(int64_t offset, void* into, int64_t count) const;
  std::string read_up_to(size_t count);  // returns fewer bytes only at the end of the file
  std::string read_rest();
  void write(std::string_view data);
  void sync();
  // Turns on O_DIRECT if the file system supports it. The first write that is not block-aligned turns it off again.
  void bypass_cache();

  // Takes an exclusive lock, held until this object or its process ends. Without `wait`, returns false if another holds
  // the lock.
  bool lock(bool wait);
  // Takes a shared lock, which excludes only an exclusive one.
  void lock_shared();

 private:
  File(int descriptor, Path place);

  Path path_;
  int descriptor_;
  bool bypasses_cache_ = false;
};

std::optional<File> open_if_there(const Path& path);

// Lists a folder. The list is empty if there is no such folder.
std::vector<Path> entries_of(const Path& folder);

// Throws a RunError if the file's disk has fewer than `bytes` free.
void check_room_for(const Path& file, int64_t bytes);

std::string read_file(const Path& path);

// After a crash at any moment, `path` holds its old contents or all of the new.
void write_file_atomically(const Path& path, std::string_view contents, unsigned permissions = kUsualPermissions);

bool is_writable_folder(const Path& path);

// Returns the path if it exists, and otherwise its nearest ancestor that does.
Path nearest_existing(const Path& path);

// These two test the file system of nearest_existing(path).
bool is_on_nfs(const Path& path);
bool is_in_memory(const Path& path);  // as on tmpfs

// Neither path needs to exist yet.
bool are_on_one_disk(const Path& one, const Path& other);

// Makes a path that another node has just created visible on this one. NFS caches a failed lookup until the parent
// folder is opened again.
void refresh_nfs_lookup(const Path& path);

// Returns the temporary path at which a file or folder is written before commit_rename gives it its final name.
Path partial_path(const Path& path);

// Renames a file or folder whose contents are already synced, and makes the new name survive a power cut.
void commit_rename(const Path& from, const Path& to);

// Creates the folder, or throws an InputError.
void make_output_dir(const Path& path);

void make_empty_folder(const Path& path);

// A new, empty folder for one process to write in. Whatever has not been renamed out of it is removed, so a failed
// write gives its space back.
class StagedFolder {
 public:
  explicit StagedFolder(Path path);
  StagedFolder(const StagedFolder&) = delete;
  ~StagedFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace braid

// fmt/std.h has this too, but costs a second in every file that includes it.
template <>
struct fmt::formatter<braid::Path> : fmt::formatter<std::string_view> {
  auto format(const braid::Path& path, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(path.native(), context);
  }
};
