// Datasets: every row is seen once, with its own target, however the pass is cut up.
#include <algorithm>
#include <cmath>
#include <set>

#include "scratch.hpp"
#include "testing.hpp"

namespace {

using Rows = std::vector<int64_t>;

// Row i has the target i and the input [10 i].
data::Dataset numbered(int64_t n) { return {arange(n).unsqueeze(1) * 10, arange(n)}; }

std::vector<Rows> rows_of(const data::Batches& batches) {
  std::vector<Rows> rows;
  for (auto [x, y] : batches) {
    CHECK(equal(x.squeeze(1), y * 10));
    rows.push_back(y.to_vector<int64_t>());
  }
  return rows;
}

}  // namespace

TEST_CASE("batches are copies, in order, with the short one kept or dropped") {
  const data::Dataset data = numbered(5);
  CHECK(rows_of(data.batches(2)) == std::vector<Rows>{{0, 1}, {2, 3}, {4}});
  CHECK(rows_of(data.batches(2, {.drop_last = true})) == std::vector<Rows>{{0, 1}, {2, 3}});
  CHECK(rows_of(data.batches(INT64_MAX)) == std::vector<Rows>{{0, 1, 2, 3, 4}});
  CHECK(data.batches(2).size() == 3);
  CHECK(data.batches(2, {.drop_last = true}).size() == 2);
  CHECK(rows_of(numbered(0).batches(2, {.shuffle = true})).empty());

  for (auto [x, y] : data.batches(2)) y.zero_();
  CHECK(equal(data.y, arange(5)));

  CHECK_THROWS_AS(data.batches(0), ValueError);
  CHECK_THROWS_WITH((data::Dataset{ones({3}), ones({4})}.batches(1)),
                    Mentions("x is [3] and y is [4]"));
}

TEST_CASE("a shuffle is new each pass, and follows the seed on every device") {
  manual_seed(1);
  const data::Dataset cpu{numbered(50).x.cpu(), numbered(50).y.cpu()};
  const auto on_cpu = rows_of(cpu.batches(50, {.shuffle = true}));

  manual_seed(1);
  CHECK(rows_of(numbered(50).batches(50, {.shuffle = true})) == on_cpu);
  CHECK(rows_of(numbered(50).batches(50, {.shuffle = true})) != on_cpu);
  CHECK(std::ranges::is_permutation(on_cpu[0], arange(50).to_vector<int64_t>()));
}

TEST_CASE("the ranks' shares make up the batches of a single process") {
  const data::Dataset data = numbered(18);  // the last batch has fewer rows than there are ranks
  const RandomState before = get_rng_state();
  std::vector<Rows> joined(3);
  for (int rank = 0; rank < 3; ++rank) {
    const auto shares =
        rows_of(data.batches(8, {.shuffle = true, .seed = 7, .rank = rank, .world_size = 3}));
    for (int i = 0; i < 3; ++i)
      joined[i].insert(joined[i].end(), shares.at(i).begin(), shares.at(i).end());
  }
  CHECK(joined == rows_of(data.batches(8, {.shuffle = true, .seed = 7})));
  CHECK(get_rng_state() == before);
  CHECK_THROWS_WITH(data.batches(8, {.shuffle = true, .world_size = 2}), Mentions("seed"));
  CHECK(rows_of(data.batches(17, {.rank = 0, .world_size = 3})).back().size() == 1);
  CHECK_THROWS_WITH(data.batches(8, {.rank = 2, .world_size = 2}), Mentions("no rank 2"));
}

TEST_CASE("a position takes up a pass where it was left, even after its last batch") {
  const int stop_after = GENERATE(1, 3, 4);
  const data::Dataset data = numbered(10);
  manual_seed(2);
  const auto unbroken = rows_of(data.batches(3, {.shuffle = true}));

  manual_seed(2);
  data::Position position;
  std::vector<Rows> seen;
  for (auto [x, y] : data.batches(3, {.shuffle = true, .position = &position})) {
    seen.push_back(y.to_vector<int64_t>());
    if (std::ssize(seen) == stop_after) break;
  }
  CHECK(position.epoch == 0);
  CHECK_THROWS_WITH(numbered(11).batches(3, {.position = &position}).begin(),
                    Mentions("over 10 rows"));

  for (const Rows& rows : rows_of(data.batches(3, {.shuffle = true, .position = &position})))
    seen.push_back(rows);
  CHECK(seen == unbroken);
  CHECK(position.epoch == 1);
  CHECK(position.row == 0);
}

