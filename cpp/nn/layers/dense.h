// target = activation(source W + b). The weights are a row-major matrix whose last row is b.
#pragma once

#include "base/samples.h"
#include "nn/layer.h"

namespace pgcore {

class Dense final : public Layer {
 public:
  explicit Dense(Wiring place) : Layer(std::move(place)) {
    require(wiring.sources.size() == 1, "a dense layer has one source");
  }

  [[nodiscard]] size_t size() const override { return rows() * target().width; }

  void forward(const float* weights, Tile& tile) const override {
    activate(product(weights, tile[source()].values, rows(), tile), target().activation,
             tile[target()].values.data(), kTile, wiring.adds);
  }

  void backward(const float* weights, Tile& tile, Upstream upstream,
                float* gradient) const override {
    const size_t outputs = target().width;
    const float* inputs = tile[source()].values.data();
    const float* deltas = tile[target()].deltas.data();
    if (2 * outputs <= kLanes) {
      add_row_dots(inputs, rows(), deltas, outputs, tile.count, gradient);
    } else if (rows() > 0) {
      // Rows of the gradient are not padded. A vector that overhangs one adds zeros to the next.
      activate({inputs, kTile, 1, tile.transposed(target(), deltas), sample_stride(outputs), rows(),
                outputs, tile.count},
               Activation::kIdentity, gradient, outputs, true);
    }
    if (source().is_input) return;
    chain({weights, outputs, 1, deltas, kTile, source().width, tile.count, outputs}, upstream.slope,
          inputs, tile[source()].deltas.data(), upstream.adds);
  }

  void tangent(const float* weights, const float* direction, Tile& tile) const override {
    float* out = tile[target()].tangents.data();
    activate(product(direction, tile[source()].values, rows(), tile), Activation::kIdentity, out,
             kTile, wiring.adds);
    chain(product(weights, tile[source()].tangents, source().is_input ? 0 : source().width, tile),
          target().activation, tile[target()].values.data(), out, true);
  }

  // The operands swap roles, and the lanes hold units.
  [[nodiscard]] bool takes_few() const override { return true; }
  bool forward_few(const float* weights, Tile& tile) const override {
    const NodeTile& from = tile[source()];
    const ConstTable in = source().is_input
                              ? ConstTable{from.values.data(), 1, kTile}
                              : ConstTable{from.few.data(), sample_stride(source().width), 1};
    const size_t outputs = target().width;
    const size_t stride = sample_stride(outputs);
    float* out = tile[target()].few.data();
    activate({in.data, in.sample_stride, in.feature_stride, weights, outputs, tile.count, outputs,
              rows()},
             target().activation, out, stride, wiring.adds);
    for (size_t s = 0; s < tile.count; ++s) out[s * stride + outputs] = 1.0F;
    return true;
  }

 private:
  [[nodiscard]] size_t rows() const { return source().width + (wiring.bias ? 1 : 0); }

  [[nodiscard]] Product product(const float* matrix, const Buffer<float>& inputs, size_t depth,
                                const Tile& tile) const {
    return {matrix, 1, target().width, inputs.data(), kTile, target().width, tile.count, depth};
  }
};

}  // namespace pgcore
