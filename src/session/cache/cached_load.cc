#include "session/cache/cached_load.h"

#include <cstdlib>
#include <optional>
#include <utility>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/error.h"
#include "onnx/read/loans.h"
#include "providers/providers.h"
#include "session/cache/entry.h"
#include "session/cache/key.h"
#include "session/config.h"
#include "session/loaded_model.h"
#include "session/thread_count.h"

namespace sardonyx {
namespace {

constexpr double kDefaultLimit = 20e9;

/// An entry of the options wins, even an empty one.
std::string setting(const Config& config, std::string_view key, const char* variable) {
  if (const auto found = config.find(key); found != config.end()) return found->second;
  const char* value = std::getenv(variable);
  return value ? value : "";
}

class CachedLoad {
 public:
  using Loaded = std::shared_ptr<LoadedModel>;

  /// Throws an Error if the cache cannot be used.
  CachedLoad(CacheFolder folder, const SessionOptions& options, const ProviderChoice& cpu, int threads,
             const LoadSteps& steps)
      : folder_(std::move(folder)),
        pool_(threads),
        blank_(folder_.secret(), pool_),
        circumstances_(blank_),
        steps_(steps) {
    add_circumstances(circumstances_, options, cpu);
  }

  Loaded load() const {
    Reading first = read();
    if (auto requests = map_entry(folder_, first.key, blank_)) return follow(first, std::move(*requests));

    const auto journal = std::make_shared<WeightJournal>();
    Loaded model = prepare(first, journal);
    std::vector<WeightJournal::Request> written = journal->close();
    if (written.empty()) return model;
    // The weights were prepared from the files' own pages, which must not have changed meanwhile.
    Reading second = read();
    if (second.key != first.key) return prepare(second, journal);
    try {
      write_entry(folder_, first.key, written, blank_);
    } catch (const Error& error) {
      model->add_warning(format_text("The prepared weights are not cached: {}.", error.what()));
      return model;
    }
    log(*model, "written to", first.key);
    // Starting again lets this process share the pages too.
    written.clear();
    model.reset();
    auto requests = map_entry(folder_, first.key, blank_);
    return requests ? follow(second, std::move(*requests)) : prepare(second, journal);
  }

 private:
  struct Reading {
    Loans loans;
    Model model;
    std::string key;
  };

  Reading read() const {
    Reading reading{Loans(circumstances_)};
    reading.model = steps_.read(&reading.loans);
    const Digest::Sum sum = reading.loans.digest().sum();
    reading.key = format_text("{:016x}{:016x}", sum[1], sum[0]);
    return reading;
  }

  /// Even a closed journal tells the provider that constants may be on loan.
  Loaded prepare(Reading& reading, const std::shared_ptr<WeightJournal>& journal) const {
    Loaded model = steps_.prepare(std::exchange(reading.model, {}), journal);
    reading.loans.settle();
    return model;
  }

  Loaded follow(Reading& reading, std::vector<WeightJournal::Request> requests) const {
    const auto journal = std::make_shared<WeightJournal>(std::move(requests));
    Loaded model = prepare(reading, journal);
    if (journal->is_followed()) {
      log(*model, "mapped from", reading.key);
    } else {
      model->add_warning(
          format_text("Not all of the weights in '{}' could be used.", folder_.path_of(reading.key)));
    }
    journal->close();
#ifdef __GLIBC__
    // What is left of loading would be much of a worker's own memory.
    malloc_trim(0);
#endif
    return model;
  }

  void log(const LoadedModel& model, std::string_view deed, const std::string& key) const {
    model.logger().write(Severity::kInfo,
                         format_text("The prepared weights are {} '{}'.", deed, folder_.path_of(key)));
  }

  CacheFolder folder_;
  ThreadPool pool_;
  Digest blank_;
  Digest circumstances_;
  const LoadSteps& steps_;
};

}  // namespace

std::shared_ptr<LoadedModel> load_through_cache(const SessionOptions& options, const LoadSteps& steps) {
  const auto load_plainly = [&] { return steps.prepare(steps.read(nullptr), nullptr); };
  const std::string path = setting(options.config, kCacheFolderKey, "SARDONYX_CACHE_DIR");
  // Without optimisation nothing is packed, and a GPU's weights are not in the host's memory.
  if (path.empty() || options.optimization == OptimizationLevel::kNone) return load_plainly();
  const ProviderChoice provider = select_providers(options.providers, options.enable_fallback).chosen.front();
  if (provider.name != kCpuProvider) return load_plainly();

  const std::string megabytes = setting(options.config, kCacheMegabytesKey, "SARDONYX_CACHE_MEGABYTES");
  const double limit = parse_megabytes(megabytes, "The limit of the cache").value_or(kDefaultLimit);
  const int threads = thread_count(options.shares_threads ? 0 : options.threads);
  std::optional<CachedLoad> cached;
  try {
    cached.emplace(CacheFolder(path, limit), options, provider, threads, steps);
  } catch (const Error& error) {
    std::shared_ptr<LoadedModel> model = load_plainly();
    model->add_warning(format_text("The cache of prepared weights is not used: {}.", error.what()));
    return model;
  }
  return cached->load();
}

}  // namespace sardonyx
