#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {
namespace {

template <int64_t kValue>
using Fixed = std::integral_constant<int64_t, kValue>;

// The compiler vectorises a loop whose stride it knows. 3 is that of channels-last colour.
template <class Function>
void with_stride(int64_t stride, Function function) {
  if (stride == 1) return function(Fixed<1>{});
  if (stride == 0) return function(Fixed<0>{});
  if (stride == 3) return function(Fixed<3>{});
  function(stride);
}

template <class From, class FromStride, class To, class ToStride>
void convert(const From* __restrict from, FromStride from_stride, To* __restrict to,
             ToStride to_stride, int count) {
  int64_t i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<From, Float16>) {
    for (; i + 8 <= count; i += 8) {
      uint16_t halves[8];
      for (int lane = 0; lane < 8; ++lane) halves[lane] = from[(i + lane) * from_stride].bits;
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(bit_cast<__m128i>(halves)));
    }
  } else if constexpr (std::is_same_v<To, Float16>) {
    for (; i + 8 <= count; i += 8) {
      const __m128i packed = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
      uint16_t halves[8];
      memcpy(halves, &packed, sizeof halves);
      for (int lane = 0; lane < 8; ++lane) to[(i + lane) * to_stride].bits = halves[lane];
    }
  }
#endif
  for (; i < count; ++i) to[i * to_stride] = To(from[i * from_stride]);
}

// Calls `function` with the address of `place` and the stride along the row.
template <class Real, class Function>
void with_row(const Tensor& tensor, Place place, Function function) {
  with_stored_type(tensor.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    if constexpr (std::is_same_v<Wide<Stored>, Real>) {
      Stored* row = tensor.at<Stored>(place.n, place.c, place.y, place.x);
      with_stride(tensor.stride[kW], [&](auto stride) { function(row, stride); });
    }
  });
}

}  // namespace

int run_length(DType) { return kRun; }

template <class Real>
void gather(const Tensor& source, Place place, int count, Real* target) {
  with_row<Real>(source, place,
                 [&](auto* row, auto stride) { convert(row, stride, target, Fixed<1>{}, count); });
}

template <class Real>
void scatter(const Real* source, int count, const Tensor& target, Place place) {
  with_row<Real>(target, place,
                 [&](auto* row, auto stride) { convert(source, Fixed<1>{}, row, stride, count); });
}

template void gather(const Tensor&, Place, int, float*);
template void gather(const Tensor&, Place, int, double*);
template void scatter(const float*, int, const Tensor&, Place);
template void scatter(const double*, int, const Tensor&, Place);

}  // namespace lowlight::cpu::LOWLIGHT_ISA
