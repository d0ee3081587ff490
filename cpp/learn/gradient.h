// The tile pass: sums a loss's gradient over samples, with the same bits on any number of threads.
#pragma once

#include <functional>

#include "base/all_reduce.h"
#include "base/buffer.h"
#include "base/samples.h"
#include "base/thread_pool.h"

namespace pgcore {

// Sums over samples that a loss reports beside its gradient.
struct alignas(64) LossSums {
  enum Kind : std::uint8_t { kObjective, kEntropy, kKl, kClipped, kCount };
  std::array<double, kCount> values{};

  void add(Kind kind, Vec lanes) { values[kind] += xsimd::reduce_add(lanes); }
  void add(const LossSums& other) {
    for (size_t i = 0; i < kCount; ++i) values[i] += other.values[i];
  }
};

// Takes one tile through forward, loss and backward while it is in cache, and adds to `gradient`.
using TileLoss = std::function<void(Samples tile, size_t worker, float* gradient, LossSums& sums)>;

class Gradient {
 public:
  static constexpr size_t kMaxPieces = 64;
  static constexpr size_t kChunk = 2048;  // parameters in one task of the passes over them

  // `sample_cost` is the rough count of cycles for one sample's whole pass.
  Gradient(size_t size, size_t sample_cost);

  [[nodiscard]] std::span<float> values() const { return partials_.span().first(size_); }
  [[nodiscard]] size_t chunks() const { return ceil_div(size_, kChunk); }
  [[nodiscard]] size_t sample_cost() const { return sample_cost_; }
  [[nodiscard]] double norm() const;

  Samples samples;
  TileLoss loss;
  LossSums sums;

  // Computes several gradients side by side, each for its own samples and loss.
  static void accumulate(Workers workers, const AllReduce& reduce,
                         std::span<Gradient* const> gradients);

 private:
  void plan_pieces();
  void run_piece(size_t piece, size_t worker, ThreadPool& pool);
  void add_pieces(size_t chunk);

  size_t size_;
  size_t stride_;
  size_t sample_cost_;
  size_t pieces_ = 0;
  Buffer<float> partials_;  // (pieces, stride); the first ends up holding the total
  std::array<LossSums, kMaxPieces> piece_sums_;
  std::vector<double> chunk_squares_;
};

// Runs task(part, index, worker) for each index below count(part), in one parallel section.
template <class Part, class Count, class Task>
void run_over_parts(Workers workers, std::span<Part* const> parts, size_t cost, Count count,
                    Task task) {
  size_t tasks = 0;
  for (Part* part : parts) tasks += count(*part);
  workers.run(tasks, cost, [&](size_t index, size_t worker) {
    auto part = parts.begin();
    for (; index >= count(**part); ++part) index -= count(**part);
    task(**part, index, worker);
  });
}

}  // namespace pgcore
