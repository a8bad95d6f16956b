// Random chains of views and ops, against a reference that works out each element by its index.
#include <cmath>
#include <random>

#include "testing.hpp"

namespace {

// Row-major values, with no strides to get wrong.
struct Naive {
  Dims shape;
  std::vector<double> values;

  template <class Function>
  static Naive build(const Dims& shape, const Function& element) {
    Naive result{shape, {}};
    for (int64_t flat = 0; flat < shape.product(); ++flat) {
      Dims index = shape;
      for (int64_t d = shape.size() - 1, rest = flat; d >= 0; rest /= shape[d--])
        index[d] = rest % shape[d];
      result.values.push_back(element(index));
    }
    return result;
  }

  // Broadcasts: the index may be longer than the shape, and is ignored where a size is 1.
  double at(const Dims& index) const {
    int64_t flat = 0;
    for (int64_t d = 0; d < shape.size(); ++d) {
      flat = flat * shape[d] + (shape[d] == 1 ? 0 : index[index.size() - shape.size() + d]);
    }
    return values[flat];
  }
};

Dims with(Dims dims, int64_t position, int64_t value) {
  dims[position] = value;
  return dims;
}

class Chain {
 public:
  Chain(uint64_t seed, DType dtype) : random_(seed), dtype_(dtype) {
    Dims shape;
    for (int64_t d = pick(1, 4); d > 0; --d)
      shape.push_back(pick(0, 3) == 0 && shape.product() < 40 ? pick(15, 70) : pick(1, 5));
    std::tie(x_, naive_) = fresh(shape);
  }

  // The values are small whole numbers, so that every result is exact in every dtype tried.
  void step() {
    if (x_.dim() == 0) return unsqueeze(0);
    const int64_t dim = pick(0, x_.dim() - 1);
    const std::vector<std::function<void()>> moves = {
        [&] { transpose(dim); }, [&] { slice(dim); },   [&] { select(dim); },
        [&] { unsqueeze(dim); }, [&] { reshape(dim); }, [&] { combine(); },
        [&] { reduce(dim); },    [&] { gather(dim); },  [&] { multiply(); },
        [&] { write(dim); },     [&] { scatter(dim); }, [&] { cumsum(dim); }};
    moves[pick(0, std::ssize(moves) - 1)]();
  }

  void check() {
    REQUIRE(x_.shape() == naive_.shape);
    REQUIRE(x_.to_vector<double>() == naive_.values);
    const auto is_large = [](double value) { return std::fabs(value) > 50; };
    if (std::none_of(naive_.values.begin(), naive_.values.end(), is_large)) return;
    x_ = x_ % 7;
    for (double& value : naive_.values) value -= 7 * std::floor(value / 7);
  }

