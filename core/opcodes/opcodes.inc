// The table of opcodes: all the work that Wick can ask of a device. A row is
//
//   WICK_OPCODE(name, operands, check, traits)
//
// The operands read  outputs <- inputs.  `x:float[*n]` is a view and `seed:int` a scalar.
//
//   type    any; real (not complex); float (any floating dtype); wide (float32 or float64); int64.
//           The operands whose type has a capital letter all have the same dtype.
//   shape   A letter for each size, or 1. A letter means one size throughout its row, and only k
//           may be 0. A star is any number of leading dimensions, the same for each operand.
//   after   `!` means contiguous, and other views may have any strides. `?` may be left out.
//
// The check `operands` holds an instruction to just that text. Where the rule is more than such a
// text can say, the row names another check in validate.cpp, and its text is only for the reader.
// opcodes.hpp explains the traits.
//
// No output is empty. An output never overlaps itself, another output or an input, except that the
// outputs of `elementwise` and `foreach` may be exactly an input.
//
// A row's position is its number on the wire. Add a fused opcode at the end, and the protocol stays
// as it is. Any other change needs a new version.

// ys = program(xs), in the compute type. The ys have one shape; each x is a scalar, or a view that
// broadcasts to that shape. Operands may have any dtypes.
WICK_OPCODE(elementwise, "ys <- xs", elementwise, kByRows)

// The same program on several groups of operands at once: an optimizer's update. The outputs are
// those of group 0, then of group 1, and so on. So are the inputs, and shared scalars come last.
// A group's views are contiguous, of one shape and of the compute type. An input may instead be
// 0-dim, if it is in every group.
WICK_OPCODE(foreach, "ys <- xs, scalars", foreach, kNone)

// y has x's rank, and a size of 1 along each reduced dimension. Sums accumulate in a wider type or
// in blocks. NaN propagates. x may be empty, except for max and min.
WICK_OPCODE(sum,  "y <- x", reduction, kNone)
WICK_OPCODE(mean, "y <- x", reduction, kNone)
WICK_OPCODE(prod, "y <- x", reduction, kNone)
WICK_OPCODE(max,  "y <- x", reduction, kNone)
WICK_OPCODE(min,  "y <- x", reduction, kNone)

// These work along the last dimension; the op moves the one it wants there, for free. Sorts are
// stable.
WICK_OPCODE(argmax,          "index:int64[*1] <- x:real[*n]",             operands, kByRows)
WICK_OPCODE(argmin,          "index:int64[*1] <- x:real[*n]",             operands, kByRows)
WICK_OPCODE(sort_ascending,  "y:Real[*n], order:int64[*n] <- x:Real[*n]", operands, kByRows)
WICK_OPCODE(sort_descending, "y:Real[*n], order:int64[*n] <- x:Real[*n]", operands, kByRows)
WICK_OPCODE(cumsum,          "y:any[*n] <- x:any[*n]",                    operands, kByRows)

// y[..., i] = x[..., index[..., i]], or 0 for an index that is out of range.
WICK_OPCODE(gather, "y:Any[*m] <- x:Any[*k], index:int64[*m]", operands, kByRows)

// y[..., index[..., i]] = or += source[..., order[..., i]], where `index` and `order` come from
// sorting the user's index. Equal indices are then neighbours, so one thread can settle them all,
// in a fixed order and without atomics: it keeps the last, or if it `adds`, sums them in a wider
// type. An index that is out of range is skipped.
WICK_OPCODE(scatter, "y:Any[*n] <- source:Any[*m], index:int64[*m], order:int64[*m], adds:int",
            operands, kByRows | kReadsOutputs)

// Matrix multiplication. The batch sizes of a and b broadcast. With a program, the "epilogue", it
// is  ys = program(a b, more inputs...)  as in `elementwise`.
//
// If a is bfloat16 and the backend `multiplies_mixed_dtypes`, then b and y may each be float32. b is
// rounded to bfloat16 as it is read. Autocast then needs no copy of a weight, or of its gradient.
WICK_OPCODE(matmul, "y:Any[*mn]! <- a:Any[*mk], b:Any[*kn]", matmul, kPacksInputs)

