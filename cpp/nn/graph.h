// A list of layers over one flat vector of parameters.
#pragma once

#include <optional>

#include "nn/layer.h"

namespace pgcore {

struct LayerSpec {
  std::string kind;
  std::string network;  // whose parameters these are; each network's layers are listed together
  std::vector<std::string> sources;
  std::string target;
  size_t width = 0;
  std::string activation = "identity";
  bool bias = false;
  std::vector<LayerSpec> inner;
};

struct Range {
  size_t begin = 0;
  size_t end = 0;
  [[nodiscard]] size_t size() const { return end - begin; }
};

// The layers that some outputs need, in order.
class Route {
 public:
  void forward(const float* parameters, Tile& tile) const;
  // The same outputs, faster for a few samples, when no backward pass follows.
  void infer(const float* parameters, Tile& tile) const;
  // After forward(), from the outputs' deltas. `gradient` begins at the parameter `first`.
  void backward(const float* parameters, Tile& tile, float* gradient, size_t first) const;
  // After forward(): the outputs' tangents.
  void tangent(const float* parameters, const float* direction, Tile& tile) const;

  [[nodiscard]] size_t cost() const { return cost_; }
  [[nodiscard]] bool reads(size_t node) const { return needed_[node]; }
  [[nodiscard]] bool meets(const Route& other) const;

 private:
  friend class Graph;
  struct Step {
    const Layer* layer;
    size_t offset;
    Upstream upstream = {};
    bool finishes_output = false;
  };

  std::vector<Step> steps_;
  std::vector<bool> needed_;
  size_t cost_ = 0;
  bool has_few_ = false;
};

class Graph {
 public:
  static constexpr size_t kMaxLayers = 1 << 12;
  static constexpr size_t kMaxWidth = size_t{1} << 26;

  Graph(const std::vector<Node>& inputs, const std::vector<LayerSpec>& specs);

  [[nodiscard]] std::optional<size_t> find(const std::string& name) const;
  [[nodiscard]] const Node& node(size_t index) const { return nodes_[index]; }
  // Networks lie apart, with zeros between them that take the vectors which overhang one.
  [[nodiscard]] std::optional<Range> parameters_of(const std::string& network) const;
  // The weights behind a node that is the same for every sample, or none.
  [[nodiscard]] Range constant_behind(size_t node) const;
  [[nodiscard]] size_t size() const { return networks_.back().second.end; }
  [[nodiscard]] Route route(const std::vector<size_t>& outputs) const;
  [[nodiscard]] Tile make_tile() const;

 private:
  size_t add_node(Node node);
  Wiring wire(const LayerSpec& spec);

  std::vector<Node> nodes_;
  Layers layers_;
  std::vector<size_t> offsets_;
  std::vector<std::pair<std::string, Range>> networks_;
};

}  // namespace pgcore
