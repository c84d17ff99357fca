#include "sardonyx/tools/staged_model.h"

#include <filesystem>

#include "base/error.h"

namespace sardonyx {
namespace {

namespace fs = std::filesystem;

/// A broken link counts.
bool is_taken(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// The model being replaced, or any other, may depend on a file that is there.
std::string free_data_path(const std::string& model_path) {
  std::string path = model_path + ".data";
  for (int number = 1; is_taken(path); ++number) path = format_text("{}.{}.data", model_path, number);
  return path;
}

}  // namespace

StagedModel::StagedModel(std::string destination, bool external_data)
    : destination_(std::move(destination)), wants_external_data_(external_data) {
  std::error_code ignored;
  if (const fs::file_status status = fs::status(destination_, ignored);
      fs::exists(status) && !fs::is_regular_file(status))
    fail(ErrorCode::kFail, "Cannot write '{}': it is not a regular file", destination_);
}

void StagedModel::write(const OptimizedModel& model) {
  using Mode = StagedFile::Mode;
  if (model.was_read_from(destination_))
    fail(ErrorCode::kInvalidArgument, "Cannot write '{}': it holds the weights of the original model.",
         destination_);
  discard();
  data_path_.clear();
  if (!wants_external_data_ && model.report().fits_one_file)
    return model.write_to(stage(destination_, Mode::kReplaceName), nullptr);
  while (true) {
    data_path_ = free_data_path(destination_);
    StagedFile& data = stage(data_path_, Mode::kCreate);
    model.write_to(stage(destination_, Mode::kReplaceName), &data);
    try {
      return data.take_provisional_name();
    } catch (const Error&) {
      // Another process may have taken the name meanwhile.
      if (!is_taken(data_path_)) throw;
      discard();
    }
  }
}

std::string StagedModel::readable_path() {
  if (files_.empty()) fail(ErrorCode::kFail, "No model has been written for '{}'.", destination_);
  // A model finds its data by the folder that it lies in.
  if (!data_path_.empty()) files_.back().take_provisional_name();
  return files_.back().readable_path();
}

void StagedModel::commit() {
  std::vector<StagedFile*> files;
  for (StagedFile& file : files_) files.push_back(&file);
  StagedFile::commit_together(files);
}

StagedFile& StagedModel::stage(const std::string& path, StagedFile::Mode mode) {
  return files_.emplace_back(path, mode, destination_);
}

}  // namespace sardonyx
