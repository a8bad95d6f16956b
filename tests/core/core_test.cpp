// The parts below the ops, which need no device.
#include <random>

#include "caching_allocator.hpp"
#include "instruction.hpp"
#include "philox.hpp"
#include "strided_loop.hpp"
#include "testing.hpp"

namespace {

View view_of_size(const Dims& shape, DType dtype = DType::float32) {
  return {std::make_shared<Storage>(Device::cpu(), shape.product() * size_of(dtype)), dtype,
          Layout::contiguous(shape)};
}

// A system with a fixed number of blocks to give.
struct SmallSystem {
  CachingAllocator::System interface() {
    return {[this](int64_t) { return left-- > 0 ? new std::byte : (++left, nullptr); },
            [this](const std::byte* block) {
              ++left;
              delete block;
            }};
  }
  int left;
};

}  // namespace

TEST_CASE("Philox gives its authors' published value") {
  const philox::Block zero = philox::block(0, 0);
  CHECK(std::vector(zero.words, zero.words + 4) ==
        std::vector<unsigned>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
}

TEST_CASE("loops merge wherever every operand allows") {
  const Layout image = Layout::contiguous({2, 3, 4, 5});
  const Layout bias = Layout::contiguous({5});
  CHECK(StridedLoop(image.shape, {&image}, StridedLoop::Order::logical).rank == 1);
  const StridedLoop loop(image.shape, {&image, &bias}, StridedLoop::Order::logical);
  CHECK(Dims(loop.shape, loop.shape + loop.rank) == Dims{24, 5});
  CHECK(loop.offset(1, 13) == 3);

  const Layout permuted = image.permuted({3, 1, 0, 2});
  CHECK(StridedLoop(permuted.shape, {&permuted}, StridedLoop::Order::memory).rank == 1);
}

TEST_CASE("size classes are ordered, big enough, and waste little") {
  CachingAllocator::SizeClass previous = CachingAllocator::size_class(0);
  for (int64_t bytes = 1; bytes < 1LL << 53; bytes += 1 + bytes / 37) {
    const CachingAllocator::SizeClass size = CachingAllocator::size_class(bytes);
    REQUIRE((size.bytes >= bytes && size.bytes <= bytes + std::max<int64_t>(bytes / 8, 64)));
    REQUIRE((size.index == previous.index ? size.bytes == previous.bytes
                                          : size.index > previous.index));
    previous = size;
  }
}

TEST_CASE("the allocator returns its cache and tries again before it gives up") {
  SmallSystem system{2};
  CachingAllocator allocator("toy", system.interface());
  std::byte* kept = allocator.allocate(1 << 20);
  allocator.release(allocator.allocate(100), 100);
  std::byte* other = allocator.allocate(5000);
  CHECK(allocator.stats().cached_bytes == 0);
  CHECK_THROWS_WITH(allocator.allocate(3 << 20),
                    Mentions("toy is out of memory", "3.0 MiB", "1.0 MiB"));
  allocator.release(other, 5000);
  CHECK(allocator.allocate(5001) == other);
  allocator.release(other, 5001);
  allocator.release(kept, 1 << 20);
}

TEST_CASE("the cache stays bounded when no size comes back") {
  SmallSystem system{1000};
  CachingAllocator allocator("toy", system.interface());
  for (int64_t bytes = 1 << 20; bytes < 1 << 30; bytes += bytes / 7) {
    allocator.release(allocator.allocate(bytes), bytes);
    REQUIRE(allocator.stats().cached_bytes <= 4 * bytes + (16 << 20));
  }
}

TEST_CASE("a program shares equal steps and drops unused ones") {
  const Program program = Program::of<2>([](Expr x, Expr y) {
    y.exp();
    return (x + 1) * (x + 1);
  });
  CHECK(to_string(program) == "t3 = add(a, 1); mul(t3, t3)");
  CHECK(program.accepts(DType::int64));
  CHECK_THROWS_AS(Program({Step(), {ScalarOp::add, {0, 1}}}, {1}), ValueError);
  CHECK_THROWS_AS(Program({Step()}, {3}), ValueError);
}

TEST_CASE("the validator refuses what a kernel could not survive") {
  const View x = view_of_size({2, 2});
  const View y = view_of_size({2, 2});
  const auto check = [](Opcode opcode, const View& output, const std::vector<Argument>& inputs) {
    validate({.opcode = opcode,
              .outputs = std::array{Argument(output)},
              .inputs = inputs,
              .program = opcode == Opcode::elementwise ? &Program::identity() : nullptr});
  };
  CHECK_NOTHROW(check(Opcode::elementwise, x, {x}));
  CHECK_NOTHROW(check(Opcode::matmul, y, {x, x}));
  CHECK_THROWS_WITH(check(Opcode::matmul, x, {x, y}), Mentions("overlaps an input"));
  CHECK_THROWS_WITH(check(Opcode::elementwise, x, {x.with(x.layout.transposed(0, 1))}),
                    Mentions("overlaps an input"));
  CHECK_THROWS_WITH(check(Opcode::elementwise, y.with({{2, 2}, {0, 1}}), {x}),
                    Mentions("overlaps itself"));
  CHECK_THROWS_WITH(check(Opcode::elementwise, y, {x.with({{2, 2}, {2, 1}, 1})}),
                    Mentions("outside"));
  CHECK_THROWS_WITH(check(Opcode::elementwise, y, {x.with({{2, 2}, {1LL << 62, 1LL << 62}})}),
                    Mentions("outside"));
  CHECK_THROWS_WITH(check(Opcode::elementwise, y, {view_of_size({3})}), Mentions("broadcast"));
  CHECK_THROWS_WITH(check(Opcode::matmul, y, {x, view_of_size({3, 2})}), Mentions("multiply"));
  CHECK_THROWS_WITH(check(Opcode::gather, y, {x, x}), Mentions("int64"));
  CHECK_THROWS_WITH(check(Opcode::sum, y, {}), Mentions("number of operands"));
}

TEST_CASE("a state dict can be merged into itself") {
  StateDict state{{"a", ones({1})}, {"b", zeros({1})}};
  state.metadata["epoch"] = "3";
  state.merge("old.", state);
  CHECK(state.size() == 4);
  CHECK(state["old.b"].is_same(state["b"]));
  CHECK(state.metadata == std::map<std::string, std::string>{{"epoch", "3"}, {"old.epoch", "3"}});
}

TEST_CASE("composed layouts pick the same elements as one view after the other") {
  std::mt19937 random(0);
  const auto below = [&](int64_t n) { return static_cast<int64_t>(random() % n); };
  const auto position = [](const Layout& layout, int64_t i) {
    int64_t found = layout.offset;
    for (int64_t d = layout.rank() - 1; d >= 0; i /= layout.shape[d--]) {
      found += i % layout.shape[d] * layout.strides[d];
    }
    return found;
  };
  int composed = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const Layout outer{{1 + below(4), 1 + below(4), 1 + below(4)},
                       {below(21) - 10, below(21) - 10, below(5)},
                       100};
    const Layout inner{
        {1 + below(3), 1 + below(3)}, {below(13) - 6, below(7) - 3}, below(outer.numel())};
    const auto both = inner.fits_within(outer.numel()) ? outer.composed(inner) : std::nullopt;
    if (!both) continue;
    ++composed;
    for (int64_t i = 0; i < inner.numel(); ++i) {
      if (position(*both, i) != position(outer, position(inner, i))) FAIL("trial " << trial);
    }
  }
  CHECK(composed > 2000);
}
