// Attention for few queries, as in decoding, where the time goes to reading the keys and values.
//
// A group takes one query. Its threads form teams that read one key or value together, and each
// team keeps a softmax of its own over its share of the keys. The group merges those at the end.
// With too few queries to fill the device, several groups share the keys, and a second kernel
// merges theirs in the same way.
#include <algorithm>

#include "kernel/vector_math.h"
#include "schedule/expr_emitter.h"
#include "schedule/gpu/cost.h"
#include "schedule/gpu/softmax.h"

namespace wootz::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kLargestTeam = 8;
constexpr int64_t kKeysAtOnce = 4;
/// The most columns of the result that a thread sums. Further ones go to another group.
constexpr int64_t kMostColumns = 16;
constexpr int64_t kUsualHead = 64;
/// A cache of keys grows.
constexpr int64_t kUsualKeys = 1024;
constexpr int64_t kFewestBlocksInSplit = 2;

int power_of_two_within(int64_t most) { return power_of_two_from(kMostThreads, most); }

struct Plan {
  Plan(const Softmax& softmax, const GpuTarget& gpu, const Tuning& tuning)
      : deep(softmax.key.patch({1, 8}).deep),
        wide(softmax.value.patch({8, 1}).wide),
        keys_at_once(static_cast<int>(tuning.scale(Knob::Depth, kKeysAtOnce))) {
    const int64_t most_threads =
        std::min<int64_t>(tuning.scale(Knob::Tile, kThreads), gpu.max_group_size);
    const int64_t columns = expected(softmax.value.breadth(), kUsualHead);
    team = power_of_two_within(std::min(
        {kLargestTeam, most_threads,
         std::max(expected(softmax.key.depth(), kUsualHead) / deep, parts_of(columns, wide))}));
    vectors =
        static_cast<int>(std::min(kMostColumns / wide, parts_of(columns, int64_t{team} * wide)));
    const int64_t team_bytes =
        int64_t{2 * keys_at_once * team + record()} * size_in_bytes(softmax.dtype());
    const int64_t keys = expected(softmax.key.breadth(), kUsualKeys);
    teams =
        power_of_two_within(std::min({most_threads / team, gpu.group_memory_bytes / team_bytes - 1,
                                      2 * parts_of(keys, keys_at_once) - 1}));

    tasks = extended(softmax.batch_shape,
                     {softmax.query.breadth(), ceil_div(softmax.value.breadth(), width())});
    const int64_t planned = expected(element_count(tasks));
    const int64_t wanted =
        std::min(int64_t{4} * gpu.compute_units / planned, keys / (block() * kFewestBlocksInSplit));
    splits = splits_for(element_count(tasks), planned,
                        tuning.scale(Knob::Block, std::max<int64_t>(wanted, 1)));
  }

  int width() const { return team * vectors * wide; }
  int block() const { return teams * keys_at_once; }
  /// A softmax in memory is its sums, then its maximum and its total, in whole vectors.
  int record() const { return (width() + 2 + 3) / 4 * 4; }

  int deep;  // how many elements of a key a thread reads at once
  int wide;  // and of a value
  int keys_at_once;
  int team = 1;
  int teams = 1;
  int vectors = 1;
  /// The batch, the queries, and the parts of the result's columns.
  Shape tasks;
  Sym splits;
};

class AttentionByQuery {
 public:
  AttentionByQuery(const Nest& nest, const Softmax& softmax, const Plan& plan,
                   const GpuTarget& target)
      : nest_(nest), softmax_(softmax), plan_(plan), dtype_(softmax.dtype()), b_(target) {
    if (plan.splits == 1) return;
    parts_ = b_.scratch(dtype_, element_count(plan.tasks) * plan.splits * plan.record());
  }

  KernelCode attend() {
    const int threads = plan_.teams * plan_.team;
    products_ = b_.group_memory(dtype_, int64_t{2} * plan_.block() * plan_.team);
    const Memory records = b_.group_memory(dtype_, int64_t{plan_.teams} * plan_.record());
    const auto run_thread = [&](const Sym& group, const Sym& thread) {
      team_ = floor_div(thread, plan_.team);
      member_ = mod(thread, plan_.team);
      turn_to(floor_div(group, plan_.splits));
      run_team(mod(group, plan_.splits), records);
      b_.barrier();
      b_.loop(parts_of(plan_.width(), threads), [&](const Sym& turn) {
        const Sym column = turn * threads + thread;
        b_.branch(less(column, plan_.width()), [&] {
          const State state = merge(records, 0, plan_.teams, column);
          if (plan_.splits == 1) return finish(state, column);
          b_.store(parts_, group * plan_.record() + column, state.sum);
          b_.branch(equal(column, 0), [&] { store_scalars(parts_, group, state); });
        });
      });
    };
    b_.for_each_group(element_count(plan_.tasks) * plan_.splits, threads, run_thread);
    return b_.finish();
  }

