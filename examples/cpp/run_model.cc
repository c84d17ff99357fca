// Runs a model on tensor files, one for each input, and prints the start of each output.
#include <sardonyx/sardonyx.h>

#include <algorithm>
#include <iostream>

namespace {

void print(const sardonyx::Port& port, const sardonyx::Value& value) {
  std::cout << port.name << ": " << to_string(port.type);
  if (value.is_tensor() && value.tensor().dtype() == sardonyx::DType::kFloat32) {
    const std::span<const float> numbers = value.tensor().values<float>();
    for (const float number : numbers.first(std::min<size_t>(numbers.size(), 8))) std::cout << ' ' << number;
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: run_model MODEL.onnx [INPUT.pb...]\n";
    return 2;
  }
  try {
    const auto session = sardonyx::Session::from_file(argv[1]);
    for (const std::string& warning : session.warnings()) std::cerr << warning << '\n';

    std::vector<sardonyx::Value> feeds;
    for (int i = 2; i < argc; ++i) feeds.emplace_back(sardonyx::load_tensor(argv[i]));
    const std::vector<sardonyx::Value> outputs = session.run_by_index(feeds);
    for (size_t i = 0; i < outputs.size(); ++i) print(session.outputs()[i], outputs[i]);
  } catch (const sardonyx::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
