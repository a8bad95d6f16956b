// The table of opcodes: all the work that Wick can ask of a device. A row is
//
//   WICK_OPCODE(name, operands, check, traits)
//
// The operands read  outputs <- inputs.  `x:float[*n]` is a view and `seed:int` a scalar.
//
//   type    any; real (not complex); float (any floating dtype); wide (float32 or float64); int64.
//           All operands whose type starts with a capital letter have the same dtype.
//   shape   A letter for each size, or 1. A letter means one size throughout its row, and only k
//           may be 0. A star is any number of leading dimensions, the same for each operand.
//   suffix  `!` means contiguous; other views may have any strides. `?` means optional.
//
// That text is the opcode's *signature*, and the check `operands` validates an instruction against
// it. Where the requirements are more than a signature can express, the row names another check in
// validate.cpp. Unless that check also uses the signature, the text is then only for the reader.
// opcodes.hpp explains the traits.
//
// No output is empty. An output never overlaps itself, another output or an input, except that the
// outputs of `elementwise` and `foreach` may be exactly an input.
//
// A row's position is its number in the remote protocol. Adding a fused opcode at the end leaves
// the protocol compatible. Any other change needs a new protocol version.

// ys = program(xs), in the compute type. The ys have one shape; each x is a scalar, or a view that
// broadcasts to that shape. Operands may have any dtypes.
WICK_OPCODE(elementwise, "ys <- xs", elementwise, kByRows)

// Runs one program on several groups of operands, as an optimizer's update does. The outputs are
// those of group 0, then of group 1, and so on. The inputs are ordered likewise, and shared scalars
// come last. A group's views are contiguous, of one shape and of the compute type. An input may
// instead be 0-dim, provided that it is 0-dim in every group.
WICK_OPCODE(foreach, "ys <- xs, scalars", foreach, kNone)

// y has x's rank, and a size of 1 along each reduced dimension. Sums accumulate in a wider type or
// in blocks. NaN propagates. x may be empty, except for max and min.
WICK_OPCODE(sum,  "y <- x", reduction, kNone)
WICK_OPCODE(mean, "y <- x", reduction, kNone)
WICK_OPCODE(prod, "y <- x", reduction, kNone)
WICK_OPCODE(max,  "y <- x", reduction, kNone)
WICK_OPCODE(min,  "y <- x", reduction, kNone)

// These work along the last dimension. The op moves the wanted dimension there with a view, which
// copies nothing. Sorts are stable.
WICK_OPCODE(argmax,          "index:int64[*1] <- x:real[*n]",             operands, kByRows)
WICK_OPCODE(argmin,          "index:int64[*1] <- x:real[*n]",             operands, kByRows)
WICK_OPCODE(sort_ascending,  "y:Real[*n], order:int64[*n] <- x:Real[*n]", operands, kByRows)
WICK_OPCODE(sort_descending, "y:Real[*n], order:int64[*n] <- x:Real[*n]", operands, kByRows)
WICK_OPCODE(cumsum,          "y:any[*n] <- x:any[*n]",                    operands, kByRows)

// y[..., i] = x[..., index[..., i]], or 0 for an index that is out of range.
WICK_OPCODE(gather, "y:Any[*m] <- x:Any[*k], index:int64[*m]", operands, kByRows)

// y[..., index[..., i]] = or += source[..., order[..., i]], where `index` and `order` come from
// sorting the user's index. Equal indices are then adjacent, so one thread can handle them all, in
// a fixed order and without atomics. It keeps the last value, or with `adds`, sums the values in a
// wider type. An index that is out of range is skipped.
WICK_OPCODE(scatter, "y:Any[*n] <- source:Any[*m], index:int64[*m], order:int64[*m], adds:int",
            operands, kByRows | kReadsOutputs)

// Matrix multiplication. The batch sizes of a and b broadcast. With a program, the "epilogue", it
// is  ys = program(a b, more inputs...)  as in `elementwise`.
//
// If a is bfloat16 and the backend `multiplies_mixed_dtypes`, then b and y may each be float32. The
// kernel rounds b to bfloat16 as it reads it. Autocast then needs no converted copy of a weight, or
// of the weight's gradient.
WICK_OPCODE(matmul, "y:Any[*mn]! <- a:Any[*mk], b:Any[*kn]", matmul, kPacksInputs)

// 0, 1, 2, ..., and the random numbers of philox.hpp.
WICK_OPCODE(iota,     "y:int64[*]! <- ",                                operands, kNone)
WICK_OPCODE(uniform,  "y:wide[*]! <- seed:int, offset:int",             operands, kNone)
WICK_OPCODE(normal,   "y:wide[*]! <- seed:int, offset:int",             operands, kNone)
WICK_OPCODE(integers, "y:int64[*]! <- seed:int, offset:int, range:int", operands, kNone)

// Range checks: an element of x outside [low, high] is a Fault. These write nothing. The failure is
// recorded on y, which may be x, so that everything computed from y fails too (failure.hpp).
WICK_OPCODE(check_index,   "y <- x, low, high", range, kMayFault | kReadsOutputs)
WICK_OPCODE(check_label,   "y <- x, low, high", range, kMayFault | kReadsOutputs)
WICK_OPCODE(check_value,   "y <- x, low, high", range, kMayFault | kReadsOutputs)
WICK_OPCODE(check_divisor, "y <- x, low, high", range, kMayFault | kReadsOutputs)