TEST_CASE("each loop over the same batches is a new pass") {
  const data::Dataset data = numbered(50);
  manual_seed(4);
  const auto first = rows_of(data.batches(8, {.shuffle = true}));
  const auto second = rows_of(data.batches(8, {.shuffle = true}));
  manual_seed(4);
  const data::Batches reused = data.batches(8, {.shuffle = true});
  CHECK(rows_of(reused) == first);
  CHECK(rows_of(reused) == second);

  const data::Batches seeded = data.batches(50, {.shuffle = true, .seed = 7});
  const data::Batches half = data.batches(50, {.shuffle = true, .seed = 7, .world_size = 2});
  data::Position later{.epoch = 3};  // a new seed starts afresh in any epoch
  CHECK(rows_of(data.batches(50, {.shuffle = true, .seed = 7, .position = &later})) ==
        rows_of(data.batches(50, {.shuffle = true, .seed = 7})));
  Rows before;
  for (int epoch = 0; epoch < 3; ++epoch) {
    const Rows order = rows_of(seeded)[0];
    CHECK(order != before);
    CHECK(rows_of(half)[0] == Rows(order.begin(), order.begin() + 25));
    before = order;
  }
}

TEST_CASE("batches that are reused after a resume go on as the unbroken ones do") {
  const auto seed = GENERATE(std::optional<uint64_t>(), std::optional<uint64_t>(7));
  const int64_t stop_at = GENERATE(0, 6, 10);  // a row of the second epoch
  data::Position position;
  const auto make = [&] {
    return numbered(10).batches(3, {.shuffle = true, .seed = seed, .position = &position});
  };
  const data::Batches unbroken = make();
  rows_of(unbroken);
  if (stop_at > 0) {
    for ([[maybe_unused]] auto batch : unbroken) {
      if (position.row == stop_at) break;
    }
  }
  const data::Position saved = position;
  const RandomState generator = get_rng_state();
  const std::vector expected{rows_of(unbroken), rows_of(unbroken), rows_of(unbroken)};
  CHECK(expected[1].size() == 4);
  CHECK(expected[1] != expected[2]);

  const data::Batches resumed = make();
  position = saved;
  set_rng_state(generator);
  CHECK(resumed.size() == 4);
  for (const auto& pass : expected) CHECK(rows_of(resumed) == pass);
  CHECK(position.epoch == 4);
}

TEST_CASE("a progress bar counts the rest of a resumed pass, and then whole ones") {
  data::Position position{.row = 6, .rows = 8};
  std::ostringstream log;
  auto batches = data::progress(numbered(8).batches(2, {.position = &position}), {.out = &log});
  while (position.epoch < 2) {
    for (auto [x, y] : batches) CHECK(y.numel() == 2);
  }
  CHECK(log.str().starts_with("1/1 "));
  CHECK_THAT(log.str(), Mentions("\n4/4 "));
}

TEST_CASE("a split puts each row on exactly one side") {
  const auto [train, test] = numbered(7).split_every(3);
  CHECK(test.y.to_vector<int64_t>() == Rows{0, 3, 6});
  CHECK(train.y.to_vector<int64_t>() == Rows{1, 2, 4, 5});

  manual_seed(3);
  const data::Split random = numbered(20).split(0.25);
  CHECK(random.test.size() == 5);
  CHECK(equal(cat({random.train.y, random.test.y}).sort().values, arange(20)));

  CHECK_THROWS_WITH(numbered(2).split(0.1), Mentions("one side empty"));
  CHECK_THROWS_WITH(numbered(9).split(20), Mentions("between 0 and 1"));
}