// 0, 1, 2, ..., and the random numbers of philox.hpp.
WICK_OPCODE(iota,     "y:int64[*]! <- ",                                operands, kNone)
WICK_OPCODE(uniform,  "y:wide[*]! <- seed:int, offset:int",             operands, kNone)
WICK_OPCODE(normal,   "y:wide[*]! <- seed:int, offset:int",             operands, kNone)
WICK_OPCODE(integers, "y:int64[*]! <- seed:int, offset:int, range:int", operands, kNone)

// It is a Fault if an element of x is not within [low, high]. These write nothing. y, which may be
// x, is where the failure is noted, so that whatever is computed from y fails too (failure.hpp).
WICK_OPCODE(check_index,   "y <- x, low, high", range, kMayFault | kReadsOutputs)
WICK_OPCODE(check_label,   "y <- x, low, high", range, kMayFault | kReadsOutputs)
WICK_OPCODE(check_value,   "y <- x, low, high", range, kMayFault | kReadsOutputs)
WICK_OPCODE(check_divisor, "y <- x, low, high", range, kMayFault | kReadsOutputs)

// This writes nothing either, and reaches no kernel. If any operand has failed, all the updates of
// the ys that follow are skipped. It is what makes an optimizer's step all or nothing.
WICK_OPCODE(depend, "ys <- xs", depend, kReadsOutputs)

// ---- Fused opcodes. Each has a plain definition in ordinary ops, and a backend may decline it. ----

WICK_OPCODE(softmax,     "y:float[*n] <- x:float[*n]", operands, kFused | kByRows)
WICK_OPCODE(log_softmax, "y:float[*n] <- x:float[*n]", operands, kFused | kByRows)

// The sum or the mean of the rows' cross-entropy, and its gradient with respect to the scores.
// Those are logits, or else log-probabilities already. A bad label is a Fault, and its row adds
// nothing.
WICK_OPCODE(cross_entropy,
            "loss:float[]!, gradient:float[nc]!? <- scores:float[nc], labels:int64[n], "
            "ignore_index:int, is_mean:int, smoothing:number, are_logits:int",
            operands, kFused | kMayFault | kPacksInputs)

// The first m of the indices that sort_descending would give, or sort_ascending. Past n, -1.
WICK_OPCODE(topk, "order:int64[*m] <- x:real[*n], largest:int", operands, kFused | kByRows)

// `scatter` for an index that has not been sorted, with the same results.
WICK_OPCODE(scatter_unsorted, "y:Any[*n] <- source:Any[*m], index:int64[*m], adds:int", operands,
            kFused | kByRows | kReadsOutputs)

// The first m places at which a mask of bools is true, each as its last r indices. If there are
// fewer, the rest are -1.
WICK_OPCODE(nonzero, "places:int64[mr]! <- mask:real[*n]", operands, kFused)

// Convolution, and its gradients with respect to x and to w. There are c / i groups. The scalars
// are the stride, the padding and the dilation, each down and then across. These rows and those of
// pooling are held to their text, and then to the arithmetic of window.hpp.
//
// If `compute` is bfloat16, each float32 of the first two inputs holds a pair of bfloat16s, and each
// product is the dot product of two pairs. Only a backend that `convolves_pairs` is given those.
WICK_OPCODE(conv2d,
            "y:Wide[nopq]! <- x:Wide[nchw]!, w:Wide[oirs]!, "
            "sh:int, sw:int, ph:int, pw:int, dh:int, dw:int, bias:Wide[o]!?", convolution, kFused)
WICK_OPCODE(conv2d_input,
            "dx:Wide[nchw]! <- dy:Wide[nopq]!, w:Wide[oirs]!, "
            "sh:int, sw:int, ph:int, pw:int, dh:int, dw:int", convolution, kFused)
WICK_OPCODE(conv2d_weight,
            "dweight:Wide[oirs]! <- dy:Wide[nopq]!, x:Wide[nchw]!, "
            "sh:int, sw:int, ph:int, pw:int, dh:int, dw:int", convolution, kFused)

