#include "nn/network.h"

#include <numeric>
#include <utility>

#include "base/fast_math.h"
#include "nn/kernel.h"

namespace pgcore {
namespace {

// out = activation(product, plus what `out` holds if `add`).
template <Activation Kind>
struct Activate {
  float* out;
  size_t stride;
  bool add;

  XSIMD_INLINE void operator()(size_t row, size_t column, Vec sum) const {
    float* to = out + row * stride + column;
    if (add) sum += load(to);
    if constexpr (Kind == Activation::kTanh) sum = fast_tanh(sum);
    if constexpr (Kind == Activation::kRelu) sum = xsimd::max(sum, Vec(0.0F));
    store(to, sum);
  }
};

// The chain rule through an activation, whose slope follows from its output.
template <Activation Kind>
struct Chain {
  float* out;
  const float* activated;
  bool add;

  XSIMD_INLINE void operator()(size_t row, size_t column, Vec sum) const {
    const size_t at = row * kTile + column;
    if (add) sum += load(out + at);
    const Vec y = load(activated + at);
    if constexpr (Kind == Activation::kTanh) {
      store(out + at, sum * xsimd::fnma(y, y, Vec(1.0F)));
    } else {
      store(out + at, sum & xsimd::bitwise_cast(y > Vec(0.0F)));
    }
  }
};

void activate(const Product& product, Activation kind, float* out, size_t stride, bool add) {
  if (kind == Activation::kTanh) {
    multiply(product, Activate<Activation::kTanh>{out, stride, add});
  } else if (kind == Activation::kRelu) {
    multiply(product, Activate<Activation::kRelu>{out, stride, add});
  } else {
    multiply(product, Activate<Activation::kIdentity>{out, stride, add});
  }
}

void chain(const Product& product, Activation kind, const float* activated, float* out, bool add) {
  if (kind == Activation::kTanh) {
    multiply(product, Chain<Activation::kTanh>{out, activated, add});
  } else if (kind == Activation::kRelu) {
    multiply(product, Chain<Activation::kRelu>{out, activated, add});
  } else {
    activate(product, kind, out, kTile, add);
  }
}

Buffer<float> tile_with_ones(size_t rows) {
  Buffer<float> tile(round_up(rows + 1, kLanes), kTile);
  std::fill_n(tile.data() + rows * kTile, kTile, 1.0F);
  return tile;
}

// An odd number of cache lines, so that rows do not compete for one cache set.
size_t sample_stride(size_t width) { return (ceil_div(width + 1, kLine) | 1U) * kLine; }

// Calls visit(table, sample, the offset of the weights that its index picks).
template <class Visit>
void for_each_index(const std::vector<size_t>& tables, const Activations& tile, size_t outputs,
                    Visit visit) {
  size_t first_row = 0;
  for (size_t table = 0; table < tables.size(); first_row += tables[table++]) {
    const float* indices = tile.indices.data() + table * kTile;
    for (size_t s = 0, count = tile.count; s < count; ++s) {
      visit(table, s, (first_row + static_cast<size_t>(static_cast<int>(indices[s]))) * outputs);
    }
  }
}

}  // namespace

Network::Network(NetworkShape shape) : shape_(std::move(shape)) {
  require(shape_.hidden.size() <= kMaxDepth, "a network may have at most 1024 hidden layers");
  require(!shape_.shared || (shape_.tables.empty() && shape_.dense % shape_.outputs == 0),
          "scoring each action needs dense observations of shape (actions, features)");
  size_t table_rows = std::accumulate(shape_.tables.begin(), shape_.tables.end(), size_t{0});
  size_t inputs = shape_.dense / groups();
  for (size_t index = 0; index <= shape_.hidden.size(); ++index) {
    const bool last = index == shape_.hidden.size();
    const size_t outputs = last ? shape_.outputs / groups() : shape_.hidden[index];
    require(last || (outputs >= 1 && outputs <= kMaxWidth), "a layer has 1 to 65536 units");
    // A bias would add nothing to a pure table, or to scores that go through one softmax.
    const bool bias = inputs > 0 && !(last && shape_.shared);
    layers_.push_back({layers_.empty() ? 0 : size(), table_rows, inputs, bias, outputs,
                       last ? Activation::kIdentity : shape_.activation});
    widest_ = std::max(widest_, outputs);
    cost_ += groups() * (1 + (inputs + shape_.tables.size() + 16) * outputs / (2 * kLanes));
    table_rows = 0;
    inputs = outputs;
  }
}

Activations Network::make_activations() const {
  Activations tile;
  tile.dense = tile_with_ones(shape_.dense);
  tile.indices = Buffer<float>(shape_.tables.size(), kTile);
  tile.outputs = Buffer<float>(round_up(shape_.outputs, kLanes), kTile);
  tile.output_deltas = Buffer<float>(round_up(shape_.outputs, kLanes), kTile);
  if (shape_.shared) tile.group = tile_with_ones(layers_[0].inputs);
  for (const size_t width : shape_.hidden) tile.hidden.push_back(tile_with_ones(width));
  for (auto& flow : tile.flow) flow = Buffer<float>(sample_stride(widest_), kTile);
  tile.by_sample = Buffer<float>(kTile, sample_stride(widest_));
  return tile;
}

const float* Network::input(size_t layer, const Activations& tile) const {
  if (layer > 0) return tile.hidden[layer - 1].data();
  return shape_.shared ? tile.group.data() : tile.dense.data();
}

void Network::sum_table_rows(const float* parameters, const Activations& tile,
                             float* by_sample) const {
  const size_t outputs = layers_[0].outputs;
  const size_t stride = sample_stride(outputs);
  for_each_index(shape_.tables, tile, outputs, [=](size_t table, size_t s, size_t weights) {
    for (size_t o = 0; o < outputs; o += kLanes) {
      float* sum = by_sample + s * stride + o;
      const Vec row = load(parameters + weights + o);
      store(sum, table == 0 ? row : row + load(sum));
    }
  });
}

void Network::apply(size_t index, const float* parameters, Activation activation, Activations& tile,
                    float* out) const {
  const Layer& layer = layers_[index];
  const bool indexed = layer.table_rows > 0;
  if (indexed) {
    float* sums = tile.by_sample.data();
    const size_t stride = sample_stride(layer.outputs);
    sum_table_rows(parameters, tile, sums);
    transpose([=](size_t s) { return sums + s * stride; }, tile.count, layer.outputs, out, kTile);
    if (layer.rows() == 0 && activation == Activation::kIdentity) return;
    // The transpose writes whole squares, which can cover the row of ones.
    if (activation != Activation::kIdentity) std::fill_n(out + layer.outputs * kTile, kTile, 1.0F);
  }
  activate({parameters + layer.weights(), 1, layer.outputs, input(index, tile), kTile,
            layer.outputs, tile.count, layer.rows()},
           activation, out, kTile, indexed);
}

void Network::forward_group(const float* parameters, Activations& tile, size_t group,
                            size_t depth) const {
  if (shape_.shared) {
    const size_t size = layers_[0].inputs * kTile;
    std::copy_n(tile.dense.data() + group * size, size, tile.group.data());
  }
  for (size_t index = 0; index < depth; ++index) {
    float* out = index < tile.hidden.size() ? tile.hidden[index].data()
                                            : tile.outputs.data() + group * kTile;
    apply(index, parameters, layers_[index].activation, tile, out);
  }
}

// Groups share the hidden scratch, so that it does not grow with their number.
void Network::restore_group(const float* parameters, Activations& tile, size_t group) const {
  if (shape_.shared) forward_group(parameters, tile, group, tile.hidden.size());
}

void Network::forward(const float* parameters, Activations& tile) const {
  for (size_t group = 0; group < groups(); ++group) {
    forward_group(parameters, tile, group, layers_.size());
  }
}

void Network::infer(const float* parameters, Activations& tile) const {
  if (2 * tile.count > kLanes || widest_ < 2 * kLanes || shape_.shared) {
    forward(parameters, tile);
    return;
  }
  // Too few samples to fill a vector: the operands swap roles, and the lanes hold units.
  const float* in = tile.dense.data();
  size_t in_stride = 1;
  size_t feature_stride = kTile;
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    float* out = tile.flow[index % 2].data();
    const size_t stride = sample_stride(layer.outputs);
    if (layer.table_rows > 0) sum_table_rows(parameters, tile, out);
    activate({in, in_stride, feature_stride, parameters + layer.weights(), layer.outputs,
              tile.count, layer.outputs, layer.rows()},
             layer.activation, out, stride, layer.table_rows > 0);
    for (size_t s = 0; s < tile.count; ++s) out[s * stride + layer.outputs] = 1.0F;
    in = out;
    in_stride = stride;
    feature_stride = 1;
  }
  transpose([=](size_t s) { return in + s * in_stride; }, tile.count, shape_.outputs,
            tile.outputs.data(), kTile);
}

