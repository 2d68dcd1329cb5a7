/* The accounts, errors and events of the curta protocol. */
#pragma once
#include "runtime.h"

enum {
    INVALID_INSTRUCTION = 6000, INVALID_ACCOUNT, MISSING_SIGNATURE, INVALID_OWNER, INVALID_SIZE,
    ALREADY_INITIALIZED, INVALID_AUTHORITY, INVALID_STATE, INVALID_CONFIG, INVALID_MODEL,
    INVALID_WEIGHTS, INVALID_OFFSET, HASH_MISMATCH, ARITHMETIC_OVERFLOW, INSUFFICIENT_BUDGET,
    STALE_TURN, CORE_ERROR, NOT_SETTLED, INVALID_EVENT, INSUFFICIENT_FUNDS,
};
enum {
    INIT_CONFIG, SET_CONFIG, CREATE_MODEL, WRITE_WEIGHTS, SEAL_MODEL, SET_ROYALTY, CLAIM_ROYALTIES,
    OPEN_RUN, TURN, FUND, CANCEL, SETTLE, CLOSE_RUN,
};
enum { RUNNING, STARVED, COMPLETE, CANCELLED };
enum { MAX_PROMPT = 1024, MAX_TOKEN_TEXT = 128, CORE_HEADER = 128, WHOLE_BPS = 10000 };
enum { MAX_NAME = 64, MAX_SECTIONS = 64, MAX_SECTION_BYTES = 10483712 };
enum { CHUNK_BYTES = 800, SEAL_BYTES = 65536, SEAL_ENTRIES = 512 };

#define TAG(a, b, c) (0x4154525543ull | (u64)(a) << 40 | (u64)(b) << 48 | (u64)(c) << 56)
#define CONFIG_TAG TAG('C', 'F', 'G')
#define FEE_VAULT_TAG TAG('F', 'E', 'E')
#define MODEL_TAG TAG('M', 'D', 'L')
#define MODEL_VAULT_TAG TAG('V', 'L', 'T')
#define WEIGHTS_TAG TAG('W', 'G', 'T')
#define RUN_TAG TAG('R', 'U', 'N')
#define CORE_TAG TAG('S', 'T', '2')
#define EVENT_TAG 0x1d9acb512ea545e4ull

typedef struct {
    u64 tag;
    Address authority, fee_vault;
    u64 turn_reward;
    u16 protocol_share_bps;
    u8 bump, fee_bump, rest[44];
} Config;

typedef struct { Address address; u64 length, written; } Section;

typedef struct {
    u64 tag;
    Address publisher, vault;
    u32 dim, hidden_dim, layers, heads, kv_heads, vocab_size, context_length, section_count;
    u8 sealed, vault_bump, sealing;
    u32 seal_section;
    u64 seal_offset, royalty;
    u8 weights_hash[32], running_hash[32];
    u64 weight_bytes, runs_opened, tokens_settled, royalties_settled, created_slot;
    u32 name_length;
    u8 name[MAX_NAME], unused[4];
    u32 tokenizer_cursor;
    u64 seal_step;
    u8 zero[192];
    Section sections[MAX_SECTIONS];
    u8 rest[512];
} Model;

typedef struct {
    u64 tag;
    Address model;
    u32 section;
    u8 zero[20], bitmap[1984];
    u8 bytes[];
} Weights;

typedef struct {
    u64 tag;
    Address opener, model, config;
    u8 state, settled;
    u16 protocol_share_bps;
    u32 max_tokens, temperature_q16, prompt_length;
    u64 seed, turn_reward, royalty, budget_deposited, budget_remaining;
    u64 rewards_paid, royalties_accrued, protocol_accrued, turns;
    u32 generated, core_length;
    u64 opened_slot, last_slot, next_turn_cost;
    u8 zero[32];
    u8 core[];
} Run;

_Static_assert(sizeof(Config) == 128, "Config");
_Static_assert(sizeof(Model) == 4096, "Model");
_Static_assert(sizeof(Weights) == 2048, "weights header");
_Static_assert(sizeof(Run) == 256, "run header");

