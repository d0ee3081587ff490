// A multilayer perceptron that works on one tile at a time and owns no weights.
#pragma once

#include <vector>

#include "base/buffer.h"

namespace pgcore {

enum class Activation : std::uint8_t { kIdentity, kTanh, kRelu };

struct NetworkShape {
  size_t dense = 0;
  std::vector<size_t> tables;  // an index picks a row of the first layer: there is no one-hot
  std::vector<size_t> hidden;
  size_t outputs = 0;
  Activation activation = Activation::kTanh;
  // The dense input is `outputs` equal groups, and one shared network scores each of them.
  bool shared = false;
};

// In the parameters, a layer is a row-major matrix: table rows, dense rows, then the bias row.
struct Layer {
  size_t offset;
  size_t table_rows;
  size_t inputs;
  bool bias;
  size_t outputs;
  Activation activation;

  [[nodiscard]] size_t rows() const { return inputs + (bias ? 1 : 0); }
  [[nodiscard]] size_t weights() const { return offset + table_rows * outputs; }
  [[nodiscard]] size_t end() const { return weights() + rows() * outputs; }
};

// One thread's scratch. Every layer's input ends with a row of ones, which applies its bias.
struct Activations {
  size_t count = 0;                   // samples in the tile
  Buffer<float> dense;                // (dense + 1, kTile), filled by the caller
  Buffer<float> indices;              // (tables, kTile), filled by the caller
  Buffer<float> outputs;              // (outputs, kTile)
  Buffer<float> output_deltas;        // (outputs, kTile), filled by the loss; zero past `count`
  Buffer<float> group;                // (dense / outputs + 1, kTile), in a shared network
  std::vector<Buffer<float>> hidden;  // (width + 1, kTile) each
  std::array<Buffer<float>, 2> flow;  // (widest, kTile): deltas or tangents between two layers
  Buffer<float> by_sample;            // (kTile, widest)
};

// Parameters and gradients must have a vector's room past their end, as a Buffer does.
class Network {
 public:
  static constexpr size_t kMaxWidth = 1 << 16;
  static constexpr size_t kMaxDepth = 1 << 10;

  explicit Network(NetworkShape shape);

  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  [[nodiscard]] size_t size() const { return layers_.back().end(); }
  // Rough cycles for one sample's forward pass.
  [[nodiscard]] size_t cost() const { return cost_; }
  [[nodiscard]] Activations make_activations() const;

  void forward(const float* parameters, Activations& tile) const;
  // The same outputs, faster for a few samples, when no backward pass follows.
  void infer(const float* parameters, Activations& tile) const;
  // After forward(): gradient += (d outputs / d parameters)^T output_deltas.
  void backward(const float* parameters, Activations& tile, float* gradient) const;
  // After forward(): output_deltas = (d outputs / d parameters) direction.
  void tangent(const float* parameters, const float* direction, Activations& tile) const;

 private:
  [[nodiscard]] size_t groups() const { return shape_.shared ? shape_.outputs : 1; }
  const float* input(size_t layer, const Activations& tile) const;
  void forward_group(const float* parameters, Activations& tile, size_t group, size_t depth) const;
  void restore_group(const float* parameters, Activations& tile, size_t group) const;
  void sum_table_rows(const float* parameters, const Activations& tile, float* by_sample) const;
  void apply(size_t index, const float* parameters, Activation activation, Activations& tile,
             float* out) const;
  void add_gradient(size_t index, const float* deltas, Activations& tile, float* gradient) const;

  NetworkShape shape_;
  std::vector<Layer> layers_;
  size_t widest_ = 0;
  size_t cost_ = 0;
};

}  // namespace pgcore
