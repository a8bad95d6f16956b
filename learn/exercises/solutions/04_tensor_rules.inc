// a[i] went into all of row i, times b[j]. So da[i] is the sum over j of dy[i][j] * b[j].
Tensor rule_for_a(const Tensor& dy, const Tensor& b) { return (dy * b).sum(1); }

// b[j] went into all of column j, times a[i].
Tensor rule_for_b(const Tensor& dy, const Tensor& a) { return (dy * a.unsqueeze(1)).sum(0); }

// c[j] went into all of column j unchanged: the rule of a broadcast is a sum.
Tensor rule_for_c(const Tensor& dy) { return dy.sum(0); }