INLINE const u8 *bytes_of(const Account *weights) {
    return ((const Weights *)weights->data)->bytes;
}

/* The published fields of the working state's header, as u32 words. */
enum { PROMPT_LENGTH = 7, MAX_TOKENS = 9, TEMPERATURE, GENERATED, TEXT_LENGTH };

/* Offsets in the working state. */
INLINE u64 prompt_ids_offset(u64 prompt) { return align8(CORE_HEADER + prompt); }

INLINE u64 output_offset(u64 prompt) {
    return align8(prompt_ids_offset(prompt) + (prompt + 2) * 4);
}

INLINE u64 text_offset(u64 prompt, u64 max_tokens) {
    return align8(output_offset(prompt) + max_tokens * 4);
}

INLINE u64 vectors_offset(u64 prompt, u64 max_tokens) {
    return align8(text_offset(prompt, max_tokens) + max_tokens * MAX_TOKEN_TEXT);
}

INLINE u64 positions_for(const Model *model, u64 prompt, u64 max_tokens) {
    return min(model->context_length, prompt + max_tokens + 1);
}

static u64 core_length(const Model *model, u64 prompt, u64 max_tokens) {
    u64 positions = positions_for(model, prompt, max_tokens);
    u64 kv_dim = (u64)model->dim * model->kv_heads / model->heads;
    u64 words = 4ull * model->dim + 2ull * model->hidden_dim + model->vocab_size + positions;
    return vectors_offset(prompt, max_tokens) + words * 8 +
           2 * model->layers * positions * kv_dim * 4;
}

/* The matrix sections that a turn must name, and what it came to. */
typedef struct { u64 count, first, second; } Needed;
typedef struct { u64 generated, token, ended; } Outcome;

typedef struct {
    const Address *subject, *signer, *related;
    u64 values[6];
    u32 token_count, token;
} Event;

enum { EVENT_BYTES = 157 }; /* before the tokens */
static const char EVENT_SEED[] = "__event_authority";

static u64 check_event_authority(const Call *call, const Account *account, u8 *bump) {
    Slice seed = {EVENT_SEED, sizeof EVENT_SEED - 1};
    return is_derived(account, &seed, 1, call->program, bump) ? 0 : INVALID_EVENT;
}

static u64 emit(const Call *call, const Event *event) {
    Account *authority = call->accounts[call->account_count - 2];
    Account *program = call->accounts[call->account_count - 1];
    u8 bump;
    TRY(check_event_authority(call, authority, &bump));
    REQUIRE(same(&program->address, call->program), INVALID_ACCOUNT);

    u64 tag = EVENT_TAG;
    u8 data[EVENT_BYTES + 4];
    sol_memcpy_(data, &tag, 8);
    data[8] = call->data[0];
    sol_memcpy_(data + 9, event->subject, 32);
    sol_memcpy_(data + 41, event->signer, 32);
    sol_memcpy_(data + 73, event->related, 32);
    sol_memcpy_(data + 105, event->values, 56); /* with the token count and the token */

    CallMeta meta = {&authority->address, 0, 1};
    InnerCall inner = {&program->address, &meta, 1, data, EVENT_BYTES + 4 * event->token_count};
    Slice seeds[2] = {{EVENT_SEED, sizeof EVENT_SEED - 1}, {&bump, 1}};
    Slice signer = {seeds, 2};
    AccountInfo infos[2];
    describe(&infos[0], authority);
    describe(&infos[1], program);
    return sol_invoke_signed_c(&inner, infos, 2, &signer, 1);
}

/* The receiving end of `emit`. */
static u64 accept_event(const Call *call) {
    u8 bump;
    REQUIRE(call->account_count == 1 && call->accounts[0]->signer, INVALID_EVENT);
    REQUIRE(call->data_length >= EVENT_BYTES, INVALID_EVENT);
    return check_event_authority(call, call->accounts[0], &bump);
}
