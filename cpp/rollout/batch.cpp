#include "rollout/batch.h"

#include <cstring>

namespace pgcore {
namespace {

Column with_room(const Column& like, size_t slots) {
  const size_t length = Env::column_stride(slots);
  Buffer<std::byte> memory(length * Column::kBytes, like.width);
  return {like.name,     like.type,     like.width,        like.by_feature,
          like.has_next, like.has_axis, std::move(memory), length};
}

}  // namespace

Batch::Batch(const Env& source)
    : env(source),
      obs(add({.name = "obs",
               .width = env.obs_width(),
               .by_feature = env.traits.by_feature,
               .has_next = true,
               .has_axis = true})),
      actions(
          add({.name = "actions", .width = env.traits.spaces.action_width(), .has_axis = true})),
      log_probs(add({.name = "log_probs"})),
      rewards(add({.name = "rewards"})),
      flags(add({.name = "flags", .type = Column::Type::kInt})),
      finals(env.blocks.count()),
      first_age(env.blocks, 1),
      steps(env.blocks.count()) {}

const Column& Batch::add(const Column& column) {
  const auto found = std::ranges::find(columns_, column.name, &Column::name);
  return found != columns_.end() ? *found : columns_.emplace_back(with_room(column, slots()));
}

void Batch::clear(bool of_whole_episodes) {
  count = 0;
  whole_episodes = of_whole_episodes;
  std::ranges::fill(steps, 0);
  for (FinalObservations& ended : finals) {
    ended.slots.clear();
    ended.rows.clear();
  }
}

void Batch::grow(size_t wanted) {
  if (wanted <= capacity_) return;
  const size_t blocks = env.blocks.count();
  const double rough_slots =
      (static_cast<double>(wanted) + 1) * static_cast<double>(blocks * env.blocks.size);
  auto numbers = static_cast<double>(obs.width + 1);  // at worst, each step has a final one too
  for (const Column& column : columns_) numbers += static_cast<double>(column.width);
  MemoryBudget::require_room(rough_slots * Column::kBytes * numbers);
  if (rough_slots > static_cast<double>(kMaxSlots)) {
    throw TooLarge("a batch may hold at most 2^31 steps; use fewer environments or steps");
  }
  // The extra line takes the vectors that overhang a block's last row.
  const size_t stride = Env::column_stride((wanted + 1) * env.blocks.size + kLine);
  std::vector<Column> grown;
  grown.reserve(columns_.size());
  for (const Column& column : columns_) grown.push_back(with_room(column, stride * blocks));
  valid_ = Buffer<std::uint32_t>(stride * blocks);

  for (size_t i = 0; i < grown.size(); ++i) {
    const Table from = columns_[i].table();
    const Table to = grown[i].table();
    for (size_t block = 0; block < blocks; ++block) {
      if (steps[block] == 0) continue;
      const size_t run = (used(block) + env.blocks.lanes(block)) * from.sample_stride;
      for (size_t feature = 0; feature < grown[i].width / from.sample_stride; ++feature) {
        std::memcpy(&to.at(block * stride, feature), &from.at(block * block_stride_, feature),
                    run * Column::kBytes);
      }
    }
    columns_[i] = std::move(grown[i]);
  }
  for (size_t block = 0; block < blocks; ++block) {
    for (std::uint32_t& slot : finals[block].slots) {
      slot += static_cast<std::uint32_t>(block * (stride - block_stride_));
    }
  }
  capacity_ = wanted;
  block_stride_ = stride;
}

void Batch::list_valid(size_t block, size_t place, size_t transitions) {
  std::uint32_t* next = valid_.data() + place;
  const std::uint32_t* end = next + transitions;
  auto at = static_cast<std::uint32_t>(slot(block, 0));
  if (transitions == used(block)) {
    std::iota(next, next + transitions, at);
    return;
  }
  for (const std::int32_t* flag = endings(); next < end; ++at) {
    *next = at;
    next += flag[at] == kSkipped ? 0 : 1;
  }
}

}  // namespace pgcore
