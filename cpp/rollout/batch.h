// What a rollout collects, and what is worked out from it: a list of named columns.
#pragma once

#include <deque>

#include "envs/env.h"

namespace pgcore {

// `width` numbers for each slot.
struct Column {
  enum class Type : std::uint8_t { kFloat, kInt };
  static constexpr size_t kBytes = 4;

  std::string name;
  Type type = Type::kFloat;
  size_t width = 1;
  bool by_feature = true;  // each feature's numbers lie together, and not each slot's
  bool has_next = false;   // it is also filled for the slots that follow the last step
  bool has_axis = false;   // Python sees its width as an axis, even if that is 1
  Buffer<std::byte> memory = {};
  size_t length = 0;  // slots that the memory has room for

  template <class T = float>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(memory.data());
  }
  template <class T = float>
  [[nodiscard]] Strided<T> table() const {
    return by_feature ? Strided<T>{data<T>(), 1, length} : Strided<T>{data<T>(), width, 1};
  }
};

// The observations that some of a block's episodes ended on, a row each.
struct alignas(64) FinalObservations {
  std::vector<std::uint32_t> slots;
  std::vector<float> rows;
};

// What was collected elsewhere of the environments first_env + lane * env_step. Like a block of a
// batch, it is in time order, with one more row of observations.
struct Stretch {
  size_t first_env;
  size_t env_step;
  size_t lanes;
  size_t steps;
  ConstTable obs;
  ConstTable actions;
  const float* log_probs;
  const float* rewards;
  const std::int32_t* flags;
  const std::int32_t* first_age;
  std::vector<std::uint32_t> final_slots;  // counted from its own first
  const float* final_rows;
};

// Each block has its own stretch of slots, in time order: (step, lane), with one more row for what
// follows the last step.
class Batch {
  std::deque<Column> columns_;  // first, because the members below refer to it
  size_t capacity_ = 0;
  size_t block_stride_ = 0;
  Buffer<std::uint32_t> valid_;

  void place(const Stretch& from);

 public:
  static constexpr size_t kMaxSlots = size_t{1} << 31;

  Batch(const Env& source, Blocks cut);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() = default;

  // The column of that name, which is added if it is new.
  const Column& add(const Column& column);
  [[nodiscard]] const std::deque<Column>& columns() const { return columns_; }
  // Makes room for `wanted` steps in each block, and keeps what is there.
  void grow(size_t wanted);
  void clear(bool of_whole_episodes);
  // Lists the slots of one block that hold a transition, from `place` in the list on.
  void list_valid(size_t block, size_t place, size_t transitions);
  [[nodiscard]] Stretch stretch(size_t block) const;
  // Becomes what one collector would have made of stretches that cover each environment once.
  void assemble(std::span<const Stretch> stretches, bool of_whole_episodes);

  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] size_t slots() const { return block_stride_ * blocks.count(); }
  [[nodiscard]] size_t slot(size_t block, size_t step) const {
    return block * block_stride_ + step * blocks.lanes(block);
  }
  [[nodiscard]] size_t used(size_t block) const { return steps[block] * blocks.lanes(block); }
  [[nodiscard]] std::int32_t* endings() const { return flags.data<std::int32_t>(); }
  [[nodiscard]] Observations observations(size_t first_slot = 0) const {
    return {obs.table().from(first_slot).read_only(), env.traits.masked, true};
  }
  [[nodiscard]] Samples samples() const { return {valid_.data(), 0, count}; }

  const Env& env;
  const Blocks blocks;
  const Column& obs;
  const Column& actions;
  const Column& log_probs;
  const Column& rewards;
  const Column& flags;
  std::vector<FinalObservations> finals;  // by block
  LaneArray<std::int32_t> first_age;      // steps that each episode had taken before this rollout
  std::vector<size_t> steps;              // rows in use, by block
  size_t count = 0;                       // transitions
  size_t episodes = 0;                    // episodes that ended
  bool whole_episodes = false;
};

}  // namespace pgcore
