// Sums over a batch, added in an order that does not depend on the threads.
#pragma once

#include "model/model.h"
#include "rollout/batch.h"

namespace pgcore {

class BatchSums {
 public:
  BatchSums(Context& context, const Batch& batch, size_t max_width)
      : pool_(context.pool),
        batch_(batch),
        reduce_(context.reduce),
        parts_(std::min(batch.blocks.count(), kMaxParts), round_up(max_width, kLine)) {}

  // Calls visit(block, worker) for every block, on all threads.
  template <class Visit>
  void each(size_t sample_cost, Visit visit) const {
    pool_.run(batch_.blocks.count(), batch_.count * sample_cost, visit);
  }

  // Calls add(block, sums) for every block, and returns the `width` totals over all processes.
  // After those come `peaks` more values, which are maxima and not sums.
  template <class Add>
  std::span<const double> sum(size_t width, size_t sample_cost, Add add, size_t peaks = 0) const {
    const size_t blocks = batch_.blocks.count();
    const size_t parts = std::min(blocks, kMaxParts);
    const size_t stride = parts_.size() / parts;
    pool_.run(parts, batch_.count * sample_cost, [&](size_t part, size_t worker) {
      double* sums = &parts_[part * stride];
      std::fill_n(std::fill_n(sums, width, 0.0), peaks, -std::numeric_limits<double>::infinity());
      for (size_t block = part * blocks / parts; block < (part + 1) * blocks / parts; ++block) {
        add(block, sums);
        pool_.poll(worker, batch_.used(block) * sample_cost);
      }
    });
    for (size_t part = 1; part < parts; ++part) {
      for (size_t i = 0; i < width; ++i) parts_[i] += parts_[part * stride + i];
      for (size_t i = width; i < width + peaks; ++i) {
        parts_[i] = std::max(parts_[i], parts_[part * stride + i]);
      }
    }
    const std::span<double> totals = parts_.span().first(width + peaks);
    reduce_(totals.first(width));
    if (peaks > 0 && reduce_.distributed()) reduce_.maxima(totals.last(peaks));
    return totals;
  }

  // sums[0] += x and sums[1] += x^2 over a block's transitions, where x = values(slot), a vector.
  template <class Values>
  void add_moments(size_t block, double* sums, Values values) const {
    const size_t begin = batch_.slot(block, 0);
    const size_t end = begin + batch_.used(block);
    const std::int32_t* flags = batch_.endings();
    constexpr size_t kRun = 256;  // short enough for float32 sums to keep their digits
    for (size_t first = begin; first < end; first += kRun) {
      Vec sum(0.0F);
      Vec squares(0.0F);
      for (size_t at = first; at < std::min(end, first + kRun); at += kLanes) {
        const Vec x = where(transitions(flags, at, end), values(at), Vec(0.0F));
        sum += x;
        squares = xsimd::fma(x, x, squares);
      }
      sums[0] += xsimd::reduce_add(sum);
      sums[1] += xsimd::reduce_add(squares);
    }
  }

  // Raises `highest` to the greatest of a column over a block's transitions, and `lowest` to the
  // greatest of its negative.
  void add_extremes(size_t block, const float* column, double& highest, double& lowest) const {
    const size_t begin = batch_.slot(block, 0);
    const size_t end = begin + batch_.used(block);
    const std::int32_t* flags = batch_.endings();
    const Vec nothing(-std::numeric_limits<float>::infinity());
    Vec above = nothing;
    Vec below = nothing;
    for (size_t at = begin; at < end; at += kLanes) {
      const Mask valid = transitions(flags, at, end);
      above = xsimd::max(above, where(valid, load(column + at), nothing));
      below = xsimd::max(below, where(valid, -load(column + at), nothing));
    }
    highest = std::max<double>(highest, xsimd::reduce_max(above));
    lowest = std::max<double>(lowest, xsimd::reduce_max(below));
  }

  // Of values(slot) over `count` transitions. Two passes, as the spread may be tiny beside the
  // mean.
  template <class Values>
  std::pair<double, double> mean_and_variance(double count, Values values) const {
    const auto about = [&](float centre) {
      return sum(2, 1, [&](size_t block, double* sums) {
        add_moments(block, sums, [&](size_t at) { return values(at) - centre; });
      });
    };
    count = std::max(count, 1.0);
    const auto centre = static_cast<float>(about(0)[0] / count);
    const auto totals = about(centre);
    const double offset = totals[0] / count;
    return {centre + offset, std::max(0.0, totals[1] / count - offset * offset)};
  }

 private:
  static constexpr size_t kMaxParts = 64;

  static XSIMD_INLINE Mask transitions(const std::int32_t* flags, size_t at, size_t end) {
    return first_lanes(end - at) & ~has_bits(load(flags + at), kSkipped);
  }

  ThreadPool& pool_;
  const Batch& batch_;
  const AllReduce& reduce_;
  Buffer<double> parts_;
};

// Adds a batch's observations to the running statistics. Returns what refresh() does.
std::vector<size_t> observe_batch(Normalizer& normalizer, const Batch& batch,
                                  const BatchSums& sums);

}  // namespace pgcore
