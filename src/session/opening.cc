// The ways to make a Session.
#include <set>

#include "base/text.h"
#include "sardonyx/session.h"
#include "session/cache/cached_load.h"
#include "session/config.h"
#include "session/custom_nodes.h"
#include "session/held_model.h"
#include "session/loaded_model.h"
#include "session/read_model.h"

namespace sardonyx {
namespace {

using Reader = LoadedModel::Reader;

/// Makes further outputs of the values that a session's options name.
class Exposure {
 public:
  explicit Exposure(const SessionOptions& options)
      : names_(options.exposed_values.begin(), options.exposed_values.end()),
        exposes_all_(options.exposes_all_values) {}

  Model applied_to(Model model) const {
    for (Wire& wire : model.graph.wires()) {
      const bool is_computed = wire.producer() && !wire.producer()->is("Constant");
      const bool is_wanted = (exposes_all_ && is_computed) || names_.contains(wire.name);
      if (is_wanted && !wire.is_graph_output()) model.graph.add_output({wire.name, &wire});
    }
    return model;
  }

 private:
  std::set<std::string> names_;
  bool exposes_all_;
};

std::string describe(const std::vector<ProviderChoice>& providers) {
  std::vector<std::string> parts;
  for (const ProviderChoice& provider : providers) {
    std::vector<std::string> options;
    for (const auto& [name, value] : provider.options) options.push_back(format_text("{}={}", name, value));
    parts.push_back(options.empty() ? provider.name
                                    : format_text("{} ({})", provider.name, join(options, ", ")));
  }
  return join(parts, " and ");
}

void log_loading(const LoadedModel& model, const std::string& name) {
  const Logger& logger = model.logger();
  for (const std::string& warning : model.warnings()) logger.write(Severity::kWarning, warning);
  if (logger.shows(Severity::kInfo))
    logger.write(Severity::kInfo, format_text("{} is loaded on {}.", name, describe(model.providers())));
  if (!logger.shows(Severity::kVerbose)) return;
  std::vector<std::string> lines = model.graph_text();
  lines.insert(lines.begin(), "It runs as:");
  logger.write_lines(Severity::kVerbose, lines);
}

/// `read_again` may be empty.
Session open_session(const ModelSource& source, const SessionOptions& options,
                     FunctionRef<Model(Loans*)> read, const Reader& read_again) {
  std::optional<Profiler> profiler;
  if (options.profile_prefix)
    profiler.emplace(ProfilerOptions{.counters_file = config_value(options.config, kCountersFileKey)});
  const auto* path = std::get_if<std::string>(&source);
  const LoadedModel::Loading loading{.is_file = path != nullptr};
  const auto adapt = [custom = CustomNodes(options.custom_operators), exposure = Exposure(options)](
                         Model model) { return custom.applied_to(exposure.applied_to(std::move(model))); };
  Reader adapt_again;
  if (read_again) adapt_again = [adapt, read_again] { return adapt(read_again()); };

  const auto prepare = [&](Model model, const std::shared_ptr<WeightJournal>& journal) {
    return std::make_shared<LoadedModel>(adapt(std::move(model)), options, adapt_again, loading, journal);
  };
  Session session = LoadedModel::as_session(load_through_cache(options, {read, prepare}));

  const LoadedModel& model = LoadedModel::of(session);
  log_loading(model, path ? *path : "A model");
  if (!options.optimized_model_path.empty())
    save_optimized_model(source, options, options.optimized_model_path);
  if (profiler) model.profiling().start_after_loading(session, *profiler, *options.profile_prefix);
  return session;
}

/// For what the caller may free after the loading.
Session open_reading_once(const ModelSource& source, const SessionOptions& options) {
  return open_session(source, options,
                      [&](Loans* loans) { return read_model(source, options.external_data, loans); }, {});
}

}  // namespace

Session Session::from_file(const std::string& path, const SessionOptions& options) {
  if (!options.external_data.files.empty() || !options.external_data.tensors.empty())
    return open_reading_once(path, options);
  const auto held = std::make_shared<HeldModel>(path);
  return open_session(
      path, options, [&](Loans* loans) { return held->read(loans); }, [held] { return held->read_again(); });
}

Session Session::from_bytes(std::span<const std::byte> bytes, const SessionOptions& options) {
  return open_reading_once(bytes, options);
}

Session Session::from_lent(const ModelSource& source, const SessionOptions& options, ModelLender lender) {
  if (!lender) return open_reading_once(source, options);
  const auto borrow = [external = options.external_data, lender = std::move(lender)] {
    Model model;
    lender([&](const ModelSource& lent) { model = read_model(lent, external); });
    return model;
  };
  return open_session(
      source, options, [&](Loans* loans) { return read_model(source, options.external_data, loans); },
      borrow);
}

}  // namespace sardonyx
