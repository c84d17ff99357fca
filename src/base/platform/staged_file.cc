#include "sardonyx/tools/staged_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/platform/open_file.h"
#include "base/platform/termination_guard.h"

namespace sardonyx {
namespace {

namespace fs = std::filesystem;

// The functions here that return a bool leave the cause of a failure in errno.

bool write_all(int descriptor, std::string_view bytes) {
  // Some systems refuse to write 2 GiB at once.
  constexpr size_t kLargestWrite = size_t{1} << 30;
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), std::min(bytes.size(), kLargestWrite));
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool copy_all(int from, int to) {
  std::vector<char> buffer(size_t{1} << 20);
  while (true) {
    const ssize_t count = read(from, buffer.data(), buffer.size());
    if (count <= 0) return count == 0;
    if (!write_all(to, {buffer.data(), static_cast<size_t>(count)})) return false;
  }
}

/// Fails only if the disk is known to lack the room.
bool reserve([[maybe_unused]] int descriptor, [[maybe_unused]] off_t size) {
#ifdef __linux__
  return fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, size) == 0 || (errno != ENOSPC && errno != EDQUOT);
#else
  return true;
#endif
}

/// As far as the process and the file system allow.
void copy_permissions(const std::string& from, int to) {
  struct stat status{};
  if (stat(from.c_str(), &status) != 0) return;
  [[maybe_unused]] const bool has_group =
      fchown(to, status.st_uid, status.st_gid) == 0 || fchown(to, static_cast<uid_t>(-1), status.st_gid) == 0;
#ifdef __linux__
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::vector<char> list(size_t{1} << 16);
  if (const ssize_t size = getxattr(from.c_str(), kAccessList, list.data(), list.size()); size > 0) {
    fsetxattr(to, kAccessList, list.data(), size, 0);
  } else {
    fremovexattr(to, kAccessList);
  }
#endif
  fchmod(to, status.st_mode & 0777);
}

std::string path_of_descriptor(int descriptor) { return format_text("/proc/self/fd/{}", descriptor); }

/// -1 where the file system has no such files, or no /proc to give them a name by.
int open_unnamed([[maybe_unused]] const std::string& folder, [[maybe_unused]] mode_t permissions) {
#ifdef O_TMPFILE
  OpenFile file{open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, permissions)};
  if (file.descriptor >= 0 && access(path_of_descriptor(file.descriptor).c_str(), F_OK) == 0)
    return std::exchange(file.descriptor, -1);
#endif
  return -1;
}

bool link_unnamed(int descriptor, const std::string& name) {
  const std::string from = path_of_descriptor(descriptor);
  return linkat(AT_FDCWD, from.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

/// Such as /dev/stdout leads to. Its holder would not see a new file that took the old one's name.
bool stands_for_descriptor(const fs::path& link) {
  std::error_code ignored;
  return fs::canonical(link.parent_path(), ignored).string().starts_with("/proc/");
}

/// The folder is closed to us, or the file is mounted by itself, as containers do.
bool forbids_renaming(int number) {
  return number == EACCES || number == EPERM || number == EROFS || number == EBUSY;
}

}  // namespace

StagedFile::StagedFile(std::string path, Mode mode, const std::string& like)
    : path_(std::move(path)), mode_(mode), process_(getpid()) {
  find_target();
  std::error_code error;
  like_ = like.empty() ? target_ : fs::absolute(like, error).string();
  if (!fs::is_regular_file(like_, error)) like_.clear();
  if (!is_in_place_) {
    if (open_in(fs::path(target_).parent_path())) return;
    const int number = errno;
    if (mode_ != Mode::kWriteThrough || !forbids_renaming(number) || !fs::exists(target_, error))
      fail_with(number);
    is_in_place_ = true;
  }
  const fs::path scratch = fs::temp_directory_path(error);
  if (error || !open_in(scratch)) fail_with(error ? error.value() : errno);
}

void StagedFile::find_target() {
  if (path_.empty() || path_.find('\0') != std::string::npos) fail_with(ENOENT);
  std::error_code error;
  // The working directory may change.
  fs::path target = fs::absolute(path_, error);
  if (error) fail_with(error.value());
  const bool follows_links = mode_ == Mode::kWriteThrough;
  const fs::file_status status =
      follows_links ? fs::status(target, error) : fs::symlink_status(target, error);
  if (!fs::status_known(status)) fail_with(error.value());
  if (fs::is_directory(status)) fail_with(EISDIR);
  if (follows_links) {
    if (fs::exists(status) && faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS) != 0) fail_with(errno);
    while (fs::is_symlink(target, error) && !stands_for_descriptor(target))
      target = target.parent_path() / fs::read_symlink(target, error);
    is_in_place_ = fs::exists(status) && !fs::is_regular_file(fs::symlink_status(target, error));
  }
  target_ = target;
}

