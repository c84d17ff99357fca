// Cuts a graph into regions for a device, and nodes that stay on the host.

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <unordered_map>

#include "passes/core/rule.h"
#include "passes/simplify/shape_arithmetic.h"
#include "runtime/device/region.h"

namespace sardonyx {
namespace {

/// A run goes in rounds: the host does what it can, and then one region does what it can. So there are as few
/// regions as the dependencies allow. Shape arithmetic is copied into each region that needs it.
class Partitioner {
 public:
  Partitioner(Graph& graph, std::shared_ptr<const Accelerator> accelerator)
      : graph_(graph), accelerator_(std::move(accelerator)), arithmetic_(find_shape_arithmetic(graph)) {}

  std::vector<Placement> run(OptimizationLevel level) {
    for (Node& node : graph_.nodes()) place(node);
    std::erase_if(rounds_, [&](const auto& round) { return withdraw_if_idle(round.second); });
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      Seat& seat = seats_.at(&node);
      const auto is_wanted = [&](const Wire* wire) {
        return wire && (wire->is_graph_output() || is_read_on_host(*wire));
      };
      seat.runs_on_host = !seat.reason.empty() &&
                          (!arithmetic_.contains(&node) || std::ranges::any_of(node.outputs(), is_wanted));
    }
    std::vector<Placement> placements;
    for (const Node& node : graph_.nodes())
      placements.push_back({node.label(), node.op_type, origins_of(node), seats_.at(&node).reason});

    std::vector<Cut> cuts;
    for (const auto& [round, members] : rounds_) cuts.push_back(cut_out(members));
    for (Cut& cut : cuts) add_outputs(cut);
    for (Cut& cut : cuts) replace(std::move(cut), level);
    graph_.sort();
    graph_.remove_unused();
    return placements;
  }

 private:
  struct Seat {
    size_t position;
    /// Empty on the device.
    std::string reason;
    /// The first round in which the host, or a region, can have the node's results.
    int host_round = 0;
    int device_round = 0;
    bool runs_on_host = false;
  };

  struct Cut {
    std::vector<Node*> members;
    Graph graph;
    std::unordered_map<const Wire*, Wire*> twins;
    Wires inputs;
    Wires outputs;
    std::vector<bool> is_read_on_host;
  };

  const Seat* seat_of(const Wire* wire) const {
    return wire && wire->producer() && !wire->constant() ? &seats_.at(wire->producer()) : nullptr;
  }
  bool follows_from_shapes(const Wire& wire) const {
    return wire.constant() || arithmetic_.contains(wire.producer());
  }
  bool is_read_on_host(const Wire& wire) const {
    return std::ranges::any_of(wire.uses(), [&](const Use& use) { return seats_.at(use.node).runs_on_host; });
  }

  std::string reason_for_host(const Node& node) const {
    if (arithmetic_.contains(&node))
      return "it follows from the shapes, and is computed once for each set of them";
    if (std::string obstacle = accelerator_->obstacle(node); !obstacle.empty()) return obstacle;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (node.input(i) && accelerator_->is_argument(node, i) && !follows_from_shapes(*node.input(i)))
        return format_text("its input {} is not known until the model runs", i);
    }
    const Seat* source = seat_of(node.input(0));
    return node.op->is_view() && source && !source->reason.empty()
               ? "it only reshapes a value that is on the CPU"
               : "";
  }

  void place(Node& node) {
    Seat seat{seats_.size(), reason_for_host(node)};
    for (const Wire* input : node.inputs()) {
      const Seat* source = seat_of(input);
      if (!source) continue;
      seat.host_round = std::max(seat.host_round, source->host_round);
      seat.device_round = std::max(seat.device_round, source->device_round);
    }
    if (seat.reason.empty()) {
      seat.host_round = seat.device_round + 1;
      rounds_[seat.device_round].push_back(&node);
    } else if (!arithmetic_.contains(&node)) {
      seat.device_round = seat.host_round;
    }
    seats_.emplace(&node, std::move(seat));
  }

  bool withdraw_if_idle(const std::vector<Node*>& members) {
    if (!std::ranges::all_of(members, [](const Node* node) { return node->op->is_view(); })) return false;
    for (const Node* node : members)
      seats_.at(node).reason = "it only reshapes, with no work for the device beside it";
    return true;
  }

