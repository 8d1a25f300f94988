#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include <gtest/gtest.h>

#include "base/random.h"
#include "data/packing/row_profile.h"

namespace braid::data {
namespace {

// Every label is predicted from the row's own tokens before it, at their own positions.
void expect_whole(const Sample& sample, const Batch& batch, const Segment& leaf) {
  std::vector<int64_t> rows;
  for (const int64_t index : batch.path_to(&leaf - batch.segments.data())) {
    for (int64_t i = 0; i < batch.segments[index].length; ++i) rows.push_back(batch.segments[index].begin + i);
  }
  for (int64_t position = 0; position < std::ssize(rows); ++position) {
    EXPECT_EQ(batch.tokens[rows[position]], sample.tokens[position]);
    EXPECT_EQ(batch.positions[rows[position]], position);
  }
  int64_t labels = 0;
  for (size_t i = 0; i < batch.targets.size(); ++i) {
    if (batch.target_labels[i].sample != leaf.sample) continue;
    const int64_t position = batch.positions[batch.scored_rows[i]];
    EXPECT_EQ(batch.scored_rows[i], rows.at(position));
    EXPECT_EQ(batch.targets[i], sample.labels[position + 1]);
    EXPECT_EQ(batch.target_labels[i].index, labels);
    ++labels;
  }
  EXPECT_EQ(labels, sample.label_count());
}

bool ends_a_row(const Segment& segment) {
  return segment.sample >= 0;
}

TEST(Pack, HoldsEachRowOnceAndWholeWithinTheLimit) {
  int64_t shared_prefixes = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const RandomKey random(seed);
    const int64_t limit = 1 + random.bits(0) % (seed % 4 == 0 ? 2000 : 200);
    std::vector<int64_t> rows(1 + random.bits(1) % 30);
    std::iota(rows.begin(), rows.end(), 0);
    Dataset dataset;
    for (const int64_t row : rows) {
      // An opening that rows share for a while, then the row's own number. Any stretch may be the labels.
      const RandomKey own = random.with(row);
      std::vector<int32_t> tokens(2 + own.bits(0) % 90, static_cast<int32_t>(row));
      std::fill_n(tokens.begin(), std::min<size_t>(tokens.size(), 5 + own.bits(1) % 20), 999);
      std::vector<int32_t> labels(tokens.size(), kNoLabel);
      const size_t first = 1 + own.bits(2) % (tokens.size() - 1);
      std::copy_n(&tokens[first], 1 + own.bits(3) % (tokens.size() - first), &labels[first]);
      dataset.add({{tokens, labels}});
    }

    std::vector<int64_t> packed;
    const int ranks = 1 + seed % 5;
    const int rounds = seed % 3 == 0 ? 8 : 1;
    std::vector<Batch> batches;
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<Batch> own = pack(dataset, rows, limit, {rank, ranks, {50, 20, 1}, rounds});
      EXPECT_GE(std::ssize(own), std::min<int64_t>(rounds, std::ssize(rows) / ranks));
      EXPECT_LT(std::ssize(own) * ranks, std::ssize(rows) + ranks);
      EXPECT_EQ(own.size() * rank, batches.size());
      batches.insert(batches.end(), own.begin(), own.end());
    }
    for (const Batch& batch : batches) {
      EXPECT_TRUE(batch.segments.size() == 1 || ((ranks > 1 || batch.rows() > 0) && batch.rows() <= limit));
      const Batch worst =
          worst_micro_batch({dataset, dataset.size(), {50, 20, 1}}, limit, {0, ranks, {}, rounds}).batch();
      EXPECT_LE(batch.rows(), worst.rows());
      EXPECT_LE(batch.targets.size(), worst.targets.size());
      EXPECT_LE(std::ranges::count_if(batch.segments, ends_a_row), std::ssize(worst.segments));
      for (const Segment& segment : batch.segments) {
        if (segment.sample >= 0) packed.push_back(segment.sample);
        if (segment.sample >= 0) expect_whole(dataset[segment.sample], batch, segment);
        shared_prefixes += segment.sample < 0 ? 1 : 0;
      }
    }
    std::ranges::sort(packed);
    EXPECT_EQ(packed, rows);
  }
  EXPECT_GT(shared_prefixes, 100);
}

struct GroupedRows {
  Dataset prompts;
  Dataset rows;
  std::vector<int64_t> packed;
};

