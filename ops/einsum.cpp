// einsum: any sum of products, computed with views and matmuls.
//
// Each dimension has a letter, and the letters that the result lacks are summed over. Operands are
// contracted two at a time, and each letter of a pair is of one of four kinds. For "bij,bjk->bik":
//
//   b   in both operands, and needed later       the batch
//   j   in both operands, and not needed later   the inner dimension
//   i   only in the left operand                 the rows
//   k   only in the right operand                the columns
//
// Merge the letters of each kind into one dimension, and the contraction is a batched matmul.
#include <algorithm>
#include <map>

#include "matmul.hpp"
#include "reduce.hpp"

namespace wick {

namespace {

// A letter for each dimension. The dimensions that "..." covers are named by digits, with '0' for
// the last, so that they align from the right, as in broadcasting.
using Letters = std::string;

bool has(const Letters& letters, char letter) { return letters.find(letter) != Letters::npos; }

template <class Predicate>
Letters letters_if(Letters letters, Predicate is_wanted) {
  std::erase_if(letters, std::not_fn(is_wanted));
  return letters;
}

Letters digits(int64_t count) { return Letters("76543210").substr(kMaxRank - count); }

// Checks the subscripts of one operand, or of the result. Returns them with "..." shortened to ".".
std::string subscripts(const std::string& text) {
  std::string compact = text;
  if (const size_t dots = text.find("..."); dots != std::string::npos) compact.erase(dots, 2);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto others = std::ranges::count_if(compact, std::not_fn(is_letter));
  if (others != (compact == text ? 0 : 1)) {
    fail<ValueError>("'{}' may hold only letters, and one '...'.", text);
  }
  return compact;
}

Letters with_ellipsis(std::string compact, int64_t count) {
  if (has(compact, '.')) compact.replace(compact.find('.'), 1, digits(count));
  return compact;
}

// A tensor with a letter for each dimension.
struct Term {
  int64_t dim_of(char letter) const { return static_cast<int64_t>(letters.find(letter)); }

  // The tensor with one dimension for each group of letters.
  Tensor grouped(std::initializer_list<Letters> groups) const {
    Dims order;
    Dims shape;
    for (const Letters& group : groups) {
      shape.push_back(1);
      for (const char letter : group) {
        order.push_back(dim_of(letter));
        shape[shape.size() - 1] *= x.size(order.back());
      }
    }
    return x.permute(order).reshape(shape);
  }

  void sum_all_but(const Letters& needed) {
    Dims summed;
    for (const char letter : letters) {
      if (!has(needed, letter)) summed.push_back(dim_of(letter));
    }
    if (!summed.empty()) x = x.sum(summed);
    letters = letters_if(letters, [&](char letter) { return has(needed, letter); });
  }

  Tensor x;
  Letters letters;
};

class Einsum {
 public:
  Einsum(std::string equation, const std::vector<Tensor>& operands) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string inputs = equation.substr(0, arrow) + ',';
    if (std::ranges::count(inputs, ',') != std::ssize(operands)) {
      fail<ValueError>("'{}' does not have a part for each of {} operands.", equation,
                       operands.size());
    }
    size_t start = 0;
    for (const Tensor& x : operands) {
      const size_t comma = inputs.find(',', start);
      add_operand(inputs.substr(start, comma - start), x);
      start = comma + 1;
    }
    result_ = arrow == std::string::npos
                  ? implied_result(inputs)
                  : with_ellipsis(subscripts(equation.substr(arrow + 2)), ellipsis_rank_);
    for (const char letter : result_) {
      if (!sizes_.contains(letter) || std::ranges::count(result_, letter) > 1) {
        fail<ValueError>("the result's '{}' must be there once, and in an operand too.", letter);
      }
    }
  }

  Tensor evaluate() const {
    Term merged = terms_[0];
    for (size_t i = 1; i < terms_.size(); ++i) {
      Letters needed = result_;
      for (size_t later = i + 1; later < terms_.size(); ++later) needed += terms_[later].letters;
      merged = contract(merged, terms_[i], needed);
    }
    // As with `sum`, summing a single operand gives int64 for integers, even over a size of 1.
    if (terms_.size() == 1 && sizes_.size() > result_.size())
      merged.x = merged.x.to(reduction_type(merged.x));
    merged.sum_all_but(result_);
    Dims order;
    for (const char letter : result_) {
      if (has(merged.letters, letter)) order.push_back(merged.dim_of(letter));
    }
    return merged.x.permute(order).reshape(shape_of(result_));
  }