bool StagedFile::open_in(const std::string& folder) {
  // The old file may be private, and its permissions come last, since they may forbid even reading.
  const mode_t permissions = like_.empty() && !is_in_place_ ? 0666 : 0600;
  descriptor_ = open_unnamed(folder, permissions);
  if (descriptor_ >= 0) return true;
  int number = 0;
  {
    TerminationGuard guard;
    const std::string name = provisional_name_in(folder);
    descriptor_ = open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, permissions);
    number = errno;
    if (descriptor_ >= 0) guard.remove_on_termination(provisional_name_ = name);
  }
  errno = number;
  return descriptor_ >= 0;
}

std::string StagedFile::provisional_name_in(const std::string& folder) const {
  if (mode_ == Mode::kCreate) return target_;
  // The destination's own name may be too long to add anything to.
  std::random_device random;
  return fs::path(folder) / format_text(".sardonyx-{:08x}{:08x}.partial", random(), random());
}

void StagedFile::write(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) fail_with(errno);
}

int64_t StagedFile::seek(int64_t offset, int whence) {
  const off_t position = lseek(descriptor_, offset, whence);
  if (position < 0) fail_with(errno);
  return position;
}

void StagedFile::finish() {
  rlimit limit{};
  // A new descriptor gets the lowest free number, so that tells how many are in use.
  if (descriptor_ < 0 || is_in_place_ || getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
      static_cast<rlim_t>(descriptor_) < limit.rlim_cur / 2) {
    return;
  }
  seal();
  take_provisional_name();
  close_descriptor();
}

std::string StagedFile::readable_path() const {
  return provisional_name_.empty() ? path_of_descriptor(descriptor_) : provisional_name_;
}

void StagedFile::take_provisional_name() {
  TerminationGuard guard;
  link_provisionally(guard);
}

void StagedFile::link_provisionally(TerminationGuard& guard) {
  if (!provisional_name_.empty()) return;
  const std::string name = provisional_name_in(fs::path(target_).parent_path());
  if (!link_unnamed(descriptor_, name)) fail_with(errno);
  guard.remove_on_termination(provisional_name_ = name);
}

void StagedFile::seal() {
  if (std::exchange(is_sealed_, true) || is_in_place_) return;
  if (!like_.empty()) copy_permissions(like_, descriptor_);
  // Without this a power cut could leave neither file. NFS may also report a full disk only now.
  const bool must_flush = !like_.empty() || !provisional_name_.empty();
  if (must_flush && fsync(descriptor_) != 0 && errno != EINVAL) fail_with(errno);
}

void StagedFile::commit() {
  StagedFile* const only = this;
  commit_together({&only, 1});
}

void StagedFile::commit_together(std::span<StagedFile* const> files, std::span<const std::string> obsolete) {
  for (StagedFile* file : files) file->seal();
  // A pipe may take any time, so no signal waits for it.
  for (const StagedFile* file : files) {
    if (file->is_in_place_) file->copy_in_place();
  }
  {
    TerminationGuard guard;
    // A name can need room on the disk, and so is best refused before anything is replaced.
    for (StagedFile* file : files) {
      if (files.size() > 1 && !file->is_in_place_) file->link_provisionally(guard);
    }
    for (StagedFile* file : files) {
      if (!file->is_in_place_) file->take_place(guard);
    }
    for (const std::string& path : obsolete) unlink(path.c_str());
  }
  for (StagedFile* file : files) file->discard();
}

void StagedFile::take_place(TerminationGuard& guard) {
  if (provisional_name_.empty() && link_unnamed(descriptor_, target_)) return;
  link_provisionally(guard);
  if (mode_ == Mode::kCreate || std::rename(provisional_name_.c_str(), target_.c_str()) == 0) {
    guard.keep(std::exchange(provisional_name_, {}));
  } else if (mode_ == Mode::kWriteThrough && forbids_renaming(errno)) {
    copy_in_place();
  } else {
    fail_with(errno);
  }
}

void StagedFile::copy_in_place() const {
  const OpenFile from{open(readable_path().c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat source{}, destination{};
  if (from.descriptor < 0 || fstat(from.descriptor, &source) != 0) fail_with(errno);
  OpenFile to{open(target_.c_str(), O_WRONLY | O_CLOEXEC)};
  if (to.descriptor < 0 || fstat(to.descriptor, &destination) != 0) fail_with(errno);
  const bool is_regular = S_ISREG(destination.st_mode);
  if (is_regular && !reserve(to.descriptor, source.st_size)) fail_with(errno);
  if (!copy_all(from.descriptor, to.descriptor)) fail_with(errno);
  if (is_regular && ftruncate(to.descriptor, source.st_size) != 0) fail_with(errno);
  if (close(std::exchange(to.descriptor, -1)) != 0) fail_with(errno);
}

void StagedFile::discard() noexcept {
  close_descriptor();
  // A forked child leaves the file to its parent.
  if (provisional_name_.empty() || process_ != getpid()) return;
  TerminationGuard guard;
  unlink(provisional_name_.c_str());
  guard.keep(std::exchange(provisional_name_, {}));
}

void StagedFile::close_descriptor() {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
}

void StagedFile::fail_with(int number) const {
  fail(ErrorCode::kFail, "Cannot write '{}': {}", path_, std::generic_category().message(number));
}

}  // namespace sardonyx
