  // Each line is the derivative of a step's result, times that step's own derivative.
  const double de = 2 * e;
  const double dy = de;
  const double dv = dy * h;
  const double dh = dy * v;
  const double dp = dh * (1 - h * h);
  const double dw = dp * x;
