#include "session/held_model.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "onnx/read/model_reader.h"

namespace sardonyx {
namespace {

Model read_recording(const std::string& path, FileRecorder& recorder, Loans* loans = nullptr) {
  recorder.start();
  const std::unique_ptr<FileRecorder, void (*)(FileRecorder*)> stopper(
      &recorder, [](FileRecorder* used) { used->stop(); });
  return read_model_file(path, nullptr, {}, loans);
}

}  // namespace

Model HeldModel::read(Loans* loans) {
  FileRecorder recorder;
  Model model = read_recording(path_, recorder, loans);
  files_.clear();
  const auto hold = [&](const std::filesystem::path& path) {
    // The working directory may change.
    files_.emplace_back(std::filesystem::absolute(path), recorder.find(path));
  };
  hold(path_);
  for (const std::string& name : model.external_files)
    hold(std::filesystem::path(path_).parent_path() / name);
  return model;
}

Model HeldModel::read_again() const {
  const auto& [path, record] = files_.front();
  if (std::ranges::all_of(files_,
                          [](const auto& file) { return file.second && file.second->is_in_place(); })) {
    FileRecorder recorder;
    Model model = read_recording(path, recorder);
    const auto is_the_same = [&](const auto& file) {
      const std::shared_ptr<FileRecord> again = recorder.find(file.first);
      return again && file.second->has_read_the_same(*again);
    };
    if (std::ranges::all_of(files_, is_the_same)) return model;
  } else if (files_.size() == 1 && record) {
    std::vector<std::byte> bytes(record->size());
    if (record->read(bytes)) return read_model_bytes(bytes);
  }
  fail(ErrorCode::kFail,
       "These inputs need the model to be prepared again, but the files of '{}' have changed.", path);
}

}  // namespace sardonyx
