// Declares the members of a Backend. Each device includes this inside its own namespace.
int run_length(DType);
void power_map(const Context&, const PowerMap&);
void power_map_grad(const Context&, const PowerMapGrad&);
void polynomial(const Context&, const Polynomial&);
void polynomial_grad(const Context&, const PolynomialGrad&);
Tensor log_gradient(const Context&, const LogGradient&);
void log_gradient_grad(const Context&, const LogGradientGrad&);
Tensor ssim(const Context&, const Ssim&);
void ssim_grad(const Context&, const SsimGrad&);
void tone_grid(const Context&, const ToneGrid&);
void tone_grid_grad(const Context&, const ToneGridGrad&);
void sum(const Context&, const Sum&);

inline constexpr Backend kBackend = {run_length,      power_map,    power_map_grad,    polynomial,
                                     polynomial_grad, log_gradient, log_gradient_grad, ssim,
                                     ssim_grad,       tone_grid,    tone_grid_grad,    sum};
