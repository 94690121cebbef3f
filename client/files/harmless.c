#include "client/files/harmless.h"

#include "client/files/names.h"

/* Shell patterns, for the tail of a tensor's name. */
#define EMBEDDINGS                                                                                 \
    "*embed* *_emb *_emb.weight emb.weight emb_rel_[kv] wte.* wpe.* shared.weight* "               \
    "*attention_bias.weight *_token *_token.weight *_tokens *_tokens.weight *position*_encoding* " \
    "position_enc* rel_pos_[hw] codebook.weight codevectors"
#define LINEAR_DESPITE_NAME "embed_out *proj* *dense*" /* for a module's last part */
#define CONVOLUTIONS "weight weight_[gv] parametrizations.weight.original[01]"
#define EXPERTS "*expert* *moe* switch_mlp.* input_linear.weight output_linear.weight"

#define VECTORS "norm gains and other vectors"
#define OTHER_PARAMETERS "parameters of other kinds of layer"

static const struct {
    const char *kind;
    bool in_layer; /* it is harmless even as one of a layer's own tensors */
    const char *tensors;
} kinds[] = {
    {"biases", true, "bias *_bias"},
    {KIND_ACTIVATION_SCALES, true,
     "input_scale input_scale_ub input_global_scale input_zero_point activation_scale "
     "output_scale output_zero_point [qkv]_scale [qkv]_zero_point kv_scale prob_scale"},
    {OTHER_PARAMETERS, true, "logit_scale"},
    {"buffers", true, "tid2eid _extra_state"},
    {"buffers", false,
     "*inv_freq cos_cached sin_cached rotary_emb.* freqs_cis *_ids *position_index mask "
     "*causal_mask att*_mask num_batches_tracked"},
    {OTHER_PARAMETERS, false,
     "A_log D x_proj_weight dt_proj_weight *_gate_weight *_decay weight_[ih]h_l[0-9]* "
     "in_proj_weight *bias_[uv] *_bias_table attention_biases r_kernel *_compress_ape "
     "*_compress_gate query latent_query latents latents_[12]d mm_input_projection_weight "
     "fn hc_fn"},
    {VECTORS, false, "*norm.weight"},
};

static const char *kind_of(const char *tensor, bool in_layer) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if ((kinds[i].in_layer || !in_layer) && tail_matches_any(kinds[i].tensors, tensor))
            return kinds[i].kind;
    return NULL;
}

const char *harmless_in_layer(const char *tensor) {
    return matches_any("weight[._]*", tensor) ? NULL : kind_of(tensor, true);
}

/* Only a linear layer has a bias, whatever its name. */
static bool is_embedding(const struct checkpoint *checkpoint, const char *tensor) {
    struct tensor_name module = module_of(tensor);
    return tail_matches_any(EMBEDDINGS, tensor) && !matches_any("*unembed*", tensor) &&
           !(matches_any("weight* qweight compressed", last_part(tensor)) &&
             (checkpoint_has(checkpoint, module.text, "bias") ||
              matches_any(LINEAR_DESPITE_NAME, last_part(module.text))));
}

bool is_stacked_experts(const struct checkpoint *checkpoint, const char *tensor) {
    return entry_rank(checkpoint_entry(checkpoint, tensor, "")) == 3 &&
           tail_matches_any(EXPERTS, tensor) && !matches_any("*conv*", tensor);
}

const char *harmless_by_name(const struct checkpoint *checkpoint, const char *tensor) {
    const json_t *entry = checkpoint_entry(checkpoint, tensor, "");
    if (entry_rank(entry) > 2 && file_dtype_is_float(entry_dtype(entry)) &&
        tail_matches_any(CONVOLUTIONS, tensor) && !is_stacked_experts(checkpoint, tensor))
        return "convolutions";
    const char *kind = kind_of(tensor, false);
    return kind ? kind : is_embedding(checkpoint, tensor) ? KIND_EMBEDDINGS : NULL;
}

const char *harmless_by_shape(const struct checkpoint *checkpoint, const char *tensor) {
    const json_t *entry = checkpoint_entry(checkpoint, tensor, "");
    int long_axes = 0;
    for (size_t axis = 0; axis < entry_rank(entry); axis++)
        long_axes += entry_length(entry, axis) > 1;
    bool has_lost_its_layer = matches_any("weight_*", last_part(tensor));
    return long_axes <= 1 && file_dtype_is_float(entry_dtype(entry)) && !has_lost_its_layer
               ? VECTORS
               : NULL;
}
