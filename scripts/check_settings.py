#!/usr/bin/env python3
"""Checks that every setting that the installed transformers and PEFT read is classified.

Each file has one table. A key is "applied", "rejected" (by name, unless its value changes nothing),
"overridden" (by an argument of every request) or "neutral" (it cannot change our outputs). The script fails
if the reference reads a key that is not in the table, or if the C sources disagree with the table.
"""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import check_embedding_settings
import check_tokenizer_settings
import peft
import transformers
from transformers import cache_utils, masking_utils

SOURCE_DIRECTORY = Path(__file__).resolve().parent.parent / "src" / "model"

Code = Callable[..., object] | ModuleType
Table = dict[str, str]  # from a class to its keys, separated by white space

CONFIG: Table = {
    "applied": """
        model_type vocab_size max_position_embeddings hidden_size num_hidden_layers num_attention_heads
        n_positions n_embd n_embed n_layer n_head n_inner num_layers num_heads num_decoder_layers d_model
        d_kv d_ff ffn_dim intermediate_size head_dim num_key_value_heads word_embed_proj_dim type_vocab_size
        activation_function afn hidden_act hidden_activation feed_forward_proj dense_act_fn is_gated_act
        layer_norm_epsilon layer_norm_eps rms_norm_eps do_layer_norm_before _remove_final_layer_norm
        use_parallel_residual tie_word_embeddings scale_decoder_outputs attention_bias mlp_bias enable_bias
        scale_attn_weights scale_attn_by_inverse_layer_idx query_pre_attn_scalar attn_logit_softcapping
        final_logit_softcapping attention_types attention_layers window_size sliding_window layer_types
        rope_parameters rope_scaling rope_theta rotary_emb_base rotary_pct partial_rotary_factor
        original_max_position_embeddings relative_attention_num_buckets relative_attention_max_distance
        bos_token_id eos_token_id pad_token_id decoder_start_token_id use_sliding_window max_window_layers
        sliding_window_pattern rope_local_base_freq dim hidden_dim n_heads n_layers activation image_size
        patch_size qkv_bias architectures id2label num_labels problem_type
    """,
    "rejected": """
        quantization_config per_layer_config configuration_files transformers_weights is_causal is_decoder
        is_encoder_decoder add_cross_attention use_bidirectional_attention attention_chunk_size
        layer_norm_elementwise_affine apply_residual_connection_post_layernorm pretraining_tp slow_but_exact
        position_embedding_type num_channels
    """,
    # Metadata, output formats, float32-equivalent implementations, training, other tasks and other families.
    "neutral": """
        transformers_version name_or_path _commit_hash return_dict output_attentions
        output_hidden_states dtype torch_dtype use_cache chunk_size_feed_forward reorder_and_upcast_attn
        attn_implementation _attn_implementation experts_implementation _is_quantized initializer_range
        initializer_factor init_std dropout dropout_rate resid_pdrop embd_pdrop attn_pdrop resid_dropout
        embed_dropout attention_dropout hidden_dropout hidden_dropout_prob attention_probs_dropout_prob
        layerdrop classifier_dropout label2id summary_type summary_use_proj
        summary_activation summary_proj_to_labels summary_first_dropout summary_last_dropout embedding_size
        kv_sharing_modes number_of_conv_states qa_dropout seq_classif_dropout sinusoidal_pos_embds
        encoder_stride pooler_act pooler_output_size image_token_id mm_tokens_per_image text_config
        vision_config
    """,
}

GENERATION_CONFIG: Table = {
    "applied": """
        do_sample temperature top_k top_p min_p repetition_penalty bos_token_id eos_token_id
        decoder_start_token_id
    """,
    "rejected": """
        num_beams no_repeat_ngram_size encoder_no_repeat_ngram_size encoder_repetition_penalty guidance_scale
        min_length min_new_tokens forced_bos_token_id forced_eos_token_id force_bos_token_to_be_generated
        max_time exponential_decay_length_penalty stop_strings bad_words_ids suppress_tokens
        begin_suppress_tokens sequence_bias constraints force_words_ids dola_layers token_healing
        watermarking_config is_assistant assistant_ensemble_weight typical_p epsilon_cutoff eta_cutoff top_h
        penalty_alpha cache_implementation
    """,
    "overridden": "max_length max_new_tokens num_return_sequences",
    # Metadata, output formats, speed, and the parameters of rejected modes.
    "neutral": """
        transformers_version _commit_hash _from_model_config pad_token_id output_attentions
        output_hidden_states output_scores output_logits return_dict_in_generate renormalize_logits
        remove_invalid_values use_cache cache_config max_cache_len compile_config disable_compile
        continuous_batching_config prefill_chunk_size low_memory use_mtp speculation_type num_assistant_tokens
        num_assistant_tokens_schedule assistant_confidence_threshold assistant_early_exit
        assistant_lookbehind target_lookbehind prompt_lookup_num_tokens max_matching_ngram_size
        early_stopping length_penalty diversity_penalty num_beam_groups
    """,
}

