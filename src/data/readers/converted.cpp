#include "data/readers/converted.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace braid::data {
namespace {

Path find_converter(const std::string& data_name) {
  const Path own_folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  // A copy of the braid executable falls back to the build folder, as it does for its shared libraries.
  for (const Path& folder : {own_folder, Path(BRAID_BUILT_IN)}) {
    if (std::filesystem::exists(folder / "braid-convert")) return folder / "braid-convert";
  }
  throw InputError("{}: tables and compressed files are read by braid-convert, and {} has none. It is built with Arrow",
                   data_name, own_folder);
}

pid_t spawn(std::vector<std::string> words, int input, int output) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  // These signals ask a run to stop gracefully, so the child blocks them and the data is not cut short.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(output);
  if (error != 0) throw RunError("{} cannot be started: {}", words[0], std::strerror(error));
  return pid;
}

class ConvertedReader final : public RecordReader {
 public:
  ConvertedReader(const File& file, const DataFile& named, const KnownColumns& known, TextUnit unit)
      : name_(named.name) {
    std::vector<std::string> words{find_converter(name_), name_, std::string(kTextUnitNames[static_cast<int>(unit)]),
                                   named.sheet};
    words.insert(words.end(), known.begin(), known.end());
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw RunError("cannot make a pipe: {}", std::strerror(errno));
    frames_.reset(fdopen(ends[0], "r"));
    pid_ = spawn(std::move(words), file.descriptor(), ends[1]);
  }
  ConvertedReader(const ConvertedReader&) = delete;

  ~ConvertedReader() override {
    kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  }

  std::optional<Record> next() override {
    Frame frame{};
    receive(&frame, sizeof(frame));
    Record record{frame.line, frame.kind, std::string(frame.text_bytes, '\0')};
    receive(record.text.data(), record.text.size());
    if (frame.line != Frame::kEnd) return record;
    if (!record.text.empty()) throw InputError("{}", record.text);
    return std::nullopt;
  }

 private:
  void receive(void* into, size_t bytes) {
    for (size_t done = 0; done < bytes; clearerr(frames_.get())) {
      done += fread(static_cast<char*>(into) + done, 1, bytes - done, frames_.get());
      if (done < bytes && (feof(frames_.get()) != 0 || errno != EINTR))
        throw RunError("{}: braid-convert died before the file's end; is it damaged, or memory short?", name_);
    }
  }

  std::string name_;
  std::unique_ptr<FILE, int (*)(FILE*)> frames_{nullptr, fclose};
  pid_t pid_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> read_converted(const File& file, const DataFile& named, const KnownColumns& known,
                                             TextUnit unit) {
  return std::make_unique<ConvertedReader>(file, named, known, unit);
}

}  // namespace braid::data
