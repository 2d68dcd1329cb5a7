/* What the instructions ask of an inference core. Section zero says which of the two it is. */
#pragma once
#include "llama/turns.h"
#include "synthetic.h"

/* One seal step's part of the check that the sections make a model: tokenizer entries `first` to
 * `end`. Turns rely on it for every offset that they take from section zero. */
OUT_OF_LINE int is_core_valid(const Model *model, const Account *metadata, u64 first, u64 end) {
    if (!is_llama(metadata)) return is_recipe_for(recipe_in(metadata), model);
    Llama llama;
    lay_out_model(&llama, model, metadata);
    return do_sections_fit(&llama) && are_entries_valid(&llama, first, end);
}

static void start_core(Run *run, const Account *metadata, const u8 *prompt) {
    u32 *words = (u32 *)run->core;
    *(u64 *)run->core = CORE_TAG;
    words[PROMPT_LENGTH] = run->prompt_length;
    words[MAX_TOKENS] = run->max_tokens;
    words[TEMPERATURE] = run->temperature_q16;
    sol_memcpy_(run->core + CORE_HEADER, prompt, run->prompt_length);
    if (!is_llama(metadata)) start_walk(run, recipe_in(metadata));
}

/* Whether the next turn must reserve a token's royalty. */
INLINE int may_generate(const Run *run, const Account *metadata) {
    if (is_llama(metadata)) return !is_in_prompt((const State *)run->core);
    return completes_token(run, recipe_in(metadata));
}

/* The protocol leaves open what a future index gives, so the cores differ. */
INLINE u64 too_early_error(const Account *metadata) {
    return !is_llama(metadata) && recipe_in(metadata)->rule ? INVALID_STATE : STALE_TURN;
}

INLINE int pays(const Account *metadata) { return is_llama(metadata) || recipe_in(metadata)->pays; }

OUT_OF_LINE void find_needed(
    Run *run, const Model *model, const Account *metadata, Needed *needed
) {
    if (!is_llama(metadata))
        return plan_walk(run, recipe_in(metadata), model->section_count - 1, needed);
    Llama llama;
    lay_out_model(&llama, model, metadata);
    lay_out_run(&llama, run);
    plan_turn(&llama, needed);
}

/* `weights` are the metadata, then the `count` sections that `find_needed` named. */
OUT_OF_LINE u64 advance(
    Run *run, const Model *model, Account *const *weights, u64 count, Outcome *outcome
) {
    if (is_llama(weights[0])) {
        Llama llama;
        lay_out_model(&llama, model, weights[0]);
        lay_out_run(&llama, run);
        infer(&llama, weights + 1, outcome);
    } else {
        TRY(walk(run, model, weights, count, outcome));
    }
    if (outcome->generated) {
        ((u32 *)(run->core + output_offset(run->prompt_length)))[run->generated] = outcome->token;
        ((u32 *)run->core)[GENERATED] = ++run->generated;
    }
    return 0;
}