TEST_CASE("standardising survives a large mean and a constant column") {
  const Tensor x = tensor({{1e6, 0.5}, {1e6 + 4, 0.5}});
  const auto standardize = data::Standardizer::fit(x);
  CHECK(equal(standardize(x), tensor({{-1.0, 0.0}, {1.0, 0.0}})));
  CHECK(equal(standardize.invert(standardize(x)), x));
  CHECK_THROWS_WITH(data::Standardizer::fit(tensor({1.0F, NAN})), Mentions("NaN"));
}

TEST_CASE("fashion_mnist scales the pixels, and names the file that is wrong") {
  const Scratch scratch;
  const auto load = [&] { return data::fashion_mnist(scratch.folder()); };
  write_mnist_part(scratch, "t10k", 3);
  CHECK_THROWS_WITH(load(), Mentions("train-images-idx3-ubyte: there is no such file"));

  write_mnist_part(scratch, "train", 12);
  const auto [train, test] = load();
  CHECK(train.x.shape() == Dims{12, 28, 28});
  CHECK(train.x.dtype() == DType::float32);
  CHECK(train.x.get<float>({11, 1, 0}) == 1);
  CHECK(train.x.get<float>({11, 27, 27}) == 11.0F / 255);
  CHECK(test.y.dtype() == DType::int64);
  CHECK(equal(test.y, arange(3)));

  scratch.write("t10k-labels-idx1-ubyte", idx_file(8, {2}, "\1\2"));
  CHECK_THROWS_WITH(load(), Mentions("expected uint8 labels [3]"));
  scratch.write("t10k-labels-idx1-ubyte", idx_file(8, {3}, "\1\2\x0a"));
  CHECK_THROWS_WITH(load(), Mentions("the label 10"));
}

TEST_CASE("a dataset of three tensors is shuffled and split as one of two is") {
  const data::TensorDataset three(arange(10).unsqueeze(1) * 10, arange(10), -arange(10));
  std::vector<Rows> rows;
  for (auto [x, y, z] : three.batches(4, {.shuffle = true, .seed = 5})) {
    CHECK(equal(x.squeeze(1), z * -10));
    rows.push_back(y.to_vector<int64_t>());
  }
  CHECK(rows == rows_of(numbered(10).batches(4, {.shuffle = true, .seed = 5})));
  CHECK_THAT(three.split_every(5).test.tensors[2], Equals({0, -5}));
  CHECK(three.split(0.3).train.size() == 7);
  CHECK_THROWS_WITH(data::TensorDataset(ones({3}), ones({3}), ones({4})).size(),
                    Mentions("[3]", "[4]"));
}

namespace {

// Sample i is a random number, as augmentation would draw, and i.
data::LazyDataset<2> noisy(int64_t n, int threads = 1) {
  return {n, [](int64_t i) { return std::pair(randint(0, 1 << 30, {}), i); }, {.threads = threads}};
}

// The draw and the index of each sample, for at most `count` batches.
std::vector<Rows> samples_of(const data::LazyBatches<2>& batches, int count = 1000) {
  std::vector<Rows> samples;
  for (auto [draws, indices] : batches) {
    CHECK(draws.device() == current_device());
    for (const Tensor& sample : stack({draws, indices}, 1).cpu().unbind(0)) {
      samples.push_back(sample.to_vector<int64_t>());
    }
    if (--count == 0) break;
  }
  return samples;
}

}  // namespace

TEST_CASE("a lazy dataset has the shuffles and the splits of one in memory") {
  const data::LazyDataset lazy(10, [](int64_t i) { return tensor(i); });
  manual_seed(3);
  const std::vector<Rows> expected =
      rows_of(numbered(10).split(0.3).train.batches(3, {.shuffle = true}));
  const RandomState after = get_rng_state();
  manual_seed(3);
  std::vector<Rows> rows;
  std::ostringstream log;
  for (auto [y] :
       data::progress(lazy.split(0.3).train.batches(3, {.shuffle = true}), {.out = &log})) {
    rows.push_back(y.to_vector<int64_t>());
  }
  CHECK(rows == expected);
  CHECK(get_rng_state() == after);
  CHECK(log.str().starts_with("3/3"));
  CHECK(samples_of(noisy(0).batches(3)).empty());
}

