// Values kept for each environment, laid out so that threads share no cache line.
#pragma once

#include <bit>

#include "base/buffer.h"

namespace pgcore {

// How environments are cut into blocks: those that one thread steps together, or those of a batch.
struct Blocks {
  size_t num_envs;
  size_t size;

  // The cut depends on the count alone, never on the threads, which keeps results reproducible.
  static Blocks for_threads(size_t num_envs) {
    if (num_envs >= 8 * kTile) return {num_envs, kTile};
    if (num_envs >= 2 * kTile) return {num_envs, kTile / 2};
    if (num_envs > kLine) return {num_envs, kLine};
    return {num_envs, num_envs > kLine / 2 ? kLine / 2 : ceil_div(num_envs, 2)};
  }

  // Smaller blocks where a step is slow, down to the size at which a block's own cost would show.
  [[nodiscard]] Blocks for_cost(size_t step_cycles) const {
    constexpr size_t kBlockStepCycles = 60'000;
    constexpr size_t kEnoughBlocks = 256;
    const size_t least = std::max(ceil_div(kBlockStepCycles, std::max<size_t>(step_cycles, 1)),
                                  num_envs / kEnoughBlocks);
    return {num_envs, std::min(size, std::bit_floor(least))};
  }

  [[nodiscard]] size_t count() const { return ceil_div(num_envs, size); }
  [[nodiscard]] size_t first(size_t block) const { return block * size; }
  [[nodiscard]] size_t lanes(size_t block) const { return std::min(size, num_envs - first(block)); }
};

// Shape (block, field, padded lanes).
template <class T>
class LaneArray {
 public:
  LaneArray(Blocks blocks, size_t fields)
      : blocks_(blocks),
        fields_(fields),
        stride_(round_up(blocks.size, kLine)),
        block_stride_(stride_ * fields + kGap),
        values_(blocks.count(), block_stride_) {}

  [[nodiscard]] T* row(size_t block, size_t field = 0) const {
    return values_.data() + block * block_stride_ + field * stride_;
  }
  [[nodiscard]] T& at(size_t env, size_t field = 0) const {
    return row(env / blocks_.size, field)[env % blocks_.size];
  }
  // Scalar code reads a block the other way round, with each lane's fields side by side.
  [[nodiscard]] T* record(size_t block, size_t lane) const { return row(block) + lane * fields_; }
  [[nodiscard]] T* record(size_t env) const {
    return record(env / blocks_.size, env % blocks_.size);
  }

  [[nodiscard]] size_t num_envs() const { return blocks_.num_envs; }
  [[nodiscard]] size_t fields() const { return fields_; }
  [[nodiscard]] size_t stride() const { return stride_; }

 private:
  // Prefetchers fetch neighbouring lines too, which would steal them from another core.
  static constexpr size_t kGap = 4 * kLine;

  Blocks blocks_;
  size_t fields_;
  size_t stride_;
  size_t block_stride_;
  Buffer<T> values_;
};

}  // namespace pgcore