 private:
  void add_operand(const std::string& text, const Tensor& x) {
    const std::string compact = subscripts(text);
    const int64_t unnamed = x.dim() - (std::ssize(compact) - (has(compact, '.') ? 1 : 0));
    if (unnamed < 0 || (unnamed > 0 && !has(compact, '.'))) {
      fail<ShapeError>("'{}' does not have a letter for each dimension of {}.", text, x.shape());
    }
    ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
    Term term{x, with_ellipsis(compact, unnamed)};

    // A letter that comes twice, as in "ii", picks a diagonal.
    for (const char letter : Letters(term.letters)) {
      const int64_t first = term.dim_of(letter);
      const auto last = static_cast<int64_t>(term.letters.rfind(letter));
      if (first == last) continue;
      if (term.x.size(first) != term.x.size(last)) {
        fail<ShapeError>("'{}' repeats '{}', but its sizes in {} differ.", text, letter, x.shape());
      }
      term.x = term.x.diagonal(0, first, last);
      term.letters.erase(last, 1).erase(first, 1).push_back(letter);
    }

    // A size of 1 broadcasts, which is the same as not having that letter at all.
    Letters kept;
    for (const char letter : term.letters) {
      const int64_t size = term.x.size(term.dim_of(letter));
      int64_t& known = sizes_.try_emplace(letter, 1).first->second;
      if (size == 1) continue;
      if (known != 1 && known != size) {
        fail<ShapeError>("'{}' of {} has a size of {} where an earlier operand has {}.", text,
                         x.shape(), size, known);
      }
      known = size;
      kept += letter;
    }
    terms_.push_back({term.x.squeeze(), kept});
  }

  // Without "->": the ellipsis, then the letters that come once, in order of the alphabet.
  Letters implied_result(const std::string& inputs) const {
    Letters result = digits(ellipsis_rank_);
    for (const auto& [letter, size] : sizes_) {
      if (std::ranges::count(inputs, letter) == 1) result += letter;
    }
    return result;
  }

  Dims shape_of(const Letters& letters) const {
    Dims shape;
    for (const char letter : letters) shape.push_back(sizes_.at(letter));
    return shape;
  }

  Term contract(Term a, Term b, const Letters& needed) const {
    a.sum_all_but(needed + b.letters);
    b.sum_all_but(needed + a.letters);
    const Letters shared = letters_if(a.letters, [&](char c) { return has(b.letters, c); });
    const Letters batch = letters_if(shared, [&](char c) { return has(needed, c); });
    const Letters inner = letters_if(shared, [&](char c) { return !has(needed, c); });
    const Letters rows = letters_if(a.letters, [&](char c) { return !has(shared, c); });
    const Letters columns = letters_if(b.letters, [&](char c) { return !has(shared, c); });

    // A sum may have turned one operand's integers into int64, so the dtypes may differ by now.
    const DType dtype = promote_types(a.x.dtype(), b.x.dtype());
    const Tensor left = autocast(a.grouped({batch, rows, inner}).to(dtype));
    const Tensor right = autocast(b.grouped({batch, inner, columns}).to(dtype));
    const bool are_dots = rows.empty() && columns.empty() && size_of(left.dtype()) >= 4;
    const Tensor y = inner.empty() ? left * right
                     : are_dots    ? (left.squeeze(1) * right.squeeze(2)).sum(1).to(left.dtype())
                                   : general_matmul(left, right, {});
    const Letters letters = batch + rows + columns;
    return {y.view(shape_of(letters)), letters};
  }

  std::vector<Term> terms_;
  std::map<char, int64_t> sizes_;
  int64_t ellipsis_rank_ = 0;
  Letters result_;
};

}  // namespace

Tensor einsum(const std::string& equation, const std::vector<Tensor>& operands) {
  const Op op("einsum", operands);
  // 16-bit floats are widened, so that only the result is rounded. Under autocast, `contract` picks
  // the dtype instead.
  const bool widens = !detail::modes.autocast;
  std::vector<Tensor> inputs = operands;
  for (Tensor& x : inputs) {
    if (widens && x.dtype() != operands[0].dtype()) {
      fail<DTypeError>("cannot multiply {} by {}. Convert them with to(DType::{}).",
                       operands[0].dtype(), x.dtype(),
                       promote_types(operands[0].dtype(), x.dtype()));
    }
    if (widens && is_floating(x.dtype())) x = widened(x);
  }
  const Tensor y = Einsum(equation, inputs).evaluate();
  return op.result(widens && is_floating(y.dtype()) ? y.to(operands[0].dtype()) : y);
}

}  // namespace wick
