// Colour at the tuned degree has kernels that hold a whole pixel in registers, and so read
// channels-last tensors 16 bytes at a time as well. The rest goes channel by channel.
#include "cuda/packs.cuh"
#include "math/polynomial.h"

namespace lowlight::cuda {
namespace {

constexpr int kColours = 3, kDegree = math::kTunedDegree;

template <class Op>
bool is_tuned(const Op& op) {
  return op.x.size[kC] == kColours && op.degree == kDegree;
}

template <class T, class Body>
__device__ __forceinline__ void for_each_pack(const Tensor& x, const Tiling& runs, Body body) {
  for_each_item(runs.count(), [&](int64_t index) {
    const Place at = thread_place<T>(runs[index]);
    if (at.x < x.size[kW]) body(at);
  });
}

template <class T>
LOWLIGHT_KERNEL tuned_kernel(const Polynomial op, const Tiling runs) {
  for_each_pack<T>(op.x, runs, [&](Place at) {
    Pack<T> x[kColours], coeffs[kDegree * kColours];
    load_packs<T>(op.x, at, x);
    load_packs<T>(op.coeffs, at, coeffs);
    LOWLIGHT_UNROLL
    for (int c = 0; c < kColours; ++c) {
      x[c] = math::polynomial(x[c], kDegree, [&](int k) { return coeffs[k * kColours + c]; });
    }
    store_packs<T>(op.out, at, x);
  });
}

template <class T>
LOWLIGHT_KERNEL tuned_grad_kernel(const PolynomialGrad op, const Tiling runs) {
  for_each_pack<T>(op.x, runs, [&](Place at) {
    Pack<T> grad[kColours], x[kColours], terms[kDegree * kColours];
    load_packs<T>(op.grad, at, grad);
    load_packs<T>(op.x, at, x);
    if (op.grad_x) {
      Pack<T> grad_x[kColours];
      load_packs<T>(op.coeffs, at, terms);
      LOWLIGHT_UNROLL
      for (int c = 0; c < kColours; ++c) {
        grad_x[c] = math::polynomial_grad_x<Wide<T>>(
            grad[c], x[c], kDegree, [&](int k) { return terms[k * kColours + c]; });
      }
      store_packs<T>(op.grad_x, at, grad_x);
    }
    if (op.grad_coeffs) {
      LOWLIGHT_UNROLL
      for (int c = 0; c < kColours; ++c) {
        math::polynomial_grad_coefficients(
            grad[c], x[c], kDegree, [&](int k, Pack<T> term) { terms[k * kColours + c] = term; });
      }
      store_packs<T>(op.grad_coeffs, at, terms);
    }
  });
}

template <class T>
LOWLIGHT_KERNEL general_kernel(const Polynomial op, const Tiling runs) {
  const int64_t channels = op.x.size[kC];
  for_each_pack<T>(op.x, runs, [&](Place at) {
    for (; at.c < channels; ++at.c) {
      const auto coefficient = [&](int64_t k) {
        return load_pack<T>(op.coeffs, at.channel(k * channels + at.c));
      };
      store_pack<T>(op.out, at, math::polynomial(load_pack<T>(op.x, at), op.degree, coefficient));
    }
  });
}

// Threads past the end of the row stay for the block's sums, to which they add 0.
template <class T>
LOWLIGHT_KERNEL general_grad_kernel(const PolynomialGrad op, const Tiling runs) {
  const int64_t channels = op.x.size[kC];
  for_each_item(runs.count(), [&](int64_t index) {
    for (Place at = thread_place<T>(runs[index]); at.c < channels; ++at.c) {
      const Pack<T> grad = load_pack<T>(op.grad, at), x = load_pack<T>(op.x, at);
      const auto term = [&](int64_t k) { return at.channel(k * channels + at.c); };
      if (op.grad_x) {
        const auto coefficient = [&](int64_t k) { return load_pack<T>(op.coeffs, term(k)); };
        store_pack<T>(op.grad_x, at,
                      math::polynomial_grad_x<Wide<T>>(grad, x, op.degree, coefficient));
      }
      if (op.grad_coeffs) {
        math::polynomial_grad_coefficients(grad, x, op.degree, [&](int64_t k, Pack<T> gradient) {
          const Pack<T> terms[1] = {gradient};
          write_terms<T>(op, op.grad_coeffs, term(k), terms);
        });
      }
    }
  });
}

}  // namespace

void polynomial(const Context& context, const Polynomial& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling runs = pixel_tiling(op.x, 1, kRun<T>);
    launch(context, is_tuned(op) ? tuned_kernel<T> : general_kernel<T>, runs.count(), op, runs);
  });
}

void polynomial_grad(const Context& context, const PolynomialGrad& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling runs = pixel_tiling(op.x, 1, kRun<T>);
    const bool as_stored = !op.grad_coeffs || (!op.sum_runs && op.grad_coeffs.dtype == op.x.dtype);
    const auto kernel = is_tuned(op) && as_stored ? tuned_grad_kernel<T> : general_grad_kernel<T>;
    launch(context, kernel, runs.count(), op, runs);
  });
}

}  // namespace lowlight::cuda