 private:
  int64_t pick(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  // Stored transposed or reversed now and then, so that both operands of an op have odd strides.
  std::pair<Tensor, Naive> fresh(const Dims& shape) {
    Naive naive = Naive::build(shape, [&](const Dims&) { return pick(-3, 3); });
    Tensor x = from_vector(naive.values, shape).to(dtype_);
    if (pick(0, 1) == 0) x = x.transpose().clone().transpose();
    if (pick(0, 3) == 0) x = x.flip(-1).clone().flip(-1);
    return {x, naive};
  }

  template <class Function>
  void become(const Tensor& x, const Dims& shape, const Function& element) {
    x_ = x;
    naive_ = Naive::build(shape, element);
  }

  void transpose(int64_t a) {
    const int64_t b = pick(0, x_.dim() - 1);
    const auto swapped = [&](const Dims& dims) { return with(with(dims, a, dims[b]), b, dims[a]); };
    become(x_.transpose(a, b), swapped(naive_.shape),
           [&](const Dims& i) { return naive_.at(swapped(i)); });
  }

  void slice(int64_t dim) {
    const int64_t n = naive_.shape[dim];
    const int64_t start = pick(0, n - 1);
    const int64_t step = pick(1, 3) * (2 * start < n ? 1 : -1);
    const int64_t count = (step > 0 ? n - 1 - start : start) / std::abs(step) + 1;
    become(x_.slice(dim, {start, {}, step}), with(naive_.shape, dim, count),
           [&](const Dims& i) { return naive_.at(with(i, dim, start + i[dim] * step)); });
  }

  void select(int64_t dim) {
    const int64_t index = pick(0, naive_.shape[dim] - 1);
    Dims shape = naive_.shape;
    shape.erase(dim);
    become(x_.select(dim, index), shape, [&](Dims i) {
      i.insert(dim, index);
      return naive_.at(i);
    });
  }

  void unsqueeze(int64_t dim) {
    if (x_.dim() == 6 || x_.numel() > 1000) return;
    Dims shape = naive_.shape;
    shape.insert(dim, pick(1, 3));
    become(x_.unsqueeze(dim).expand(shape), shape, [&](Dims i) {
      i.erase(dim);
      return naive_.at(i);
    });
  }

  void reshape(int64_t dim) {
    Dims& shape = naive_.shape;
    if (shape[dim] % 2 == 0 && shape.size() < 6) {
      shape[dim] /= 2;
      shape.insert(dim + pick(0, 1), 2);
    } else if (dim > 0) {
      shape[dim - 1] *= shape[dim];
      shape.erase(dim);
    }
    x_ = x_.reshape(shape);
  }

  Dims broadcastable() {
    Dims shape = naive_.shape.last(pick(0, x_.dim()));
    for (int64_t& size : shape) size = pick(0, 2) == 0 ? 1 : size;
    return shape;
  }

  void combine() {
    const auto other = fresh(broadcastable());
    const int64_t op = pick(0, 2);
    const Tensor& y = other.first;
    become(op == 0   ? y - x_
           : op == 1 ? x_ * y
                     : where(x_ < y, y, x_),
           naive_.shape, [&](const Dims& i) {
             const double a = naive_.at(i);
             const double b = other.second.at(i);
             return op == 0 ? b - a : op == 1 ? a * b : std::max(a, b);
           });
  }

  void reduce(int64_t dim) {
    const int64_t second = pick(0, x_.dim() - 1);
    const Dims dims = second == dim ? Dims{dim} : Dims{dim, second};
    const bool is_sum = pick(0, 1) == 0;
    become(is_sum ? x_.sum(dims, true).to(dtype_) : x_.amin(dims, true),
           with(with(naive_.shape, dim, 1), second, 1), [&](const Dims& i) {
             double result = is_sum ? 0 : kInf;
             for (int64_t a = 0; a < naive_.shape[dim]; ++a) {
               for (int64_t b = 0; b < (second == dim ? 1 : naive_.shape[second]); ++b) {
                 const double value = naive_.at(with(with(i, second, b), dim, a));
                 result = is_sum ? result + value : std::min(result, value);
               }
             }
             return result;
           });
  }

  void cumsum(int64_t dim) {
    become(x_.cumsum(dim).to(dtype_), naive_.shape, [&](const Dims& i) {
      double sum = 0;
      for (int64_t a = 0; a <= i[dim]; ++a) sum += naive_.at(with(i, dim, a));
      return sum;
    });
  }

  std::vector<int64_t> indices(int64_t dim) {
    std::vector<int64_t> list(pick(1, 5));
    for (int64_t& index : list) index = pick(0, naive_.shape[dim] - 1);
    return list;
  }

  void gather(int64_t dim) {
    const std::vector<int64_t> list = indices(dim);
    become(x_.index_select(dim, from_vector(list)), with(naive_.shape, dim, std::ssize(list)),
           [&](const Dims& i) { return naive_.at(with(i, dim, list[i[dim]])); });
  }

  void scatter(int64_t dim) {
    const std::vector<int64_t> list = indices(dim);
    const auto source = fresh(with(naive_.shape, dim, std::ssize(list)));
    become(x_.index_add(dim, from_vector(list), source.first), naive_.shape, [&](const Dims& i) {
      double sum = naive_.at(i);
      for (int64_t k = 0; k < std::ssize(list); ++k)
        sum += list[k] == i[dim] ? source.second.at(with(i, dim, k)) : 0;
      return sum;
    });
  }

  void multiply() {
    if (x_.dim() < 2) return;
    const int64_t last = x_.dim() - 1;
    const int64_t depth = naive_.shape[last];
    const int64_t columns = x_.numel() / depth < 80 ? pick(1, 70) : pick(1, 5);
    Dims shape = broadcastable();
    shape = shape.first(std::max<int64_t>(shape.size() - 2, 0));
    shape.push_back(depth);
    shape.push_back(columns);
    const auto other = fresh(shape);
    become(matmul(x_, other.first), with(naive_.shape, last, columns), [&](const Dims& i) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k)
        sum += naive_.at(with(i, last, k)) * other.second.at(with(i, last - 1, k));
      return sum;
    });
  }

  // Adds a view of a tensor to another view of it that overlaps.
  void write(int64_t dim) {
    const int64_t n = naive_.shape[dim];
    const int64_t length = pick(1, n);
    const Tensor y = x_.transpose().clone().transpose();
    y.narrow(dim, 0, length) += y.flip(dim).narrow(dim, 0, length);
    become(y, naive_.shape, [&](const Dims& i) {
      return naive_.at(i) + (i[dim] < length ? naive_.at(with(i, dim, n - 1 - i[dim])) : 0);
    });
  }

  std::mt19937_64 random_;
  DType dtype_;
  Tensor x_;
  Naive naive_;
};

}  // namespace

TEST_CASE("random chains of views and ops match the naive reference") {
  const std::vector<DType> dtypes = {DType::float32, DType::float64, DType::int32, DType::float32,
                                     DType::int64};
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Chain chain(seed, dtypes[seed % dtypes.size()]);
    for (int step = 0; step < 10; ++step) {
      CAPTURE(seed, step);
      chain.step();
      chain.check();
    }
  }
}

TEST_CASE("matmuls of any size, layout and thread count match the integer matmul") {
  std::mt19937_64 random(0);
  const int threads = get_num_threads();
  manual_seed(0);
  for (int trial = 0; trial < 60; ++trial) {
    const auto size = [&] {
      return 1 + static_cast<int64_t>(random() % (random() % 3 == 0 ? 700 : 70));
    };
    const auto matrix = [&](int64_t rows, int64_t columns) {
      return random() % 2 == 0 ? randint(-4, 5, {rows, columns})
                               : randint(-4, 5, {columns, rows}).transpose();
    };
    const int64_t k = size();
    const Tensor a = matrix(size(), k);
    const Tensor b = matrix(k, size());
    const Tensor bias = randint(-4, 5, {b.size(1)});
    const DType dtype = trial % 3 == 0 ? DType::float64 : DType::float32;
    const auto converted = [&](const Tensor& x) {
      return x.is_contiguous() ? x.to(dtype) : x.transpose().to(dtype).transpose();
    };
    CAPTURE(a.shape(), a.strides(), b.shape(), b.strides(), dtype);
    set_num_threads(1 + trial % 6);
    const Tensor y = addmm(converted(bias), converted(a), converted(b));
    const Tensor sums = y.to(DType::float64).sum(trial % 2);
    set_num_threads(threads);
    const Tensor expected = matmul(a, b) + bias;
    REQUIRE(equal(y, expected));
    REQUIRE(equal(sums, expected.sum(trial % 2)));
  }
}
