#pragma once

#include <list>
#include <string>

#include "sardonyx/export.h"
#include "sardonyx/tools/optimizer.h"
#include "sardonyx/tools/staged_file.h"

namespace sardonyx {

/// Writes a model, with any external data, so that it can be tried before it replaces the old one. Its files
/// take the destination's place on commit(), and are otherwise dropped.
class SARDONYX_API StagedModel {
 public:
  /// Without `external_data`, only a model too large for one file gets a file of data.
  explicit StagedModel(std::string destination, bool external_data = false);
  StagedModel(const StagedModel&) = delete;
  StagedModel& operator=(const StagedModel&) = delete;

  /// Takes the place of what was written before.
  void write(const OptimizedModel& model);
  /// Where this process can load what was written last.
  std::string readable_path();
  /// The file of external data, or "" if there is none. It never overwrites an existing file.
  const std::string& data_path() const { return data_path_; }
  void commit();
  void discard() noexcept { files_.clear(); }

 private:
  StagedFile& stage(const std::string& path, StagedFile::Mode mode);

  std::string destination_;
  bool wants_external_data_;
  /// The model comes last, so that it never lacks its data.
  std::list<StagedFile> files_;
  std::string data_path_;
};

}  // namespace sardonyx
