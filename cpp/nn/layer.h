// A layer reads named arrays of a tile and writes another. It owns no weights and no scratch.
#pragma once

#include <numeric>
#include <vector>

#include "base/buffer.h"
#include "nn/activation.h"

namespace pgcore {

// One of a model's named arrays: an input, a hidden layer's units, or an output.
struct Node {
  std::string name;
  size_t width = 0;
  std::vector<size_t> choices = {};  // if its rows are indices, how many values each has
  Activation activation = Activation::kIdentity;
  bool is_input = false;
  size_t index = 0;

  [[nodiscard]] size_t all_choices() const { return std::reduce(choices.begin(), choices.end()); }
};

// An odd number of cache lines, so that rows do not compete for one cache set.
constexpr size_t sample_stride(size_t width) { return (ceil_div(width + 1, kLine) | 1U) * kLine; }

// A node's share of one thread's scratch. Arrays are (width, kTile), in whole squares of kLanes.
struct NodeTile {
  Buffer<float> values;    // with one more row, of ones, which applies the next layer's bias
  Buffer<float> deltas;    // the objective's derivative by the values before their activation
  Buffer<float> tangents;  // the values' derivative along a direction in the weights
  Buffer<float> few;       // (kFew, sample_stride): the values, for forward_few()
};

struct Tile {
  static constexpr size_t kFew = kLanes / 2;

  size_t count = 0;  // samples; deltas are zero in the lanes that follow them
  std::vector<NodeTile> nodes;
  Buffer<float> by_sample;  // (kTile, sample_stride of the widest node), within one layer's call

  const NodeTile& operator[](const Node& node) const { return nodes[node.index]; }

  // Copies an array of `node` to `by_sample`, with a row for each sample.
  [[nodiscard]] const float* transposed(const Node& node, const float* rows) const {
    transpose([=](size_t row) { return rows + row * kTile; }, node.width, count, by_sample.data(),
              sample_stride(node.width));
    return by_sample.data();
  }
  // The other way round. It writes whole squares, so it restores the row of ones.
  void transpose_into(const Node& node, const float* samples, float* rows) const {
    const size_t stride = sample_stride(node.width);
    transpose([=](size_t s) { return samples + s * stride; }, count, node.width, rows, kTile);
    for (size_t s = 0; s < count; s += kLanes) store(rows + node.width * kTile + s, Vec(1.0F));
  }
};

class Layer;
using Layers = std::vector<std::unique_ptr<Layer>>;

// Where a layer sits.
struct Wiring {
  std::vector<Node> sources;
  Node target;
  bool adds = false;  // an earlier layer has begun the target's sum
  bool bias = false;
  Layers inner;
};

// How a layer passes deltas down to its first source, which other layers may read as well.
struct Upstream {
  bool adds = false;                         // another has written them already
  Activation slope = Activation::kIdentity;  // the source's, for the last layer to write them
};

// Pointers are to the layer's own weights, which have a vector's room past their end.
class Layer {
 public:
  explicit Layer(Wiring place) : wiring(std::move(place)) {}
  virtual ~Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  [[nodiscard]] virtual size_t size() const = 0;
  // Rough cycles for one sample's forward pass, by default those of a matrix product.
  [[nodiscard]] virtual size_t cost() const {
    return 1 + (source().width + 16) * target().width / (2 * kLanes);
  }

  virtual void forward(const float* weights, Tile& tile) const = 0;
  // After forward(): from the target's deltas, adds to `gradient` and gives the source its deltas.
  virtual void backward(const float* weights, Tile& tile, Upstream upstream,
                        float* gradient) const = 0;
  // After forward(): the target's tangents, from the source's and from `direction`.
  virtual void tangent(const float* weights, const float* direction, Tile& tile) const = 0;

  // Optional: forward() for too few samples to fill a vector, through the nodes' `few` arrays.
  // It returns false if it has written `values` instead.
  [[nodiscard]] virtual bool takes_few() const { return false; }
  virtual bool forward_few(const float* weights, Tile& tile) const {
    forward(weights, tile);
    return false;
  }

  const Wiring wiring;

 protected:
  [[nodiscard]] const Node& source(size_t which = 0) const { return wiring.sources[which]; }
  [[nodiscard]] const Node& target() const { return wiring.target; }
};

}  // namespace pgcore
