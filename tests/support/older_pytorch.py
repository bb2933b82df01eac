"""What the tests need of PyTorch, and some release from 2.9 to 2.12 lacks."""

import pytest
import torch

HAS_ALL = "2.13"
# The tests, by the start of their name.
LACKS = {
    "an export cannot save vmap or associative_scan": ["test_import_vmap.py::"],
    "an export fails on a recurrent layer, or records wrong shapes for it": [
        "test_exporting.py::test_a_recurrent_layer_takes_any_length",
        "test_import_shapes.py::test_recurrent_layers_take_any_batch",
        "test_training_mode.py::test_warning_comes_where_the_mode_changes_the_answers[layer11",
    ],
    "an export fails on this program": [
        "test_gpu_products.py::test_float4_weights_are_read_exactly",
        "test_import_aliasing.py::test_state_whose_sharing_a_file_would_lose_is_refused[torch.int",
        "test_import_programs.py::test_cond_whose_shape_depends_on_the_branch",
        "test_import_programs.py::test_integers_beyond_int64",
        "test_import_programs.py::test_integers_compare_with_a_float_in_the_default_dtype",
        "test_import_programs.py::test_map_and_scan",
        "test_saved_jobs.py::test_vits",
    ],
    "Dynamo does not trace this program": [
        "test_backend.py::test_a_write_to_an_input_that_pytorch_has_viewed",
        "test_backend.py::test_functions_of_a_size",
        "test_backend.py::test_sizes_that_depend_on_data",
    ],
    "Dynamo traces nn.MultiheadAttention's slow path, whose result has other strides": [
        "test_backend.py::test_the_fused_layers_of_inference_do_not_fall_back"
    ],
    "the cache cannot hold a backend's graphs": [
        "test_direct_call.py::test_a_network_goes_direct_even_from_the_cache",
        "test_transformer_parts.py::test_a_second_process_finds_the_graphs_in_pytorchs_cache",
    ],
    "functional collectives have other names, and other backward passes": [
        "test_distributed.py::test_a_weights_gradient_hides_the_reduction_of_the_inputs",
        "test_distributed.py::test_independent_collectives_fly_together_in_their_order",
        "test_distributed.py::test_recomputation_is_not_done_early",
        "test_distributed.py::test_two_ranks_follow_eager",
    ],
    "swap_tensors refuses a tensor that Dynamo has seen": [
        "test_freeze.py::test_sees_a_write[swapped]"
    ],
    "tensors have no C interface for DLPack": [
        "test_torch_calls.py::test_a_pytorch_whose_objects_are_laid_out_otherwise"
    ],
    "the answers are the same, but take more time or memory": [
        "test_freeze.py::test_sees_writes_to_an_input_with_a_static_address",
        "test_freeze.py::test_weights_that_stay_the_same_are_not_read[file]",
        "test_freeze.py::test_weights_that_stay_the_same_are_not_read[safetensors]",
        "test_optimized_libraries.py::test_pipeline",
        "test_transformer_parts.py::test_a_backward_pass_frees_what_was_saved_as_it_goes",
        "test_transformer_parts.py::test_attentions_dropout_is_the_same_in_both_passes",
    ],
}
# It lacks these, cannot export them, or records wrong dtypes for them.
OPERATORS = {
    "_linear_cross_entropy_batch_chunked",
    "_linear_cross_entropy_batch_chunked_no_reduction",
    "_unique2",
    "bincount",
    "hash_tensor",
    "nanquantile",
    "quantile",
    "unique_consecutive",
    "unique_dim",
}


def lacks_operator(name: str) -> bool:
    return torch.__version__ < HAS_ALL and name.split(".")[1] in OPERATORS


def skip_what_is_lacking(items: list[pytest.Item]) -> None:
    if torch.__version__ >= HAS_ALL:
        return
    for item in items:
        for reason, starts in LACKS.items():
            if f"{item.path.name}::{item.name}".startswith(tuple(starts)):
                item.add_marker(pytest.mark.skip(f"before PyTorch {HAS_ALL}, {reason}"))