  KernelCode merge_splits() {
    b_.for_each_thread(element_count(plan_.tasks) * plan_.width(), [&](const Sym& thread) {
      const Sym task = floor_div(thread, plan_.width());
      const Sym column = mod(thread, plan_.width());
      turn_to(task);
      finish(merge(parts_, task * plan_.splits, plan_.splits, column), column);
    });
    return b_.finish();
  }

 private:
  struct State {
    Reg maximum;
    Reg total;
    Reg sum;  // of one column
  };

  Local new_sum() { return b_.local(b_.constant(dtype_, 0), 1); }

  void turn_to(const Sym& task) {
    batch_ = b_.let_position(task, plan_.tasks);
    query_ = batch_.end()[-2];
    column_part_ = batch_.back();
    batch_.resize(batch_.size() - 2);
  }

  Sym key_of(const Sym& block, int i) const {
    return (block * plan_.keys_at_once + i) * plan_.teams + team_;
  }

  void run_team(const Sym& split, const Memory& records) {
    std::vector<Factor::Line> columns(plan_.vectors);
    for (int v = 0; v < plan_.vectors; ++v) {
      const Sym number = (column_part_ * plan_.vectors + v) * plan_.team + member_;
      columns[v] = softmax_.value.clamped_line(b_, batch_, number, plan_.wide);
    }
    const Local maximum = b_.local(softmax_.no_score(b_), 1);
    const Local total = new_sum();
    const RegisterTile sums(b_, dtype_, 1, plan_.vectors, plan_.wide);

    // The splits take turns at the blocks.
    const Sym blocks = ceil_div(softmax_.keys_seen(query_ + 1), plan_.block());
    b_.loop(ceil_div(blocks - split, plan_.splits), [&](const Sym& turn) {
      const Sym block = turn * plan_.splits + split;
      std::vector<std::vector<Reg>> values;
      for (int i = 0; i < plan_.keys_at_once; ++i) {
        for (const Factor::Line& line : columns) {
          values.push_back(softmax_.value.load(b_, line, key_of(block, i), 1));
        }
      }
      const std::vector<Reg> scores = score(block, mod(turn, 2));
      Reg greatest = maximum.get();
      for (const Reg& x : scores) greatest = at_least(greatest, x);  // NaN passes into a weight
      const Reg shrink = softmax_.weight(maximum.get(), greatest);
      maximum.set(greatest);
      total.set(total.get() * shrink);
      sums.for_each([&](int, int, const Local& sum) { sum.set(sum.get() * shrink); });
      for (int i = 0; i < plan_.keys_at_once; ++i) {
        const Reg weight = softmax_.weight(scores[i], greatest);
        total.set(total.get() + weight);
        sums.for_each([&](int, int v, const Local& sum) {
          const Reg x = softmax_.value.decode(values[i * plan_.vectors + v], 1, dtype_).front();
          sum.set(fma(weight, x, sum.get()));
        });
      }
    });

    const Lanes lanes = Lanes::all(plan_.wide);
    sums.for_each([&](int, int v, const Local& sum) {
      const Sym column = (int64_t{v} * plan_.team + member_) * plan_.wide + lanes.number();
      b_.store(records, team_ * plan_.record() + column, sum.get(), lanes);
    });
    b_.branch(equal(member_, 0),
              [&] { store_scalars(records, team_, {maximum.get(), total.get()}); });
  }

