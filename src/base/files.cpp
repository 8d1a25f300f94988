#include "base/files.h"

#include <cerrno>
#include <cstring>
#include <utility>

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/memfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"

namespace braid {
namespace {

int open_flags(File::Mode mode) {
  if (mode == File::Mode::read) return O_RDONLY;
  if (mode == File::Mode::update) return O_RDWR | O_CREAT;
  return O_WRONLY | O_CREAT | (mode == File::Mode::append ? O_APPEND : O_TRUNC);
}

[[noreturn]] void fail_to_read(const Path& path) {
  if (errno == ENOENT) throw InputError("{}: cannot be read: {}", path, std::strerror(errno));
  throw UnreadableFile("{}: cannot be read: {}", path, std::strerror(errno));
}

uint32_t file_system_of(const Path& path) {
  struct statfs system{};
  statfs(nearest_existing(path).c_str(), &system);
  return system.f_type;
}

}  // namespace

File::File(Path path, Mode mode, unsigned permissions)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), open_flags(mode) | O_CLOEXEC, permissions)) {
  if (descriptor_ >= 0) return;
  if (mode == Mode::read) fail_to_read(path_);
  throw RunError("{}: cannot be written: {}", path_, std::strerror(errno));
}

File::File(int descriptor, Path place) : path_(std::move(place)), descriptor_(descriptor) {
  if (descriptor_ < 0) throw RunError("{}: cannot be written: {}", path_, std::strerror(errno));
}

File File::nameless_in(const Path& folder) {
  std::string name = folder / "scratch-XXXXXX";
  File file(mkostemp(name.data(), O_CLOEXEC), folder);
  unlink(name.c_str());
  return file;
}

File File::in_memory() {
  return {static_cast<int>(syscall(SYS_memfd_create, "braid", MFD_CLOEXEC)), "a file in memory"};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      bypasses_cache_(other.bypasses_cache_) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_to_read(path_);
  return status.st_size;
}

bool File::is_removed() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 && status.st_nlink == 0;
}

void File::read_at(int64_t offset, void* into, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(descriptor_, static_cast<char*>(into) + done, count - done, offset + done));
    if (got < 0) fail_to_read(path_);
    if (got == 0) throw InputError("{}: ends at byte {}, and {} were expected", path_, offset + done, offset + count);
    done += got;
  }
}

std::string File::read_up_to(size_t count) {
  std::string bytes(count, '\0');
  size_t done = 0;
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(descriptor_, bytes.data() + done, count - done))) {
    if (got < 0) fail_to_read(path_);
    done += got;
    if (done == count) break;
  }
  bytes.resize(done);
  return bytes;
}

std::string File::read_rest() {
  std::string contents;
  contents.reserve(size());
  for (std::string chunk = read_up_to(1 << 16); !chunk.empty(); chunk = read_up_to(1 << 16)) contents += chunk;
  return contents;
}

void File::write(std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, data.data(), data.size()));
    if (written < 0 && errno == EINVAL && bypasses_cache_) {
      bypasses_cache_ = false;
      fcntl(descriptor_, F_SETFL, 0);
      continue;
    }
    if (written < 0) throw RunError("{}: cannot be written: {}", path_, std::strerror(errno));
    data.remove_prefix(written);
  }
}

void File::sync() {
  // EINVAL: this file system has nothing to sync, as with folders on some network mounts.
  if (fsync(descriptor_) != 0 && errno != EINVAL) {
    throw RunError("{}: cannot be written: {}", path_, std::strerror(errno));
  }
}

void File::bypass_cache() {
  bypasses_cache_ = fcntl(descriptor_, F_SETFL, O_DIRECT) == 0;
}

bool File::lock(bool wait) {
  if (TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX | (wait ? 0 : LOCK_NB))) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  throw RunError("{}: cannot be locked: {}", path_, std::strerror(errno));
}

void File::lock_shared() {
  if (TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_SH)) != 0)
    throw RunError("{}: cannot be locked: {}", path_, std::strerror(errno));
}

std::optional<File> open_if_there(const Path& path) {
  try {
    return File(path, File::Mode::read);
  } catch (const UnreadableFile&) {
    throw;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code error;
  const std::filesystem::directory_iterator first(folder, error);
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory)
    throw UnreadableFile("{}: cannot be read: {}", folder, error.message());
  return {first, {}};
}

void check_room_for(const Path& file, int64_t bytes) {
  const int64_t free_bytes = std::filesystem::space(nearest_existing(file)).available;
  if (free_bytes < bytes) throw RunError("{}: needs {} bytes, and its disk has {} free", file, bytes, free_bytes);
}

std::string read_file(const Path& path) {
  return File(path, File::Mode::read).read_rest();
}

void write_file_atomically(const Path& path, std::string_view contents, unsigned permissions) {
  File file(partial_path(path), File::Mode::create, permissions);
  file.write(contents);
  file.sync();
  commit_rename(file.path(), path);
}

bool is_writable_folder(const Path& path) {
  return access((path / ".").c_str(), W_OK | X_OK) == 0;
}

Path nearest_existing(const Path& path) {
  Path existing = std::filesystem::absolute(path);
  while (access(existing.c_str(), F_OK) != 0 && existing.has_relative_path()) existing = existing.parent_path();
  return existing;
}

bool are_on_one_disk(const Path& one, const Path& other) {
  const auto disk_of = [](const Path& path) {
    struct stat status{};
    stat(nearest_existing(path).c_str(), &status);
    return status.st_dev;
  };
  return disk_of(one) == disk_of(other);
}

bool is_on_nfs(const Path& path) {
  return file_system_of(path) == NFS_SUPER_MAGIC;
}

bool is_in_memory(const Path& path) {
  return file_system_of(path) == TMPFS_MAGIC || file_system_of(path) == RAMFS_MAGIC;
}

void refresh_nfs_lookup(const Path& path) {
  Path folder;
  for (const Path& part : std::filesystem::absolute(path).parent_path()) {
    folder /= part;
    std::error_code missing;
    const std::filesystem::directory_iterator opened(folder, missing);
  }
}

Path partial_path(const Path& path) {
  // Anything with this name is overwritten without asking, so the suffix is one that no user would choose.
  return path.native() + ".braid.partial";
}

void commit_rename(const Path& from, const Path& to) {
  // The folder is opened before the rename, since a process that sees the new name may then rename the folder.
  File folder(std::filesystem::absolute(to).parent_path(), File::Mode::read);
  std::filesystem::rename(from, to);
  folder.sync();
}

void make_output_dir(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw InputError("output_dir: cannot make {}: {}", path, error.message());
}

void make_empty_folder(const Path& path) {
  std::filesystem::remove_all(path);
  std::filesystem::create_directories(path);
}

StagedFolder::StagedFolder(Path path) : path_(std::move(path)) {
  make_empty_folder(path_);
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace braid
