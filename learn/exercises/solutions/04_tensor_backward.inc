// a[i] went into all of row i, times b[j]. So da[i] is the sum over j of dy[i][j] * b[j].
Tensor gradient_of_a(const Tensor& dy, const Tensor& b) { return (dy * b).sum(1); }

// b[j] went into all of column j, times a[i].
Tensor gradient_of_b(const Tensor& dy, const Tensor& a) { return (dy * a.unsqueeze(1)).sum(0); }

// c[j] went into all of column j unchanged: the backward function of a broadcast is a sum.
Tensor gradient_of_c(const Tensor& dy) { return dy.sum(0); }
