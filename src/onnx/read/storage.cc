#include "onnx/read/storage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/load_budget.h"
#include "onnx/read/file_record.h"
#include "onnx/read/loans.h"

namespace sardonyx {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestLfsPointer = 1024;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Empty if the path leads nowhere.
fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

/// A Hugging Face cache fills REPOSITORY/snapshots with links to the blobs of that repository, or to those
/// that its repositories share.
bool is_cache_blob(const fs::path& target, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path repository = folder.parent_path();
    if (folder.filename() == "snapshots" &&
        (is_inside(target, repository / "blobs") || is_inside(target, repository.parent_path() / "blobs"))) {
      return true;
    }
  }
  return false;
}

}  // namespace

void refuse_lfs_pointer(std::string_view content, std::string_view subject) {
  if (content.size() > kLargestLfsPointer || !content.starts_with("version https://git-lfs")) return;
  fail(
      ErrorCode::kInvalidProtobuf,
      "{} is a Git LFS pointer, not the file that it stands for. Run `git lfs install` and `git lfs pull` in "
      "its repository, or download the file itself.",
      subject);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
File::File(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_with_errno();
  try {
    inspect();
    record_ = FileChecksums::record_for(path_, descriptor_, size_);
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

File::~File() {
  if (mapping_) {
    munmap(mapping_, size_);
    if (record_) record_->note_the_rest(descriptor_);
  }
  close(descriptor_);
}

void File::inspect() {
  if (path_.find('\0') != std::string::npos) fail(ErrorCode::kNoSuchFile, "a path cannot hold a null byte");
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_with_errno();
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::kNoSuchFile, "'{}' is {}", path_,
         S_ISDIR(status.st_mode) ? "a directory, not a file" : "not a regular file");
  }
  size_ = status.st_size;
  if (size_ > kLargestLfsPointer) return;
  std::string content(size_, '\0');
  read(0, std::as_writable_bytes(std::span(content)));
  refuse_lfs_pointer(content, format_text("'{}'", path_));
}

void File::fail_with_errno() const {
  const int number = errno;
  if (number == ENOENT || number == ENOTDIR)
    fail(ErrorCode::kNoSuchFile, "the file '{}' does not exist", path_);
  fail(ErrorCode::kFail, "cannot read '{}': {}", path_, std::generic_category().message(number));
}

void File::read(uint64_t offset, std::span<std::byte> to) const {
  // Some systems refuse to read 2 GiB at once.
  constexpr size_t kLargestRead = size_t{1} << 30;
  const size_t most = record_ ? FileChecksums::kLargestPiece : kLargestRead;
  while (!to.empty()) {
    const ssize_t count =
        pread(descriptor_, to.data(), std::min(to.size(), most), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno();
    if (count == 0) fail(ErrorCode::kFail, "'{}' became shorter while it was being read", path_);
    if (record_) record_->note(offset, to.first(count));
    offset += count;
    to = to.subspan(count);
  }
}

std::shared_ptr<void> File::lend(Loans& loans, uint64_t offset, size_t size) const {
  return loans.lend(descriptor_, offset, size, record_.get());
}

std::string_view File::map() {
  if (size_ == 0) return {};
  if (!mapping_) {
    void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (mapping == MAP_FAILED) fail_with_errno();
    mapping_ = mapping;
  }
  return {static_cast<const char*>(mapping_), size_};
}

void File::release_mapped_pages() const {
  if (mapping_) madvise(mapping_, size_, MADV_DONTNEED);
}

Storage Storage::in_memory(std::string_view content, std::string external_data_folder) {
  Storage storage;
  storage.content_ = content;
  storage.folder_ = std::move(external_data_folder);
  return storage;
}

Storage Storage::in_file(const std::string& path) {
  Storage storage;
  storage.model_file_ = std::make_unique<File>(path);
  storage.content_ = storage.model_file_->map();
  const fs::path folder = fs::path(path).parent_path();
  storage.folder_ = folder.empty() ? "." : folder.string();
  return storage;
}

void Storage::copy(std::string_view part, std::byte* to) const {
  constexpr size_t kWorthASystemCall = 16384;
  if (model_file_ && part.size() >= kWorthASystemCall) {
    model_file_->read(part.data() - content_.data(), {to, part.size()});
    // Touching a tensor's header can map 2 MiB of the file around it.
    constexpr size_t kWorthReleasing = size_t{1} << 20;
    if (part.size() >= kWorthReleasing) model_file_->release_mapped_pages();
  } else if (!part.empty()) {
    std::memcpy(to, part.data(), part.size());
  }
}

std::shared_ptr<void> Storage::lend(std::string_view part) {
  if (!model_file_) return nullptr;
  std::shared_ptr<void> pages = lend(*model_file_, part.data() - content_.data(), part.size());
  if (pages) lent_parts_.push_back(part);
  return pages;
}

std::shared_ptr<void> Storage::lend(const File& file, uint64_t offset, size_t size) {
  return loans_ ? file.lend(*loans_, offset, size) : nullptr;
}

void Storage::note_external(const Tensor& tensor) {
  if (loans_) loans_->digest().add(std::span(tensor.bytes(), tensor.byte_size()));
}

void Storage::note_content() {
  if (!loans_) return;
  std::ranges::sort(lent_parts_, {}, &std::string_view::data);
  const char* reached = content_.data();
  for (const std::string_view part : lent_parts_) {
    if (reached < part.data()) loans_->digest().add(std::string_view(reached, part.data()));
    reached = std::max(reached, part.data() + part.size());
  }
  loans_->digest().add(content_.substr(reached - content_.data()));
}

void Storage::offer(const ExternalDataSource& given) {
  offered_tensors_ = &given.tensors;
  for (const auto& [name, tensor] : given.tensors) LoadBudget::add_weights(tensor.byte_size());
  for (const auto& [location, content] : given.files) {
    offered_files_[fs::path(location).lexically_normal()] = content;
    LoadBudget::add_weights(content.size());
  }
}

const Tensor* Storage::offered_tensor(std::string_view name) {
  if (!offered_tensors_) return nullptr;
  const auto found = offered_tensors_->find(std::string(name));
  if (found == offered_tensors_->end()) return nullptr;
  used_tensors_.insert(found->first);
  return &found->second;
}

std::optional<std::span<const std::byte>> Storage::offered_file(std::string_view location) const {
  if (offered_files_.empty()) return std::nullopt;
  const auto found = offered_files_.find(fs::path(location).lexically_normal());
  if (found == offered_files_.end()) return std::nullopt;
  return found->second;
}

void Storage::check_offered_tensors_are_used() const {
  if (!offered_tensors_) return;
  for (const auto& [name, tensor] : *offered_tensors_) {
    if (!used_tensors_.contains(name))
      fail(ErrorCode::kInvalidArgument,
           "a value is given for '{}', but it has no external tensor of that name", name);
  }
}

const File& Storage::external_file(std::string_view location) {
  if (external_file_ && location == external_location_) return *external_file_;
  if (folder_.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "its data is in the file '{}', and bytes in memory have no folder to find that in. Load from a path "
         "instead, or give that file's content.",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && relative.is_relative() && *relative.begin() != "..",
          "its external data is at '{}', which is not a path inside the model's folder", location);
  const fs::path path = folder_ / relative;
  const fs::path target = real_path(path);
  if (target.empty()) {
    // This reports a missing file. Yet the system can open some links that it cannot resolve to a path, such
    // as those whose expansion is too long, and these may lead anywhere.
    const File unresolved(path.string());
  }
  const fs::path folder = real_path(folder_);
  const fs::path linked_folder = model_file_ ? real_path(model_file_->path()).parent_path() : fs::path();
  require(is_inside(target, folder) || is_inside(target, linked_folder) || is_cache_blob(target, folder),
          "its external data '{}' is a link that leads out of the model's folder", location);
  external_file_ = std::make_unique<File>(path.string());
  external_location_ = location;
  if (external_files_.insert(relative.string()).second) LoadBudget::add_weights(external_file_->size());
  return *external_file_;
}

}  // namespace sardonyx
