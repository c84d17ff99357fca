#include "binding/loading.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <utility>

#include "binding/convert.h"
#include "binding/custom_operators.h"
#include "binding/describe.h"
#include "binding/gil.h"

namespace sardonyx::python {
namespace {

using Providers = std::vector<std::pair<std::string, std::map<std::string, std::string>>>;
using Lengths = std::map<std::string, int64_t>;

/// Python asks a session for the warnings of its loading, and raises them itself.
thread_local bool is_loading = false;

struct LoadingScope {
  ~LoadingScope() { is_loading = was_loading; }

  bool was_loading = std::exchange(is_loading, true);
};

/// What is worse than information reaches Python as a warning or an exception instead.
void print_message(const LogMessage& message) {
  const bool is_warning_of_run = message.severity == Severity::kWarning && !is_loading;
  if (message.severity > Severity::kInfo && !is_warning_of_run) return;
  const nb::gil_scoped_acquire gil;
  if (is_warning_of_run) {
    constexpr int kCallerOfRun = 2;
    nb::module_::import_("warnings")
        .attr("warn")(to_text(message.text), nb::arg("stacklevel") = kCallerOfRun);
    return;
  }
  nb::print(to_text(to_string(message)), nb::handle(), nb::module_::import_("sys").attr("stderr"));
}

/// Never destroyed, since a daemon thread may load a model while the process exits.
Environment& environment() {
  static auto* only = new Environment({.threads = 1, .log_sink = print_message});
  return *only;
}

/// Its pool is the one that sessions may share. Made on first use, when the cores are counted.
std::optional<Environment>& pool_environment() {
  static auto* only = new std::optional<Environment>;
  return *only;
}

void set_shared_threads(int threads) {
  pool_environment() = Environment({.threads = threads, .log_sink = print_message});
}

Severity to_severity(int number) { return static_cast<Severity>(number); }

std::vector<ProviderChoice> to_choices(const Providers& providers) {
  std::vector<ProviderChoice> choices;
  for (const auto& [name, options] : providers) choices.push_back({name, options});
  return choices;
}

/// `lend` is a function that calls its argument with the model's path or bytes.
ModelLender to_lender(nb::object lend) {
  return [lend = keep_alive(std::move(lend))](const std::function<void(const ModelSource&)>& use) {
    const nb::gil_scoped_acquire gil;
    nb::handle(static_cast<PyObject*>(lend.get()))(nb::cpp_function([&use](nb::handle model) {
      const ModelSource source = to_model_source(model);
      without_gil([&] { use(source); });
    }));
  };
}

SessionOptions to_options(nb::handle source) {
  SessionOptions options{
      .threads = nb::cast<int>(source.attr("threads")),
      .optimization = static_cast<OptimizationLevel>(nb::cast<int>(source.attr("optimization"))),
      .dimension_overrides = nb::cast<Lengths>(source.attr("dimensions")),
      .initializers = to_tensors(source.attr("initializers")),
      .denotation_overrides = nb::cast<Lengths>(source.attr("denotations")),
      .external_data = to_external_data(source),
      .environment = environment(),
      .log_id = nb::cast<std::string>(source.attr("log_id"))};
  options.shares_threads = nb::cast<bool>(source.attr("shares_threads"));
  if (options.shares_threads) {
    if (!pool_environment()) set_shared_threads(0);
    options.environment = pool_environment();
  }
  // A value may be a path.
  for (const auto [key, value] : nb::borrow<nb::dict>(source.attr("config")))
    options.config[nb::cast<std::string>(key)] = to_path(value);
  const nb::object exposed = source.attr("exposed");
  options.exposes_all_values = exposed.is_none();
  if (!exposed.is_none()) options.exposed_values = nb::cast<std::vector<std::string>>(exposed);
  return options;
}

Session load_session(nb::handle model, nb::handle source, const Providers& providers, bool enable_fallback,
                     int log_severity, nb::object lend) {
  SessionOptions options = to_options(source);
  options.providers = to_choices(providers);
  options.enable_fallback = enable_fallback;
  options.log_severity = to_severity(log_severity);
  const ModelSource given = to_model_source(model);
  const ModelLender lender = to_lender(std::move(lend));
  add_custom_operators(source.attr("operators"), options);
  const LoadingScope loading;
  const auto* path = std::get_if<std::string>(&given);
  return without_gil([&] {
    return path && !lender ? Session::from_file(*path, options) : Session::from_lent(given, options, lender);
  });
}

void save_optimized(nb::handle model, nb::handle source, nb::handle path) {
  const SessionOptions options = to_options(source);
  const ModelSource given = to_model_source(model);
  const std::string destination = to_path(path);
  const LoadingScope loading;
  without_gil([&] { save_optimized_model(given, options, destination); });
}

}  // namespace

ExternalDataSource to_external_data(nb::handle source) {
  ExternalDataSource external{.tensors = to_tensors(source.attr("external_tensors"))};
  for (const auto [name, content] : nb::borrow<nb::dict>(source.attr("external_files")))
    external.files[to_path(name)] = std::get<std::span<const std::byte>>(to_model_source(content));
  return external;
}

void bind_loading(nb::module_& module) {
  bind_custom_operators(module);
  module.def("load_session", load_session);
  module.def("set_shared_threads", set_shared_threads);
  module.def("save_optimized_model", save_optimized);
  module.def("select_providers", [](const Providers& providers, bool enable_fallback) {
    const ProviderSelection selection = select_providers(to_choices(providers), enable_fallback);
    return nb::make_tuple(describe(selection.chosen), describe_each(selection.warnings));
  });

  module.attr("COUNTERS_FILE_KEY") = kCountersFileKey;
  module.def("is_session_key", is_session_key);
  module.def("is_run_key", is_run_key);

  module.def("default_log_severity", [] { return static_cast<int>(environment().log_severity()); });
  module.def("set_default_log_severity",
             [](int severity) { environment().set_log_severity(to_severity(severity)); });
  module.def("log_info", [](int least_severity, const std::string& log_id, nb::handle line) {
    environment().logger(to_severity(least_severity), log_id).write(Severity::kInfo, to_path(line));
  });
}

}  // namespace sardonyx::python
