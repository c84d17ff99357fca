#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/digest.h"
#include "runtime/weights/journal.h"
#include "session/cache/folder.h"

// An entry of the cache is a load's journal, as a file. Each function takes a digest that has seen nothing
// yet.
namespace sardonyx {

/// Throws an Error if the folder cannot take it.
void write_entry(const CacheFolder& folder, const std::string& key,
                 std::span<const WeightJournal::Request> requests, Digest digest);

/// The blocks are the file's own pages. Nothing unless the entry exists and is exactly as it was written, and
/// one that is not is removed.
std::optional<std::vector<WeightJournal::Request>> map_entry(const CacheFolder& folder,
                                                             const std::string& key, Digest digest);

}  // namespace sardonyx
