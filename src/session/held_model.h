#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "graph/model.h"
#include "sardonyx/tools/file_record.h"

namespace sardonyx {

class Loans;

/// A model's files, for a session that may have to read them a second time.
class HeldModel {
 public:
  explicit HeldModel(std::string path) : path_(std::move(path)) {}

  /// The reading that later ones are held to. `loans` may be null.
  Model read(Loans* loans);
  /// The same model, or an error. One without external data outlasts its file's deletion or replacement.
  Model read_again() const;

 private:
  std::string path_;
  /// By absolute path, the model's own file first.
  std::vector<std::pair<std::string, std::shared_ptr<FileRecord>>> files_;
};

}  // namespace sardonyx