// Pooling, and its gradient. The scalars are the kernel's size, the stride and the padding.
// `winner` is the position of the maximum in its window, counted row by row. Where it names no
// pixel, the gradient goes nowhere.
WICK_OPCODE(max_pool2d,
            "y:Wide[*pq]!, winner:Wide[*pq]!? <- x:Wide[*hw]!, "
            "kh:int, kw:int, sh:int, sw:int, ph:int, pw:int", pooling, kFused)
WICK_OPCODE(max_pool2d_input,
            "dx:Wide[*hw]! <- dy:Wide[*pq]!, "
            "kh:int, kw:int, sh:int, sw:int, ph:int, pw:int, winner:Wide[*pq]!", pooling, kFused)
WICK_OPCODE(avg_pool2d,
            "y:Wide[*pq]! <- x:Wide[*hw]!, "
            "kh:int, kw:int, sh:int, sw:int, ph:int, pw:int", pooling, kFused)
WICK_OPCODE(avg_pool2d_input,
            "dx:Wide[*hw]! <- dy:Wide[*pq]!, "
            "kh:int, kw:int, sh:int, sw:int, ph:int, pw:int", pooling, kFused)

// y = softmax(scale q k' + mask) v. A bool mask is true where a query may see a key. `top` is each
// row's largest score, and `total` its sum of e^(score - top), or 0 if it may see nothing. With
// `confines_nan`, a NaN or an infinity counts as 0, and the queries that see it give NaN. The check
// is that of `operands`, and that f and g are at most kMostHeadFeatures.
WICK_OPCODE(attention,
            "y:Wide[*mg], top:Wide[*m1], total:Wide[*m1] <- "
            "q:Wide[*mf], k:Wide[*nf], v:Wide[*ng], "
            "scale:number, is_causal:int, confines_nan:int, mask:real[*mn]?",
            attention, kFused)
WICK_OPCODE(attention_backward,
            "dq:Wide[*mf], dk:Wide[*nf], dv:Wide[*ng] <- "
            "q:Wide[*mf], k:Wide[*nf], v:Wide[*ng], "
            "y:Wide[*mg], top:Wide[*m1], total:Wide[*m1], dy:Wide[*mg], "
            "scale:number, is_causal:int, confines_nan:int, mask:real[*mn]?",
            attention, kFused)

// Layer norm along each row, or RMS norm unless it `centers`. The check of these rows is that of
// `operands`, and that c is at most kMostNormFeatures.
WICK_OPCODE(layer_norm,
            "y:float[*c]! <- "
            "x:float[*c], weight:float[c], eps:number, centers:int, bias:float[c]?",
            norm, kFused)
WICK_OPCODE(layer_norm_backward,
            "dx:float[*c]!, dweight:wide[c]!, dbias:wide[c]! <- "
            "x:float[*c], weight:float[c], eps:number, centers:int, dy:float[*c]",
            norm, kFused)

// The sum of the squares of all the elements of all the xs, which are contiguous and all float32 or
// all float64. y is 0-dim and float64.
WICK_OPCODE(sum_of_squares, "y <- xs", sum_of_squares, kFused)

// `elementwise` for a program with reductions (program.hpp). Its shape is that of all the views,
// broadcast together. An output has that shape, or a size of 1 in each reduced dimension, and then
// gets the first of the results along those. The norms emit it, and `compile` makes it of a sum and
// the elementwise work before and after that.
WICK_OPCODE(map_reduce, "ys <- xs", map_reduce, kFused)

// A first-order linear recurrence: y[i] = a[i] (y[i - 1] + b[i]), where y[-1] is `start`.
WICK_OPCODE(recurrence, "y:Real[*n] <- a:Real[*n], b:Real[*n], start:number", operands,
            kFused | kByRows)

// Bilinear resizing of each plane, and its gradient. core/opcodes/window.hpp says where an output lies.
WICK_OPCODE(bilinear, "y:Wide[*pq]! <- x:Wide[*hw]!, align_corners:int, factor:number", operands,
            kFused)
WICK_OPCODE(bilinear_input, "dx:Wide[*hw]! <- dy:Wide[*pq]!, align_corners:int, factor:number",
            operands, kFused)