// This writes nothing either, and has no kernel. If any operand has failed, all later updates of
// the ys are skipped. That makes an optimizer's step all or nothing (all_or_nothing.hpp).
WICK_OPCODE(depend, "ys <- xs", depend, kReadsOutputs)

// ---- Fused opcodes. Each has a plain definition in ordinary ops, so a backend may omit it. ----

WICK_OPCODE(softmax,     "y:float[*n] <- x:float[*n]", operands, kFused | kByRows)
WICK_OPCODE(log_softmax, "y:float[*n] <- x:float[*n]", operands, kFused | kByRows)

// The sum or the mean of the rows' cross-entropy, and its gradient with respect to the scores. The
// scores are logits if `are_logits`, and otherwise log-probabilities. A bad label is a Fault, and
// its row adds nothing to the loss.
WICK_OPCODE(cross_entropy,
            "loss:float[]!, gradient:float[nc]!? <- scores:float[nc], labels:int64[n], "
            "ignore_index:int, is_mean:int, smoothing:number, are_logits:int",
            operands, kFused | kMayFault | kPacksInputs)

// The first m indices that sort_descending would give, or sort_ascending unless `largest`. If m is
// more than n, the extra entries are -1.
WICK_OPCODE(topk, "order:int64[*m] <- x:real[*n], largest:int", operands, kFused | kByRows)

// `scatter` for an index that has not been sorted, with the same results.
WICK_OPCODE(scatter_unsorted, "y:Any[*n] <- source:Any[*m], index:int64[*m], adds:int", operands,
            kFused | kByRows | kReadsOutputs)

// The coordinates of the first m true elements of a bool mask, each as its last r indices. If the
// mask has fewer true elements, the remaining entries are -1.
WICK_OPCODE(nonzero, "places:int64[mr]! <- mask:real[*n]", operands, kFused)

// Convolution, and its gradients with respect to x and to w. There are c / i groups. The scalars
// are the stride, the padding and the dilation, each for height and then width. These opcodes and
// the pooling opcodes are checked against their signature, and then the arithmetic of window.hpp.
//
// If `compute` is bfloat16, each float32 of the first two inputs holds a pair of bfloat16s, and
// each multiplication becomes the dot product of two pairs. Only a backend that `convolves_pairs`
// receives that variant.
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
// `winner` is the argmax: the position of the maximum in its window, in row-major order. If that
// position is outside the image, the window's gradient is dropped.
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

// y = softmax(scale q k' + mask) v, where k' is k transposed. A bool mask is true where a query may
// attend to a key. `row_max` is each row's largest score. `sum_exp` is the row's sum of
// e^(score - row_max), or 0 if all its keys are masked. With `confines_nan`, a NaN or an infinity
// counts as 0, and only the queries that attend to it give NaN. The check tests the signature, and
// that f and g are at most kMaxHeadFeatures.
WICK_OPCODE(attention,
            "y:Wide[*mg], row_max:Wide[*m1], sum_exp:Wide[*m1] <- "
            "q:Wide[*mf], k:Wide[*nf], v:Wide[*ng], "
            "scale:number, is_causal:int, confines_nan:int, mask:real[*mn]?",
            attention, kFused)
WICK_OPCODE(attention_backward,
            "dq:Wide[*mf], dk:Wide[*nf], dv:Wide[*ng] <- "
            "q:Wide[*mf], k:Wide[*nf], v:Wide[*ng], "
            "y:Wide[*mg], row_max:Wide[*m1], sum_exp:Wide[*m1], dy:Wide[*mg], "
            "scale:number, is_causal:int, confines_nan:int, mask:real[*mn]?",
            attention, kFused)

// Layer norm along each row if `centers`, and otherwise RMS norm. The check tests the signature,
// and that c is at most kMaxNormFeatures.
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

// `elementwise` for a program with reductions (program.hpp). The instruction's shape is that of all
// its views, broadcast together. An output has either that shape, or a size of 1 in each reduced
// dimension, in which case it gets the result at index 0 of those dimensions. The norms emit this
// opcode, and so does `compile` when it fuses a sum with the elementwise work before and after it.
WICK_OPCODE(map_reduce, "ys <- xs", map_reduce, kFused)

// A first-order linear recurrence: y[i] = a[i] (y[i - 1] + b[i]), where y[-1] is `start`.
WICK_OPCODE(recurrence, "y:Real[*n] <- a:Real[*n], b:Real[*n], start:number", operands,
            kFused | kByRows)

// Bilinear resizing of each plane, and its gradient. `Stretch` in window.hpp gives the position of
// each output pixel in the input.
WICK_OPCODE(bilinear, "y:Wide[*pq]! <- x:Wide[*hw]!, align_corners:int, factor:number", operands,
            kFused)
WICK_OPCODE(bilinear_input, "dx:Wide[*hw]! <- dy:Wide[*pq]!, align_corners:int, factor:number",
            operands, kFused)