// Every answer has up to 40 tokens. Of a rollout's rows, some are left out.
GroupedRows drawn_groups(RandomKey random, Grouping grouping) {
  GroupedRows drawn{.rows = Dataset(grouping)};
  for (uint64_t group = 0; group <= random.bits(0) % 6; ++group) {
    const std::vector<int32_t> prompt(1 + random.with(group).bits(0) % 80, static_cast<int32_t>(group));
    drawn.prompts.add({{prompt, std::vector(prompt.size(), kNoLabel)}, "{}"});
    for (int64_t member = 0; member < grouping.size; ++member) {
      const RandomKey own = random.with(group).with(member + 1);
      std::vector<int32_t> tokens = prompt;
      tokens.resize(prompt.size() + 1 + own.bits(0) % 40, static_cast<int32_t>(100 + member));
      std::vector<int32_t> labels = tokens;
      std::fill_n(labels.begin(), prompt.size(), kNoLabel);
      if (!grouping.divisible || own.uniform(1) < 2 * random.uniform(1)) drawn.packed.push_back(drawn.rows.size());
      drawn.rows.add({{tokens, labels}});
    }
  }
  return drawn;
}

TEST(Pack, ComputesAGroupsPromptOnceAMicroBatchAndKeepsPairsWhole) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const RandomKey random(seed);
    const Grouping grouping =
        seed % 3 == 0 ? Grouping{2} : Grouping{static_cast<int64_t>(2 + random.bits(2) % 9), true};
    const auto [prompts, rows, wanted] = drawn_groups(random, grouping);
    const int64_t limit = 1 + random.bits(3) % (seed % 4 == 0 ? 3000 : 300);
    const RowCost cost{50, 20, 1};
    const RowProfile profile = grouping.divisible
                                   ? RowProfile(prompts, prompts.size(), cost).with_completions(grouping.size, 40)
                                   : RowProfile(rows, rows.groups(), cost);
    std::vector<int64_t> packed;
    for (PackingOptions sharing{0, static_cast<int>(1 + seed % 5), cost, seed % 7 == 0 ? 4 : 1};
         sharing.rank < sharing.ranks; ++sharing.rank) {
      const Batch worst = worst_micro_batch(profile, limit, sharing).batch();
      const std::vector<Batch> batches = pack(rows, wanted, limit, sharing);
      EXPECT_FALSE(batches.empty());
      for (const Batch& batch : batches) {
        EXPECT_LE(batch.rows(), worst.rows()) << seed;
        EXPECT_LE(batch.targets.size(), worst.targets.size()) << seed;
        std::map<int64_t, std::vector<int64_t>> prefixes;
        for (const Segment& segment : batch.segments) {
          if (segment.sample < 0) continue;
          packed.push_back(segment.sample);
          expect_whole(rows[segment.sample], batch, segment);
          prefixes[segment.sample / grouping.size].push_back(segment.prefix);
        }
        for (const auto& [group, used] : prefixes) {
          EXPECT_TRUE(grouping.divisible || used.size() == 2);
          const int64_t prompt = std::ssize(prompts[group].tokens);
          const auto in_prompt = [&](int64_t token) { return token == group; };
          EXPECT_LT(std::ranges::count_if(batch.tokens, in_prompt), prompt + std::ssize(used) + 4) << seed;
        }
      }
    }
    std::ranges::sort(packed);
    EXPECT_EQ(packed, wanted);
  }
}

// Rows of a system prompt, one of a few documents, and the turns of a chat so far. Any turn may have labels.
Dataset drawn_tree(RandomKey random) {
  Dataset dataset;
  for (uint64_t row = 0; row <= random.bits(0) % 40; ++row) {
    const RandomKey own = random.with(row);
    std::vector<int32_t> tokens;
    std::vector<int32_t> labels;
    RandomKey path = random.with("path");
    const uint64_t depth = 1 + own.bits(0) % 5;
    for (uint64_t level = 0; level < depth; ++level) {
      const auto branch = static_cast<int32_t>(level == 0 ? 0 : own.bits(level) % 3);
      path = path.with(branch);
      tokens.resize(tokens.size() + 2 + path.bits(0) % 30, static_cast<int32_t>(3 * level) + branch);
      labels.resize(tokens.size(), level + 1 == depth || own.uniform(10 + level) < 0.1 ? 7 : kNoLabel);
    }
    dataset.add({{tokens, labels}});
  }
  return dataset;
}

