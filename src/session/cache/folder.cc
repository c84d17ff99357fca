#include "session/cache/folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <random>
#include <utility>
#include <vector>

#include "base/error.h"
#include "sardonyx/tools/staged_file.h"

namespace sardonyx {
namespace {

namespace fs = std::filesystem;

constexpr char kEntrySuffix[] = ".sardonyx-weights";
constexpr char kSecretName[] = "sardonyx-secret";

[[noreturn]] void fail_with_errno(const fs::path& path) {
  const int number = errno;
  fail(ErrorCode::kFail, "'{}': {}", path.string(), std::generic_category().message(number));
}

/// Root counts as the user, so that an image can come with a cache.
bool only_we_can_write(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Without O_NONBLOCK, a pipe that has taken the name would wait for a writer.
OpenFile open_trusted(const fs::path& path) {
  OpenFile file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  if (file.descriptor < 0) return OpenFile(-1);
  struct stat status{};
  const bool is_trusted =
      fstat(file.descriptor, &status) == 0 && S_ISREG(status.st_mode) && only_we_can_write(status);
  errno = EPERM;
  return OpenFile(is_trusted ? std::exchange(file.descriptor, -1) : -1);
}

/// The first of several writers wins, so that they all go on to share one file.
void add_file(const fs::path& path, FunctionRef<void(StagedFile&)> write) {
  StagedFile file(path.string(), StagedFile::Mode::kReplaceName);
  if (chmod(file.readable_path().c_str(), S_IRUSR | S_IWUSR) != 0) fail_with_errno(path);
  write(file);
  file.take_provisional_name();
  // Some file systems have no hard links.
  if (link(file.readable_path().c_str(), path.c_str()) != 0 && errno != EEXIST) file.commit();
}

/// What a killed writer leaves on a file system that has no unnamed files.
bool is_abandoned(const fs::path& path, fs::file_time_type written) {
  return path.filename().string().starts_with(".sardonyx-") && path.extension() == ".partial" &&
         fs::file_time_type::clock::now() - written > std::chrono::hours(1);
}

}  // namespace

CacheFolder::CacheFolder(const std::string& path, double most_bytes) : most_bytes_(most_bytes) {
  require(path.find('\0') == std::string::npos, "a path cannot hold a null byte");
  std::error_code ignored;
  // The working directory may change, and a final separator would hide the folder's own name.
  path_ = (fs::absolute(path, ignored) / "").parent_path();
  fs::create_directories(path_.parent_path(), ignored);
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0 &&
      ((mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST) || stat(path_.c_str(), &status) != 0))
    fail_with_errno(path_);
  require(S_ISDIR(status.st_mode), "'{}' is not a folder", path_.string());
  require(only_we_can_write(status), "other users can write to '{}'", path_.string());
  secret_ = find_or_make_secret();
}

std::string CacheFolder::find_or_make_secret() const {
  const fs::path path = path_ / kSecretName;
  std::array<uint32_t, 8> words{};
  if (std::error_code ignored; !fs::exists(path, ignored)) {
    std::random_device random;
    std::ranges::generate(words, std::ref(random));
    add_file(path,
             [&](StagedFile& file) { file.write({reinterpret_cast<char*>(words.data()), sizeof(words)}); });
  }
  const OpenFile file = open_trusted(path);
  if (file.descriptor < 0) fail_with_errno(path);
  // A damaged secret serves as well as another. It only makes the entries useless.
  std::string secret(sizeof(words), '\0');
  if (read(file.descriptor, secret.data(), secret.size()) < 0) fail_with_errno(path);
  return secret;
}

std::string CacheFolder::path_of(const std::string& key) const { return path_ / (key + kEntrySuffix); }

OpenFile CacheFolder::open_entry(const std::string& key) const {
  // This fails in a read-only folder, from which nothing is removed either.
  utimensat(AT_FDCWD, path_of(key).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  return open_trusted(path_of(key));
}

void CacheFolder::remove_entry(const std::string& key) const { unlink(path_of(key).c_str()); }

void CacheFolder::add_entry(const std::string& key, uint64_t size,
                            FunctionRef<void(StagedFile&)> write) const {
  std::error_code error;
  if (fs::exists(path_of(key), error)) return;
  const auto bytes = static_cast<double>(size);
  require(bytes <= most_bytes_, "they take {:.1f} MB, and the cache's limit is {:.1f} MB", bytes / 1e6,
          most_bytes_ / 1e6);
  make_room(size);
  const uint64_t free_bytes = fs::space(path_, error).available;
  require(size <= free_bytes, "they take {:.1f} MB, and the disk has only {:.1f} MB free", bytes / 1e6,
          static_cast<double>(free_bytes) / 1e6);
  add_file(path_of(key), write);
  // Another writer may have taken the same room.
  make_room(0);
}

void CacheFolder::make_room(uint64_t size) const {
  struct Stored {
    fs::file_time_type used;
    uint64_t size;
    fs::path path;
  };
  std::vector<Stored> entries;
  std::error_code error;
  for (fs::directory_iterator file(path_, error); file != fs::directory_iterator(); file.increment(error)) {
    // Any file may vanish meanwhile.
    std::error_code no_time;
    std::error_code no_size;
    const Stored stored{file->last_write_time(no_time), file->file_size(no_size), file->path()};
    if (no_time || no_size) continue;
    if (is_abandoned(stored.path, stored.used)) unlink(stored.path.c_str());
    if (stored.path.extension() == kEntrySuffix) entries.push_back(stored);
  }
  std::ranges::sort(entries, std::greater<>(), &Stored::used);
  for (const Stored& entry : entries) {
    size += entry.size;
    // A process that has it mapped keeps its pages.
    if (static_cast<double>(size) > most_bytes_) unlink(entry.path.c_str());
  }
}

}  // namespace sardonyx