void Network::add_gradient(size_t index, const float* deltas, Activations& tile,
                           float* gradient) const {
  const Layer& layer = layers_[index];
  const size_t outputs = layer.outputs;
  float* weights = gradient + layer.weights();
  if (2 * outputs <= kLanes && layer.table_rows == 0) {
    add_row_dots(input(index, tile), layer.rows(), deltas, outputs, tile.count, weights);
    return;
  }
  // Rows of the gradient are not padded. A vector that overhangs one adds zeros to the next.
  float* by_sample = tile.by_sample.data();
  const size_t stride = sample_stride(outputs);
  transpose([=](size_t o) { return deltas + o * kTile; }, outputs, tile.count, by_sample, stride);
  activate({input(index, tile), kTile, 1, by_sample, stride, layer.rows(), outputs, tile.count},
           Activation::kIdentity, weights, outputs, true);
  if (layer.table_rows == 0) return;
  for_each_index(shape_.tables, tile, outputs, [=](size_t, size_t s, size_t row) {
    for (size_t o = 0; o < outputs; o += kLanes) {
      store(gradient + row + o, load(gradient + row + o) + load(by_sample + s * stride + o));
    }
  });
}

void Network::backward(const float* parameters, Activations& tile, float* gradient) const {
  for (size_t group = 0; group < groups(); ++group) {
    restore_group(parameters, tile, group);
    const float* deltas = tile.output_deltas.data() + group * kTile;
    for (size_t index = layers_.size() - 1; index > 0; --index) {
      const Layer& layer = layers_[index];
      add_gradient(index, deltas, tile, gradient);
      float* below = tile.flow[index % 2].data();
      chain({parameters + layer.weights(), layer.outputs, 1, deltas, kTile, layer.inputs,
             tile.count, layer.outputs},
            shape_.activation, input(index, tile), below, false);
      deltas = below;
    }
    add_gradient(0, deltas, tile, gradient);
  }
}

void Network::tangent(const float* parameters, const float* direction, Activations& tile) const {
  for (size_t group = 0; group < groups(); ++group) {
    restore_group(parameters, tile, group);
    const float* below = nullptr;
    for (size_t index = 0; index < layers_.size(); ++index) {
      const Layer& layer = layers_[index];
      const bool last = index + 1 == layers_.size();
      float* out = last ? tile.output_deltas.data() + group * kTile : tile.flow[index % 2].data();
      apply(index, direction, Activation::kIdentity, tile, out);
      chain({parameters + layer.weights(), 1, layer.outputs, below, kTile, layer.outputs,
             tile.count, index == 0 ? 0 : layer.inputs},
            layer.activation, last ? nullptr : tile.hidden[index].data(), out, true);
      below = out;
    }
  }
}

}  // namespace pgcore
