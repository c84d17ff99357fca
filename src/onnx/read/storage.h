#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/model_source.h"

// Where the bytes of a model and of its external data come from.
namespace sardonyx {

class FileChecksums;
class Loans;

/// Throws, saying how to get the real file, if `content` is the stub that Git LFS leaves in its place.
void refuse_lfs_pointer(std::string_view content, std::string_view subject);

/// A regular file, open for reading.
class File {
 public:
  explicit File(std::string path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  void read(uint64_t offset, std::span<std::byte> to) const;
  /// As Loans::lend.
  std::shared_ptr<void> lend(Loans& loans, uint64_t offset, size_t size) const;
  /// The whole content, valid while the file is open.
  std::string_view map();
  /// Stops holding the pages of the mapping that have been touched. They come back when touched again.
  void release_mapped_pages() const;

 private:
  void inspect();
  [[noreturn]] void fail_with_errno() const;

  std::string path_;
  int descriptor_;
  uint64_t size_ = 0;
  void* mapping_ = nullptr;
  /// Null unless the thread has a FileRecorder.
  std::shared_ptr<FileChecksums> record_;
};

class Storage {
 public:
  /// For a model in memory. The folder may be empty.
  static Storage in_memory(std::string_view content, std::string external_data_folder);
  static Storage in_file(const std::string& path);

  std::string_view content() const { return content_; }
  /// Copies a part of the content. A large part of a file is read rather than touched in the mapping, so that
  /// the process never holds the weights twice.
  void copy(std::string_view part, std::byte* to) const;

  /// `loans` may be null, and must otherwise outlive this.
  void use_loans(Loans* loans) { loans_ = loans; }
  /// The pages of a part of the content or of an external file, or null if it must be copied.
  std::shared_ptr<void> lend(std::string_view part);
  std::shared_ptr<void> lend(const File& file, uint64_t offset, size_t size);
  /// Adds to the loans' digest what is not lent: a tensor from outside the content, and in the end the
  /// content.
  void note_external(const Tensor& tensor);
  void note_content();

  /// What the caller has in memory takes the place of files on disk. `given` must outlive this.
  void offer(const ExternalDataSource& given);
  /// The offered value of an external tensor, or null.
  const Tensor* offered_tensor(std::string_view name);
  std::optional<std::span<const std::byte>> offered_file(std::string_view location) const;
  /// Throws if a tensor was offered and never asked for.
  void check_offered_tensors_are_used() const;

  /// The file of external data at a path relative to the model's folder, open until the next call.
  const File& external_file(std::string_view location);
  const std::string& folder() const { return folder_; }
  /// All that have been asked for.
  const std::set<std::string>& external_files() const { return external_files_; }

 private:
  std::string_view content_;
  Loans* loans_ = nullptr;
  std::vector<std::string_view> lent_parts_;
  std::string folder_;
  std::unique_ptr<File> model_file_;
  std::string external_location_;
  std::unique_ptr<File> external_file_;
  std::set<std::string> external_files_;
  const std::map<std::string, Tensor>* offered_tensors_ = nullptr;
  std::set<std::string> used_tensors_;
  /// By their normal paths.
  std::map<std::string, std::span<const std::byte>> offered_files_;
};

}  // namespace sardonyx
