// How each tensor op's arguments become a call to Wick.
#include "table.hpp"

namespace wick::conformance {

namespace {

TensorOptions dtype_option(const Args& a) { return {.dtype = parse_dtype(a.text("dtype"))}; }

void add_elementwise(Table& table) {
  const std::map<std::string, Tensor (Tensor::*)() const> unary = {
      {"abs", &Tensor::abs},
      {"neg", &Tensor::neg},
      {"exp", &Tensor::exp},
      {"expm1", &Tensor::expm1},
      {"log", &Tensor::log},
      {"log1p", &Tensor::log1p},
      {"sqrt", &Tensor::sqrt},
      {"rsqrt", &Tensor::rsqrt},
      {"reciprocal", &Tensor::reciprocal},
      {"square", &Tensor::square},
      {"sin", &Tensor::sin},
      {"cos", &Tensor::cos},
      {"tan", &Tensor::tan},
      {"asin", &Tensor::asin},
      {"acos", &Tensor::acos},
      {"atan", &Tensor::atan},
      {"sinh", &Tensor::sinh},
      {"cosh", &Tensor::cosh},
      {"log2", &Tensor::log2},
      {"log10", &Tensor::log10},
      {"bitwise_not", &Tensor::bitwise_not},
      {"tanh", &Tensor::tanh},
      {"sigmoid", &Tensor::sigmoid},
      {"erf", &Tensor::erf},
      {"sign", &Tensor::sign},
      {"floor", &Tensor::floor},
      {"ceil", &Tensor::ceil},
      {"round", &Tensor::round},
      {"logical_not", &Tensor::logical_not},
      {"isnan", &Tensor::isnan},
      {"isinf", &Tensor::isinf},
      {"isfinite", &Tensor::isfinite},
      {"conj", &Tensor::conj},
      {"real", &Tensor::real},
      {"imag", &Tensor::imag}};
  for (const auto& [name, op] : unary) {
    table[name] = [op = op](Args& a) { return (a["input"].*op)(); };
  }

  const std::map<std::string, Tensor (*)(const Operand&, const Operand&)> binary = {
      {"add", add},
      {"sub", sub},
      {"mul", mul},
      {"div", div},
      {"floor_divide", floor_divide},
      {"remainder", remainder},
      {"eq", eq},
      {"ne", ne},
      {"lt", lt},
      {"le", le},
      {"gt", gt},
      {"ge", ge},
      {"atan2", atan2},
      {"bitwise_and", bitwise_and},
      {"bitwise_or", bitwise_or},
      {"bitwise_xor", bitwise_xor},
      {"maximum", maximum},
      {"minimum", minimum}};
  for (const auto& [name, op] : binary) {
    table[name] = [op = op](Args& a) { return op(a.operand("input"), a.operand("other")); };
  }

  table["logical_and"] = [](Args& a) { return logical_and(a["input"], a["other"]); };
  table["logical_or"] = [](Args& a) { return logical_or(a["input"], a["other"]); };
  table["logical_xor"] = [](Args& a) { return logical_xor(a["input"], a["other"]); };
  table["pow"] = [](Args& a) { return pow(a.operand("input"), a.operand("exponent")); };
  table["clamp"] = [](Args& a) {
    return a["input"].clamp(a.optional_scalar("min"), a.optional_scalar("max"));
  };
  table["nan_to_num"] = [](Args& a) {
    return a["input"].nan_to_num(a.number("nan"), a.optional_number("posinf"),
                                 a.optional_number("neginf"));
  };
  table["where"] = [](Args& a) {
    return where(a["condition"], a.operand("input"), a.operand("other"));
  };
  table["masked_fill"] = [](Args& a) {
    return a["input"].masked_fill(a["mask"], a.operand("value"));
  };
  table["to"] = [](Args& a) { return a["input"].to(parse_dtype(a.text("dtype"))); };
}

void add_reductions(Table& table) {
  const std::map<std::string, Tensor (Tensor::*)(const Dims&, bool) const> plain = {
      {"sum", &Tensor::sum},   {"mean", &Tensor::mean},          {"prod", &Tensor::prod},
      {"amax", &Tensor::amax}, {"amin", &Tensor::amin},          {"any", &Tensor::any},
      {"all", &Tensor::all},   {"logsumexp", &Tensor::logsumexp}};
  for (const auto& [name, op] : plain) {
    table[name] = [op = op](Args& a) {
      return (a["input"].*op)(a.dims_of(a["input"]), a.flag("keepdim"));
    };
  }

  const auto arg_extreme = [](Tensor (Tensor::*op)(Dim, bool) const) {
    return [op](Args& a) {
      const Tensor x = a["input"];
      if (a.has("dim")) return (x.*op)(a.integer("dim"), a.flag("keepdim"));
      return (x.flatten().*op)(0, false).view(Dims::filled(a.flag("keepdim") ? x.dim() : 0, 1));
    };
  };
  table["argmax"] = arg_extreme(&Tensor::argmax);
  table["argmin"] = arg_extreme(&Tensor::argmin);
  table["max"] = [](Args& a) { return a["input"].max(a.integer("dim"), a.flag("keepdim")); };
  table["min"] = [](Args& a) { return a["input"].min(a.integer("dim"), a.flag("keepdim")); };
  table["var"] = [](Args& a) {
    return a["input"].var(a.dims_of(a["input"]), {a.integer("correction"), a.flag("keepdim")});
  };
  table["std"] = [](Args& a) {
    return a["input"].std(a.dims_of(a["input"]), {a.integer("correction"), a.flag("keepdim")});
  };
  table["vector_norm"] = [](Args& a) {
    return vector_norm(a["x"], a.scalar("ord").real(), a.dims_of(a["x"]), a.flag("keepdim"));
  };
  table["cumsum"] = [](Args& a) { return a["input"].cumsum(a.integer("dim")); };
  table["cumprod"] = [](Args& a) { return a["input"].cumprod(a.integer("dim")); };
  table["sort"] = [](Args& a) { return a["input"].sort(a.integer("dim"), a.flag("descending")); };
  table["topk"] = [](Args& a) {
    return a["input"].topk(a.integer("k"), a.integer("dim"), a.flag("largest"));
  };
}

void add_shapes(Table& table) {
  table["unsqueeze"] = [](Args& a) { return a["input"].unsqueeze(a.integer("dim")); };
  table["squeeze"] = [](Args& a) { return a["input"].squeeze(a.dims_of(a["input"])); };
  table["reshape"] = [](Args& a) { return a["input"].reshape(a.integers("shape")); };
  table["flatten"] = [](Args& a) {
    return a["input"].flatten(a.integer("start_dim"), a.integer("end_dim"));
  };
  table["permute"] = [](Args& a) { return a["input"].permute(a.integers("dims")); };
  table["flip"] = [](Args& a) { return a["input"].flip(a.integers("dims")); };
  table["transpose"] = [](Args& a) {
    return a["input"].transpose(a.integer("dim0"), a.integer("dim1"));
  };
  table["expand"] = [](Args& a) { return a["input"].expand(a.integers("size")); };
  table["narrow"] = [](Args& a) {
    return a["input"].narrow(a.integer("dim"), a.integer("start"), a.integer("length"));
  };
  table["select"] = [](Args& a) { return a["input"].select(a.integer("dim"), a.integer("index")); };
  table["cat"] = [](Args& a) { return cat(a.tensors("tensors"), a.integer("dim")); };
  table["stack"] = [](Args& a) { return stack(a.tensors("tensors"), a.integer("dim")); };
  table["split"] = [](Args& a) {
    const std::string sizes = "split_size_or_sections";
    return a.is_list(sizes) ? a["tensor"].split_with_sizes(a.integers(sizes), a.integer("dim"))
                            : a["tensor"].split(a.integer(sizes), a.integer("dim"));
  };
  table["chunk"] = [](Args& a) { return a["input"].chunk(a.integer("chunks"), a.integer("dim")); };
  table["repeat"] = [](Args& a) { return a["input"].repeat(a.integers("repeats")); };
  table["repeat_interleave"] = [](Args& a) {
    return a["input"].repeat_interleave(a.integer("repeats"), a.integer("dim"));
  };
  table["unbind"] = [](Args& a) { return a["input"].unbind(a.integer("dim")); };
  table["roll"] = [](Args& a) {
    return a["input"].roll(a.integers("shifts"), a.has("dims") ? a.integers("dims") : Dims());
  };
  table["diag"] = [](Args& a) { return a["input"].diag(a.integer("diagonal")); };
  table["diagonal"] = [](Args& a) {
    return a["input"].diagonal(a.integer("offset"), a.integer("dim1"), a.integer("dim2"));
  };
  table["nonzero"] = [](Args& a) { return a["input"].nonzero(); };
  table["scatter"] = [](Args& a) {
    return a["input"].scatter(a.integer("dim"), a["index"], a["src"]);
  };
  table["tril"] = [](Args& a) { return a["input"].tril(a.integer("diagonal")); };
  table["triu"] = [](Args& a) { return a["input"].triu(a.integer("diagonal")); };
  table["index_select"] = [](Args& a) {
    return a["input"].index_select(a.integer("dim"), a["index"]);
  };
  table["gather"] = [](Args& a) { return a["input"].gather(a.integer("dim"), a["index"]); };
  table["scatter_add"] = [](Args& a) {
    return a["input"].scatter_add(a.integer("dim"), a["index"], a["src"]);
  };
  table["index_add"] = [](Args& a) {
    return a["input"].index_add(a.integer("dim"), a["index"], a["source"]);
  };
  table["index"] = [](Args& a) { return a["input"][a["index"]]; };
  table["clone"] = [](Args& a) { return a["input"].clone(); };
  table["contiguous"] = [](Args& a) { return a["input"].contiguous(); };
}

void add_writes(Table& table) {
  const std::map<std::string, Tensor (Tensor::*)(const Operand&) const> binary = {
      {"copy_", &Tensor::copy_},
      {"add_", &Tensor::add_},
      {"sub_", &Tensor::sub_},
      {"mul_", &Tensor::mul_},
      {"div_", &Tensor::div_}};
  for (const auto& [name, op] : binary) {
    table[name] = [op = op](Args& a) { return (a["input"].*op)(a.operand("other")); };
  }
  table["fill_"] = [](Args& a) { return a["input"].fill_(a.scalar("value")); };
  table["index_put_"] = [](Args& a) {
    return a["input"].index_put_(a["index"], a.operand("values"), a.flag("accumulate"));
  };
}

// PyTorch draws other numbers from a seed, so these can be timed beside it, but not compared.
void add_random(Table& table) {
  table["rand"] = [](Args& a) { return rand(a.integers("size"), dtype_option(a)); };
  table["randn"] = [](Args& a) { return randn(a.integers("size"), dtype_option(a)); };
  table["randint"] = [](Args& a) {
    return randint(a.integer("low"), a.integer("high"), a.integers("size"), dtype_option(a));
  };
  table["randperm"] = [](Args& a) { return randperm(a.integer("n"), dtype_option(a)); };
  table["multinomial"] = [](Args& a) {
    return multinomial(a["input"], a.integer("num_samples"), a.flag("replacement"));
  };
  table["dropout2d"] = [](Args& a) { return nn::dropout2d(a["input"], a.number("p")); };
  table["dropout"] = [](Args& a) { return nn::dropout(a["input"], a.number("p")); };
}

}  // namespace

Table ops_table() {
  Table table;
  add_elementwise(table);
  add_reductions(table);
  add_shapes(table);
  add_writes(table);
  add_random(table);
  table["matmul"] = [](Args& a) { return matmul(a["input"], a["other"]); };
  table["einsum"] = [](Args& a) { return einsum(a.text("equation"), a.tensors("operands")); };
  table["dot"] = [](Args& a) { return dot(a["input"], a["tensor"]); };
  table["outer"] = [](Args& a) { return outer(a["input"], a["vec2"]); };
  table["addmm"] = [](Args& a) {
    return addmm(a["input"], a["mat1"], a["mat2"], {a.scalar("beta"), a.scalar("alpha")});
  };
  table["baddbmm"] = [](Args& a) {
    return baddbmm(a["input"], a["batch1"], a["batch2"], {a.scalar("beta"), a.scalar("alpha")});
  };
  table["full"] = [](Args& a) {
    return full(a.integers("size"), a.scalar("fill_value"), dtype_option(a));
  };
  table["arange"] = [](Args& a) {
    return arange(a.scalar("start"), a.scalar("end"), a.scalar("step"), dtype_option(a));
  };
  table["linspace"] = [](Args& a) {
    return linspace(a.scalar("start").real(), a.scalar("end").real(), a.integer("steps"),
                    dtype_option(a));
  };
  table["eye"] = [](Args& a) { return eye(a.integer("n"), a.integer("m"), dtype_option(a)); };
  return table;
}

}  // namespace wick::conformance