TEST_CASE("a reader's draws repeat with the seed, on any threads, and differ from pass to pass") {
  const bool shuffle = GENERATE(false, true);
  const auto two_passes = [&](int threads) {
    manual_seed(1);
    std::vector<Rows> all = samples_of(noisy(12, threads).batches(2, {.shuffle = shuffle}));
    for (const Rows& sample : samples_of(noisy(12, threads).batches(2, {.shuffle = shuffle}))) {
      all.push_back(sample);
    }
    return all;
  };
  const std::vector<Rows> all = two_passes(1);
  CHECK(all == two_passes(3));
  std::set<int64_t> draws;
  for (const Rows& sample : all) draws.insert(sample[0]);
  CHECK(draws.size() == 24);
}

TEST_CASE("a lazy pass resumes from a checkpoint with the draws of an unbroken one") {
  const bool shuffle = GENERATE(false, true);
  const Scratch scratch;
  data::Position position;
  const data::Checkpoint checkpoint(scratch.path("run"), {{"position", position}});
  const auto pass = [&](int count) {
    return samples_of(noisy(10).batches(3, {.shuffle = shuffle, .position = &position}), count);
  };
  manual_seed(2);
  const std::vector<Rows> first = pass(9);
  const std::vector<Rows> second = pass(9);

  manual_seed(2);
  position = {};
  pass(2);
  CHECK(position.row == 6);  // although more had been read ahead
  checkpoint.save();
  manual_seed(99);
  position = {};
  checkpoint.load();
  CHECK(pass(9) == std::vector(first.begin() + 6, first.end()));
  CHECK(pass(9) == second);
}

TEST_CASE("the shares of lazy batches make up the whole, and an empty one has its shape") {
  data::BatchOptions options{.shuffle = true, .seed = 4};
  std::vector<Rows> whole = samples_of(noisy(9).batches(4, options));
  std::vector<Rows> shares;
  options.world_size = 3;
  for (options.rank = 0; options.rank < 3; ++options.rank) {
    for (const Rows& sample : samples_of(noisy(9).batches(4, options))) shares.push_back(sample);
  }
  CHECK(std::ranges::is_permutation(shares, whole));
  const data::LazyDataset one(1, [](int64_t) { return ones({5}); });
  CHECK((*one.batches(4, {.rank = 1, .world_size = 2}).begin()).tensors[0].shape() == Dims{0, 5});
}

TEST_CASE("a reader's exception reaches the loop at its batch, with the sample's index") {
  const data::LazyDataset lazy(10, [](int64_t i) {
    if (i == 7) throw std::out_of_range("no such record");
    return tensor(i);
  });
  data::Position position;
  try {
    for (auto [y] : lazy.rows(arange(3, 10)).batches(2, {.position = &position}))
      CHECK(y.size(0) == 2);
    FAIL("nothing was thrown");
  } catch (const data::SampleError& error) {
    CHECK(error.index == 7);
    CHECK(error.what() == std::string("sample 7: no such record"));
    CHECK_THROWS_AS(std::rethrow_if_nested(error), std::out_of_range);
  }
  CHECK(position.row == 4);
  const data::LazyDataset ragged(3, [](int64_t i) { return ones({1 + i / 2}); });
  CHECK_THROWS_WITH(*ragged.batches(3).begin(), Mentions("sample 2", "[2]", "[1]"));
}

TEST_CASE("a column that varies only by rounding is constant, and one of tiny values is scaled") {
  const Tensor x = tensor({{0.3, 1e-200}, {0.1 + 0.2, 3e-200}}, kFloat64);
  const Tensor z = data::Standardizer::fit(x)(tensor({{0.31, 4e-200}}, kFloat64));
  CHECK_THAT(z, AllClose(tensor({{0.01, 2.0}}, kFloat64)));
  CHECK_THAT(data::Standardizer::fit(tensor({1e-30, 3e-30}))(tensor({4e-30})), AllClose({2}));
}