  /// The members, and the shape arithmetic that they read, in order.
  std::map<size_t, const Node*> with_arithmetic(const std::vector<Node*>& members) const {
    std::map<size_t, const Node*> nodes;
    std::vector<const Node*> pending(members.begin(), members.end());
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      if (!nodes.emplace(seats_.at(node).position, node).second) continue;
      for (const Wire* input : node->inputs()) {
        if (seat_of(input) && follows_from_shapes(*input)) pending.push_back(input->producer());
      }
    }
    return nodes;
  }

  Cut cut_out(const std::vector<Node*>& members) {
    Cut cut{members};
    const auto add_twin = [&](const Wire* wire) {
      Wire* twin = cut.twins[wire] = cut.graph.add_wire(wire->name);
      twin->fact = wire->fact;
      return twin;
    };
    for (const auto& [position, node] : with_arithmetic(members)) {
      Wires inputs = node->inputs();
      for (Wire*& wire : inputs) {
        if (wire && !cut.twins.contains(wire)) {
          Wire* twin = add_twin(wire);
          if (!wire->constant()) {
            twin->fact = wire->fact.without_values();
            cut.graph.add_input(twin);
            cut.inputs.push_back(wire);
            read_by_regions_.insert(wire);
          }
        }
        if (wire) wire = cut.twins.at(wire);
      }
      Wires outputs = node->outputs();
      for (Wire*& wire : outputs) wire = wire ? add_twin(wire) : nullptr;
      cut.graph.add_node(clone_info(*node), inputs, outputs);
    }
    return cut;
  }

  void add_outputs(Cut& cut) const {
    for (const Node* member : cut.members) {
      for (Wire* wire : member->outputs()) {
        if (!wire || !(wire->is_graph_output() || is_read_on_host(*wire) || read_by_regions_.contains(wire)))
          continue;
        cut.graph.add_output({wire->name, cut.twins.at(wire)});
        cut.outputs.push_back(wire);
        cut.is_read_on_host.push_back(is_read_on_host(*wire));
      }
    }
  }

  void replace(Cut cut, OptimizationLevel level) {
    NodeInfo info{.op_type = "Region", .domain = std::string(kInternalDomain)};
    for (Node* member : cut.members) {
      std::ranges::copy(origins_of(*member), std::back_inserter(info.origins));
      graph_.erase(*member);
    }
    if (cut.outputs.empty()) return;
    cut.graph.remove_unused();
    accelerator_->rewrite(cut.graph, level);
    cut.graph.remove_unused();
    info.op = std::make_shared<Region>(std::move(cut.graph), accelerator_, std::move(cut.is_read_on_host));
    graph_.add_node(std::move(info), cut.inputs, cut.outputs);
  }

  Graph& graph_;
  std::shared_ptr<const Accelerator> accelerator_;
  NodeSet arithmetic_;
  std::unordered_map<const Node*, Seat> seats_;
  /// The members of each round's region.
  std::map<int, std::vector<Node*>> rounds_;
  std::set<const Wire*> read_by_regions_;
};

class Offloader final : public Provider {
 public:
  explicit Offloader(std::shared_ptr<const Accelerator> accelerator) : accelerator_(std::move(accelerator)) {}

  void rewrite(Graph& graph, OptimizationLevel level) const override {
    accelerator_->prepare(graph, level);
    std::vector<Placement> found = Partitioner(graph, accelerator_).run(level);
    const std::lock_guard lock(mutex_);
    std::ranges::move(found, std::back_inserter(placements_));
  }
  std::unique_ptr<Kernel> compile(const Node& /*node*/, ThreadPool& /*pool*/) const override {
    return nullptr;
  }
  bool has_device() const override { return true; }
  std::vector<Placement> placements() const override {
    const std::lock_guard lock(mutex_);
    return placements_;
  }
  const Accelerator& accelerator() const { return *accelerator_; }

 private:
  std::shared_ptr<const Accelerator> accelerator_;
  mutable std::mutex mutex_;
  mutable std::vector<Placement> placements_;
};

}  // namespace

std::shared_ptr<const Provider> offload_to(std::shared_ptr<const Accelerator> accelerator) {
  return std::make_shared<Offloader>(std::move(accelerator));
}

const Accelerator* accelerator_of(const Provider& provider) {
  const auto* offloader = dynamic_cast<const Offloader*>(&provider);
  return offloader ? &offloader->accelerator() : nullptr;
}

}  // namespace sardonyx
