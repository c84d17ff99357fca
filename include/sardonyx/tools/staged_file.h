#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "sardonyx/export.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

class TerminationGuard;

/// How every file is written. The content takes the destination's place on commit(), all at once, and is
/// otherwise dropped. Until then it has no name, so it goes with the process however that ends. Where it must
/// have one, a signal that can be caught removes it.
class SARDONYX_API StagedFile {
 public:
  enum class Mode : uint8_t {
    /// Has the effect of opening the path and writing: links are followed, and a read-only file is refused.
    /// What no renaming can replace, such as a pipe or a mounted file, is written in place on commit().
    kWriteThrough,
    /// Takes the name from whatever has it, even a link.
    kReplaceName,
    /// Fails if the name is taken.
    kCreate,
  };

  /// It gets the owner and permissions of the file at `like`, which is by default the one that it replaces.
  explicit StagedFile(std::string path, Mode mode = Mode::kWriteThrough, const std::string& like = {});
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile() { discard(); }

  const std::string& path() const { return path_; }
  void write(std::string_view bytes);
  /// As lseek.
  int64_t seek(int64_t offset, int whence);
  /// Call after the last write. It gives the descriptor back if the process is short of them.
  void finish();
  /// Where this process can read the content.
  std::string readable_path() const;
  /// Gives it a name in the destination's folder: a hidden one, or with kCreate its own.
  void take_provisional_name();
  void commit();
  /// Replaces no file before all are safely stored, and lets no signal come between the replacements. Then it
  /// removes the `obsolete` files.
  static void commit_together(std::span<StagedFile* const> files, std::span<const std::string> obsolete = {});
  void discard() noexcept;

 private:
  void find_target();
  bool open_in(const std::string& folder);
  std::string provisional_name_in(const std::string& folder) const;
  void seal();
  void link_provisionally(TerminationGuard& guard);
  void take_place(TerminationGuard& guard);
  void copy_in_place() const;
  void close_descriptor();
  [[noreturn]] void fail_with(int number) const;

  /// As it was given, for messages.
  std::string path_;
  Mode mode_;
  std::string target_;
  /// Empty if there is no such file.
  std::string like_;
  std::string provisional_name_;
  int descriptor_ = -1;
  pid_t process_;
  bool is_in_place_ = false;
  bool is_sealed_ = false;
};

/// As save_tensor, for one of several files that are committed together.
SARDONYX_API void write_tensor(StagedFile& file, const Tensor& tensor, std::string_view name);

}  // namespace sardonyx