  /// The scores of the team's keys in a block. Its members add up their products in one of two
  /// halves of group memory, so that one barrier serves.
  std::vector<Reg> score(const Sym& block, const Sym& half) {
    const Factor::Line query = softmax_.query.line(b_, batch_, query_);
    std::vector<Factor::Line> keys(plan_.keys_at_once);
    for (int i = 0; i < plan_.keys_at_once; ++i) {
      keys[i] = softmax_.key.clamped_line(b_, batch_, key_of(block, i));
    }
    const RegisterTile products(b_, dtype_, plan_.keys_at_once, 1, 1);
    b_.loop(ceil_div(softmax_.key.depth(), int64_t{plan_.team} * plan_.deep), [&](const Sym& step) {
      const Sym first = (step * plan_.team + member_) * plan_.deep;
      std::vector<std::vector<Reg>> rows(keys.size());
      for (size_t i = 0; i < keys.size(); ++i) {
        rows[i] = softmax_.key.load(b_, keys[i], first, plan_.deep);
      }
      const std::vector<Reg> x = softmax_.query.decode(
          softmax_.query.load(b_, query, first, plan_.deep), plan_.deep, dtype_);
      for (std::vector<Reg>& row : rows) row = softmax_.key.decode(row, plan_.deep, dtype_);
      for (int k = 0; k < plan_.deep; ++k) {
        products.add_product(
            k, [&](int i, const Sym&) { return rows[i][k]; },
            [&](int, const Sym&) { return x[k]; });
      }
    });

    const auto slot = [&](int i) { return key_of(half, i) * plan_.team; };
    products.for_each(
        [&](int i, int, const Local& sum) { b_.store(products_, slot(i) + member_, sum.get()); });
    b_.barrier();
    const Lanes lanes = Lanes::all(std::min(plan_.team, kGpuAlignment / size_in_bytes(dtype_)));
    std::vector<Reg> scores(keys.size());
    for (int i = 0; i < plan_.keys_at_once; ++i) {
      Reg sum = b_.load(products_, slot(i) + lanes.number(), lanes);
      for (int done = lanes.width; done < plan_.team; done += lanes.width) {
        sum = sum + b_.load(products_, slot(i) + done + lanes.number(), lanes);
      }
      scores[i] =
          softmax_.scores(reduce_lanes(ScalarOp::Add, sum), batch_, query_, key_of(block, i));
    }
    return scores;
  }

  void store_scalars(const Memory& records, const Sym& number, const State& state) {
    b_.store(records, number * plan_.record() + plan_.width(), state.maximum);
    b_.store(records, number * plan_.record() + plan_.width() + 1, state.total);
  }

  /// One softmax from `count` records that start with number `first`.
  State merge(const Memory& records, const Sym& first, const Sym& count, const Sym& column) {
    const auto load = [&](const Sym& i, const Sym& place) {
      return b_.load(records, (first + i) * plan_.record() + place);
    };
    const Local maximum = b_.local(softmax_.no_score(b_), 1);
    b_.loop(count,
            [&](const Sym& i) { maximum.set(at_least(maximum.get(), load(i, plan_.width()))); });
    const Local total = new_sum();
    const Local sum = new_sum();
    b_.loop(count, [&](const Sym& i) {
      const Reg shrink = softmax_.weight(load(i, plan_.width()), maximum.get());
      total.set(fma(load(i, plan_.width() + 1), shrink, total.get()));
      sum.set(fma(load(i, column), shrink, sum.get()));
    });
    return {maximum.get(), total.get(), sum.get()};
  }

  void finish(const State& state, const Sym& column_in_part) {
    const Sym& columns = softmax_.value.breadth();
    const Sym column = column_part_ * plan_.width() + column_in_part;
    b_.branch(less(column, columns), [&] {
      emit_epilogue(nest_, extended(batch_, {query_, b_.let(column, columns)}), {},
                    state.sum * softmax_.normalizer(state.total));
    });
  }

  const Nest& nest_;
  const Softmax& softmax_;
  const Plan& plan_;
  DType dtype_;
  KernelBuilder b_;
  Memory parts_;     // in scratch: a record for each group
  Memory products_;  // in group memory: [half][key][member]
  Index batch_;
  Sym query_;
  Sym column_part_;
  Sym team_;
  Sym member_;
};

}  // namespace

std::vector<KernelCode> attend_by_query(const Nest& nest, const GpuTarget& target,
                                        const Tuning& tuning) {
  const Softmax softmax(nest);
  const Plan plan(softmax, target, tuning);
  std::vector<KernelCode> kernels{AttentionByQuery(nest, softmax, plan, target).attend()};
  if (plan.splits != 1) {
    kernels.push_back(AttentionByQuery(nest, softmax, plan, target).merge_splits());
  }
  return kernels;
}

}  // namespace wootz::gpu
