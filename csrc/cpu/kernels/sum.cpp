#include "core/sum_index.h"
#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

void sum(const Context&, const Sum& op) {
  const Tensor terms = first_terms(op);
  const Tensor& out = op.out;
  with_wide_type(terms.dtype, [&](auto term) {
    with_stored_type(out.dtype, [&](auto stored) {
      using Term = decltype(term);
      using Stored = decltype(stored);
      parallel_for(out.numel(), terms.numel(), [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const int64_t offset = offset_at(index, out.size, terms.stride);
          double total = 0;
          for (int64_t n = 0; n < terms.size[kN]; ++n)
            for (int64_t c = 0; c < terms.size[kC]; ++c)
              for (int64_t y = 0; y < terms.size[kH]; ++y)
                for (int64_t x = 0; x < terms.size[kW]; ++x)
                  total += double(terms.at<Term>(n, c, y, x)[offset]);
          static_cast<Stored*>(out.data)[offset_at(index, out.size, out.stride)] =
              Stored(Wide<Stored>(total * op.scale));
        }
      });
    });
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