TEST(Pack, PoolsRowsWithinTheLimitAndTheWorstCaseAtAnyDepth) {
  int64_t deepest = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const RandomKey random(seed);
    const Dataset dataset = drawn_tree(random);
    std::vector<int64_t> rows(dataset.size());
    std::iota(rows.begin(), rows.end(), 0);
    const int64_t limit = 1 + random.bits(1) % 400;
    const RowCost cost{
        .token = 50, .label = 20, .pair = 1, .nests_prefixes = seed % 3 > 0, .needs_whole_rows = seed % 5 == 0};
    std::vector<int64_t> packed;
    for (PackingOptions sharing{0, static_cast<int>(1 + seed % 4), cost, seed % 7 == 0 ? 4 : 1, true};
         sharing.rank < sharing.ranks; ++sharing.rank) {
      const BatchShape worst = worst_micro_batch({dataset, dataset.size(), cost}, limit, sharing);
      for (const Batch& batch : pack(dataset, rows, limit, sharing)) {
        const int64_t size = std::max<int64_t>(batch.rows(), std::ssize(batch.targets));
        EXPECT_TRUE(batch.segments.size() == 1 || size <= limit) << seed;
        EXPECT_LE(size, worst.tokens) << seed;
        EXPECT_TRUE(batch.rows() > 0 || sharing.ranks > 1) << seed;
        for (const Segment& segment : batch.segments | std::views::filter(ends_a_row)) {
          packed.push_back(segment.sample);
          expect_whole(dataset[segment.sample], batch, segment);
          const int64_t depth = std::ssize(batch.path_to(&segment - batch.segments.data()));
          EXPECT_TRUE(cost.nests_prefixes || depth <= 2) << seed;
          deepest = std::max(deepest, depth);
        }
      }
    }
    std::ranges::sort(packed);
    EXPECT_EQ(packed, rows) << seed;
  }
  EXPECT_GE(deepest, 5);
}

TEST(Pack, BringsTheRowsOfADocumentTogether) {
  Dataset dataset;
  std::vector<int64_t> rows;
  for (int32_t row = 0; row < 16; ++row) {
    std::vector<int32_t> tokens(100, 0);
    tokens.resize(300, 1 + row % 4);
    tokens.resize(310, 10 + row);
    std::vector<int32_t> labels(309, kNoLabel);
    labels.push_back(0);
    dataset.add({{tokens, labels}});
    rows.push_back(row);
  }
  const auto computed = [&](int64_t limit, int ranks) {
    int64_t tokens = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      for (const Batch& batch : pack(dataset, rows, limit, {.rank = rank, .ranks = ranks, .pools_rows = true}))
        tokens += batch.rows();
    }
    return tokens;
  };
  constexpr int64_t kBesideSystemPrompt = 4 * 200 + 16 * 9;
  EXPECT_EQ(computed(2000, 1), 100 + kBesideSystemPrompt);
  EXPECT_EQ(computed(2000, 2), 200 + kBesideSystemPrompt);
  EXPECT_EQ(computed(600, 1), 200 + kBesideSystemPrompt);
  EXPECT_EQ(computed(350, 1), 400 + kBesideSystemPrompt);
}

TEST(Pack, TheWorstMicroBatchIsNearTheRealOnes) {
  Dataset dataset;
  const std::vector<int32_t> tokens(60);
  for (int row = 0; row < 32; ++row) dataset.add({{tokens, tokens}});
  EXPECT_EQ(worst_micro_batch({dataset, 32}, 1024, {.rounds = 8}).tokens, 5 * 60);
}

TEST(Pack, BalancesRanksByCostAndNotByTokens) {
  Dataset dataset;
  for (const int length : {210, 100, 100, 100, 100}) {
    const std::vector<int32_t> tokens(length, static_cast<int32_t>(dataset.size()));
    dataset.add({{tokens, tokens}});
  }
  const auto rows_beside_the_longest = [&](RowCost cost) {
    return pack(dataset, {0, 1, 2, 3, 4}, 1000, {0, 2, cost}).at(0).segments.size() - 1;
  };
  EXPECT_EQ(rows_beside_the_longest({.token = 1}), 1);
  EXPECT_EQ(rows_beside_the_longest({.token = 0, .pair = 1}), 0);
}

}  // namespace
}  // namespace braid::data