ADAPTER_CONFIG: Table = {
    "applied": "peft_type r rank_pattern lora_alpha use_rslora",
    "rejected": """
        use_dora use_qalora use_bdlora lora_bias bias modules_to_save trainable_token_indices
        layer_replication alora_invocation_tokens arrow_config kasa_config monteclora_config alpha_pattern
        target_parameters init_lora_weights
    """,
    # Metadata, training, and what the names and shapes of the saved tensors imply.
    "neutral": """
        task_type auto_mapping peft_version base_model_name_or_path revision inference_mode runtime_config
        megatron_config megatron_core lora_dropout loftq_config eva_config corda_config astra_config
        lora_ga_config velora_config qalora_group_size target_modules exclude_modules layers_to_transform
        layers_pattern fan_in_fan_out ensure_weight_tying
    """,
}


def read_sources(*patterns: str) -> str:
    return "".join(path.read_text() for pattern in patterns for path in SOURCE_DIRECTORY.glob(pattern))


def find_keyword_keys(code: Code) -> set[str]:
    return set(re.findall(r'kwargs\.(?:pop|get)\(\s*"(\w+)"', inspect.getsource(code)))


def find_attribute_keys(code: Code) -> set[str]:
    source = re.sub(r'(?s)""".*?"""|#[^\n]*', "", inspect.getsource(code))
    return set(re.findall(r'config(?:\.|, ")(\w+)\b(?!\()', source))


def find_config_keys() -> set[str]:
    """The fields of each supported family's config class, and the attributes that its model reads."""
    keys = find_keyword_keys(transformers.PreTrainedConfig.__post_init__)
    for function in (masking_utils.create_causal_mask, cache_utils.get_layer_types_and_kwargs):
        keys |= find_attribute_keys(function)
    for model_type in set(re.findall(r'\.model_type = "(.*?)"', read_sources("families/*.c"))):
        config_class = transformers.CONFIG_MAPPING[model_type]
        keys |= {field.name for field in dataclasses.fields(config_class)} | set(config_class.attribute_map)
        keys |= find_keyword_keys(config_class)
        keys |= find_attribute_keys(sys.modules[transformers.MODEL_MAPPING[config_class].__module__])
    return keys


def check_table(file_name: str, table: Table, reference_keys: set[str], c_source: str) -> list[str]:
    classes = {key: name for name, keys in table.items() for key in keys.split()}
    problems = [f"{file_name}: {key} is not classified" for key in sorted(reference_keys - set(classes))]
    for key, name in classes.items():
        is_read = f'"{key}"' in c_source
        if not is_read and name in ("applied", "rejected"):
            problems.append(f"{file_name}: {key} is classified as {name}, but src/model does not read it")
        if is_read and name in ("neutral", "overridden"):
            problems.append(f"{file_name}: {key} is classified as {name}, but src/model reads it")
    return problems


def check() -> list[str]:
    config_source = read_sources("config.c", "family.c", "families/*.c")
    generation_keys = find_keyword_keys(transformers.GenerationConfig.__init__)
    adapter_keys = {field.name for field in dataclasses.fields(peft.LoraConfig)}
    return [
        *check_table("config.json", CONFIG, find_config_keys(), config_source),
        *check_table("generation_config.json", GENERATION_CONFIG, generation_keys, read_sources("config.c")),
        *check_table("adapter_config.json", ADAPTER_CONFIG, adapter_keys, read_sources("adapter.c")),
    ]


def main() -> None:
    problems = check() + check_tokenizer_settings.check() + check_embedding_settings.check()
    if problems:
        sys.exit("\n".join(problems))
    print(f"every setting of transformers {transformers.__version__} is classified")


if __name__ == "__main__":
    main()
