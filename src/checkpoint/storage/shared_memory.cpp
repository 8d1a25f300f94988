#include "checkpoint/storage/shared_memory.h"

#include <cstring>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "checkpoint/storage/points.h"

namespace braid::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSharedMemory = "/dev/shm";
constexpr const char* kOutputDirFile = "output_dir";
constexpr const char* kMountsFile = "mounts";
constexpr unsigned kPrivateFile = 0600;

std::string user_prefix() {
  return fmt::format("braid-{}-", geteuid());
}

std::string canonical_name(const Path& output_dir) {
  return (fs::weakly_canonical(fs::absolute(output_dir)) / "").parent_path();
}

// Identifies this process's mount namespace. Containers may share /dev/shm and yet see different files.
std::string mount_namespace() {
  std::error_code unknown;
  return fs::read_symlink("/proc/self/ns/mnt", unknown);
}

std::string contents_if_there(const Path& path) {
  return fs::exists(path) ? read_file(path) : "";
}

enum class Owner { nobody, this_user, others };

Owner owner_of(const Path& folder) {
  struct stat status{};
  if (lstat(folder.c_str(), &status) != 0) return Owner::nobody;
  const bool is_private = status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  return S_ISDIR(status.st_mode) && is_private ? Owner::this_user : Owner::others;
}

File make_locked_file(const Path& output_dir, std::string_view name) {
  const Path folder = snapshot_folder(output_dir);
  // Retries, since another process may remove the empty folder before this one has locked it.
  while (true) {
    if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST)
      throw RunError("{}: cannot be made: {}", folder, std::strerror(errno));
    if (const std::optional<File> folder_lock = lock_snapshot_folder(folder, true)) {
      write_file_atomically(folder / kOutputDirFile, canonical_name(output_dir), kPrivateFile);
      write_file_atomically(folder / kMountsFile, mount_namespace(), kPrivateFile);
      File file(folder / fmt::format("{}.safetensors", name), File::Mode::update, kPrivateFile);
      file.lock(true);
      return file;
    }
    if (owner_of(folder) == Owner::others)
      throw RunError("{} is there already, and is not a folder that is private to this user", folder);
  }
}

}  // namespace

Path snapshot_folder(const Path& output_dir) {
  return Path(kSharedMemory) / (user_prefix() + Hash().add(canonical_name(output_dir)).hex());
}

std::vector<Path> snapshot_folders() {
  std::vector<Path> folders = entries_of(kSharedMemory);
  std::erase_if(folders, [](const Path& folder) { return !folder.filename().native().starts_with(user_prefix()); });
  return folders;
}

Path output_dir_of(const Path& snapshot_folder) {
  return contents_if_there(snapshot_folder / kOutputDirFile);
}

bool has_lost_its_output_dir(const Path& snapshot_folder) {
  return contents_if_there(snapshot_folder / kMountsFile) == mount_namespace() &&
         !fs::exists(output_dir_of(snapshot_folder));
}

bool is_private_folder(const Path& folder) {
  return owner_of(folder) == Owner::this_user;
}

std::optional<File> lock_snapshot_folder(const Path& folder, bool wait) {
  if (!is_private_folder(folder)) return std::nullopt;
  std::optional<File> opened = open_if_there(folder);
  if (!opened || !opened->lock(wait) || opened->is_removed()) return std::nullopt;
  return opened;
}

SnapshotSlot::SnapshotSlot(const Path& output_dir, std::string_view name, int64_t bytes)
    : file_(make_locked_file(output_dir, name)) {
  void* memory = MAP_FAILED;
  const bool allocated = TEMP_FAILURE_RETRY(fallocate(file_.descriptor(), 0, 0, bytes)) == 0;
  // The file is mapped, so that it counts in the resident set as it does in the memory plan.
  if (allocated)
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file_.descriptor(), 0);
  if (memory == MAP_FAILED) {
    const char* cause = std::strerror(errno);
    throw RunError("{} cannot give {} more: {}", kSharedMemory, log::bytes(bytes), cause);
  }
  memory_ = {static_cast<char*>(memory), static_cast<size_t>(bytes)};
}

SnapshotSlot::~SnapshotSlot() {
  munmap(memory_.data(), memory_.size());
}

std::span<char> SnapshotSlot::unmark() {
  fs::remove(commit_marker_path(file_.path()));
  fault_point("slot unmarked");
  return memory_;
}

void SnapshotSlot::mark(CommitMarker mark) const {
  fault_point("slot filled");
  mark.file = file_.path().filename();
  mark.write(commit_marker_path(file_.path()), kPrivateFile);
  fault_point("slot marked");
}

}  // namespace braid::checkpoint
