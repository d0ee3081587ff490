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

Batch::Batch(const Env& source, Blocks cut)
    : env(source),
      blocks(cut),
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
      finals(blocks.count()),
      first_age(blocks, 1),
      steps(blocks.count()) {}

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
  const double rough_slots =
      (static_cast<double>(wanted) + 1) * static_cast<double>(blocks.count() * blocks.size);
  auto numbers = static_cast<double>(obs.width + 1);  // at worst, each step has a final one too
  for (const Column& column : columns_) numbers += static_cast<double>(column.width);
  MemoryBudget::require_room(rough_slots * Column::kBytes * numbers);
  if (rough_slots > static_cast<double>(kMaxSlots)) {
    throw TooLarge("a batch may hold at most 2^31 steps; use fewer environments or steps");
  }
  // The extra line takes the vectors that overhang a block's last row.
  const size_t stride = Env::column_stride((wanted + 1) * blocks.size + kLine);
  std::vector<Column> grown;
  grown.reserve(columns_.size());
  for (const Column& column : columns_) grown.push_back(with_room(column, stride * blocks.count()));
  valid_ = Buffer<std::uint32_t>(stride * blocks.count());

  for (size_t i = 0; i < grown.size(); ++i) {
    const Table from = columns_[i].table();
    const Table to = grown[i].table();
    for (size_t block = 0; block < blocks.count(); ++block) {
      if (steps[block] == 0) continue;
      const size_t run = (used(block) + blocks.lanes(block)) * from.sample_stride;
      for (size_t feature = 0; feature < grown[i].width / from.sample_stride; ++feature) {
        std::memcpy(&to.at(block * stride, feature), &from.at(block * block_stride_, feature),
                    run * Column::kBytes);
      }
    }
    columns_[i] = std::move(grown[i]);
  }
  for (size_t block = 0; block < blocks.count(); ++block) {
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

Stretch Batch::stretch(size_t block) const {
  const size_t first = slot(block, 0);
  std::vector<std::uint32_t> ended = finals[block].slots;
  for (std::uint32_t& at : ended) at -= static_cast<std::uint32_t>(first);
  return {.first_env = blocks.first(block),
          .env_step = 1,
          .lanes = blocks.lanes(block),
          .steps = steps[block],
          .obs = obs.table().from(first).read_only(),
          .actions = actions.table().from(first).read_only(),
          .log_probs = log_probs.data() + first,
          .rewards = rewards.data() + first,
          .flags = endings() + first,
          .first_age = first_age.row(block),
          .final_slots = std::move(ended),
          .final_rows = finals[block].rows.data()};
}

void Batch::assemble(std::span<const Stretch> stretches, bool of_whole_episodes) {
  clear(of_whole_episodes);
  size_t longest = 0;
  for (const Stretch& from : stretches) longest = std::max(longest, from.steps);
  grow(longest > capacity_ ? std::max(longest, capacity_ + capacity_ / 2) : 0);
  for (const Stretch& from : stretches) {
    for (size_t lane = 0; lane < from.lanes; ++lane) {
      size_t& rows = steps[(from.first_env + lane * from.env_step) / blocks.size];
      rows = std::max(rows, from.steps);
    }
  }
  for (size_t block = 0; block < blocks.count(); ++block) {
    std::fill_n(endings() + slot(block, 0), used(block), kSkipped);
    std::fill_n(rewards.data() + slot(block, 0), used(block), 0.0F);
  }
  for (const Stretch& from : stretches) place(from);
  episodes = 0;
  for (size_t block = 0; block < blocks.count(); ++block) {
    const std::span ends(endings() + slot(block, 0), used(block));
    const size_t transitions =
        ends.size() - static_cast<size_t>(std::ranges::count(ends, kSkipped));
    list_valid(block, std::exchange(count, count + transitions), transitions);
    episodes += transitions - static_cast<size_t>(std::ranges::count(ends, 0));
  }
}

void Batch::place(const Stretch& from) {
  if (from.steps == 0) return;
  const auto copy = [](ConstTable source, size_t row, const Column& column, size_t to) {
    const Table target = column.table();
    if (source.feature_stride == 1 && target.feature_stride == 1) {
      std::copy_n(&source.at(row, 0), column.width, &target.at(to, 0));
    } else {
      for (size_t i = 0; i < column.width; ++i) target.at(to, i) = source.at(row, i);
    }
  };
  const auto env_of = [&](size_t lane) { return from.first_env + lane * from.env_step; };
  for (size_t lane = 0; lane < from.lanes; ++lane) {
    const size_t block = env_of(lane) / blocks.size;
    const size_t stride = blocks.lanes(block);
    size_t to = slot(block, 0) + env_of(lane) % blocks.size;
    size_t row = lane;
    first_age.at(env_of(lane)) = from.first_age[lane];
    for (size_t step = 0; step < from.steps; ++step, row += from.lanes, to += stride) {
      copy(from.obs, row, obs, to);
      copy(from.actions, row, actions, to);
      log_probs.data()[to] = from.log_probs[row];
      rewards.data()[to] = from.rewards[row];
      endings()[to] = from.flags[row];
    }
    copy(from.obs, row, obs, to);
  }
  const float* row = from.final_rows;
  for (const size_t at : from.final_slots) {
    const size_t own = env_of(at % from.lanes);
    FinalObservations& ended = finals[own / blocks.size];
    ended.slots.push_back(
        static_cast<std::uint32_t>(slot(own / blocks.size, at / from.lanes) + own % blocks.size));
    ended.rows.insert(ended.rows.end(), row, row + obs.width);
    row += obs.width;
  }
}

}  // namespace pgcore
