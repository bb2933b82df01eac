// The families of operators, one to a file. The registry lists them.
#pragma once

#include "aten/operator.h"
#include "tensor/elementwise.h"

namespace wootz::ops {

/// Stands for a result that a lowering leaves out. A model that uses it is refused.
inline Tensor not_computed() { return 0; }

inline Tensors first_of(Tensors results, size_t count) {
  results.resize(count);
  return results;
}

/// For an operator with Trait::TakesLayout and one parameter: whether eager has that contiguous.
Sym is_contiguous_in_eager(Arguments& arguments);

void declare_arithmetic(Family& ops);
void declare_math(Family& ops);
void declare_numerics(Family& ops);
void declare_special(Family& ops);
void declare_bessel(Family& ops);
void declare_polynomials(Family& ops);
void declare_logic(Family& ops);
void declare_activations(Family& ops);
void declare_reductions(Family& ops);
void declare_norms(Family& ops);
void declare_calculus(Family& ops);
void declare_sorting(Family& ops);
void declare_unique(Family& ops);
void declare_head_losses(Family& ops);
void declare_histograms(Family& ops);
void declare_normalization(Family& ops);
void declare_losses(Family& ops);
void declare_margin_losses(Family& ops);
void declare_sequence_losses(Family& ops);
void declare_views(Family& ops);
void declare_layouts(Family& ops);
void declare_assembly(Family& ops);
void declare_padding(Family& ops);
void declare_factories(Family& ops);
void declare_conversions(Family& ops);
void declare_quantization(Family& ops);
void declare_fake_quantization(Family& ops);
void declare_indexing(Family& ops);
void declare_embedding_bags(Family& ops);
void declare_scatter(Family& ops);
void declare_linear_algebra(Family& ops);
void declare_linear_systems(Family& ops);
void declare_decompositions(Family& ops);
void declare_matrix_functions(Family& ops);
void declare_convolution(Family& ops);
void declare_pooling(Family& ops);
void declare_resampling(Family& ops);
void declare_grid_sampling(Family& ops);
void declare_vision(Family& ops);
void declare_attention(Family& ops);
void declare_recurrent(Family& ops);
void declare_random(Family& ops);
void declare_sampling(Family& ops);
void declare_complex(Family& ops);
void declare_fourier(Family& ops);
void declare_window_functions(Family& ops);
void declare_lists(Family& ops);
void declare_gradients(Family& ops);
void declare_normalization_gradients(Family& ops);
void declare_convolution_gradients(Family& ops);
void declare_pooling_gradients(Family& ops);
void declare_numbers(Family& ops);
void declare_decoding(Family& ops);
void declare_synonyms(Family& ops);
/// Derives them from the views among `declared`.
void declare_view_copies(Family& ops, const std::deque<Operator>& declared);

}  // namespace wootz::ops
