/* The five instructions of a publisher. */
#pragma once
#include "checks.h"
#include "core.h"

static const char VAULT_SEED[] = "model-vault";

/* The second account is a model, and the first is its publisher. */
static u64 check_publisher(const Call *call) {
    TRY(check_type(call, 1, MODEL_TAG, sizeof(Model)));
    const Model *model = (const Model *)call->accounts[1]->data;
    return same(&call->accounts[0]->address, &model->publisher) ? 0 : INVALID_AUTHORITY;
}

static u64 announce_model(const Call *call, const Address *related, u64 a, u64 b, u64 c) {
    Event event = {
        &call->accounts[1]->address, &call->accounts[0]->address, related, {a, b, c, 0, 0, 0}, 0, 0,
    };
    return emit(call, &event);
}

/* Within these ranges the least piece of work, one row or one attention head, fits in a turn. */
static int is_supported(const Model *model) {
    u64 dim = model->dim, heads = model->heads, kv_heads = model->kv_heads;
    if (!heads || !kv_heads || dim % (2 * heads) || heads % kv_heads) return 0;
    return dim >= 2 && dim <= 4096 && model->hidden_dim >= 1 && model->hidden_dim <= 16384 &&
           model->layers >= 1 && model->layers <= 64 &&
           model->vocab_size >= 3 && model->vocab_size <= 65535 &&
           model->context_length >= 1 && model->context_length <= 2048 &&
           model->context_length * (dim / heads) <= 65536;
}

static u64 read_descriptors(Model *model, const u8 *descriptors) {
    for (u64 i = 0; i < model->section_count; i++) {
        Section *section = &model->sections[i];
        sol_memcpy_(section, descriptors + 40 * i, 40);
        REQUIRE(section->length >= 1 && section->length <= MAX_SECTION_BYTES, INVALID_CONFIG);
        for (u64 earlier = 0; earlier < i; earlier++)
            REQUIRE(!same(&section->address, &model->sections[earlier].address), INVALID_WEIGHTS);
        model->weight_bytes += section->length;
    }
    return 0;
}

static u64 create_model(const Call *call) {
    REQUIRE(call->data_length >= 38, INVALID_INSTRUCTION);
    u64 name_length = call->data[37];
    const u8 *name = call->data + 38, *hash = name + name_length;
    REQUIRE(call->data_length >= 74 + name_length, INVALID_INSTRUCTION);
    u64 section_count = little_endian(hash + 32, 4);
    REQUIRE(call->data_length == 74 + name_length + 40 * section_count, INVALID_INSTRUCTION);
    TRY(check_roles(call, "SSWr", 4));
    TRY(check_system_program(call, 3));
    Account *account = call->accounts[1], *vault = call->accounts[2];
    TRY(check_new(call, account, sizeof(Model)));
    REQUIRE(account->lamports >= rent_lamports(sizeof(Model)), INSUFFICIENT_FUNDS);
    u8 bump;
    Slice seeds[3] = {{VAULT_SEED, sizeof VAULT_SEED - 1}, {&account->address, 32}, {&bump, 1}};
    Slice signer = {seeds, 3};
    REQUIRE(is_derived(vault, seeds, 2, call->program, &bump), INVALID_ACCOUNT);
    REQUIRE(!vault->length, ALREADY_INITIALIZED);
    REQUIRE(name_length && name_length <= MAX_NAME && is_utf8(name, name_length), INVALID_MODEL);
    REQUIRE(section_count >= 2 && section_count <= MAX_SECTIONS, INVALID_CONFIG);

    Model *model = (Model *)account->data;
    sol_memcpy_(&model->dim, call->data + 9, 28);
    REQUIRE(is_supported(model), INVALID_CONFIG);
    model->section_count = section_count;
    TRY(read_descriptors(model, hash + 36));
    model->tag = MODEL_TAG;
    copy_address(&model->publisher, &call->accounts[0]->address);
    copy_address(&model->vault, &vault->address);
    model->vault_bump = bump;
    model->royalty = little_endian(call->data + 1, 8);
    sol_memcpy_(model->weights_hash, hash, 32);
    model->created_slot = current_slot();
    model->name_length = name_length;
    sol_memcpy_(model->name, name, name_length);
    TRY(create_derived(call, vault, call->accounts[3], &signer, 8));
    *(u64 *)vault->data = MODEL_VAULT_TAG;
    return announce_model(call, &model->vault, model->royalty, section_count, model->weight_bytes);
}

static u64 write_weights(const Call *call) {
    REQUIRE(call->data_length > 13, INVALID_INSTRUCTION);
    u64 index = little_endian(call->data + 1, 4), offset = little_endian(call->data + 5, 8);
    u64 length = call->data_length - 13;
    const u8 *chunk = call->data + 13;
    TRY(check_roles(call, "sWW", 3));
    TRY(check_publisher(call));
    Model *model = (Model *)call->accounts[1]->data;
    Account *account = call->accounts[2];
    REQUIRE(!model->sealing && !model->sealed, INVALID_STATE);
    REQUIRE(index < model->section_count, INVALID_WEIGHTS);
    Section *section = &model->sections[index];
    REQUIRE(same(&account->address, &section->address), INVALID_WEIGHTS);
    REQUIRE(same(&account->owner, call->program), INVALID_OWNER);
    REQUIRE(account->length == sizeof(Weights) + section->length, INVALID_SIZE);
    REQUIRE(offset % CHUNK_BYTES == 0 && offset < section->length, INVALID_OFFSET);
    REQUIRE(length == min(CHUNK_BYTES, section->length - offset), INVALID_SIZE);

    Weights *weights = (Weights *)account->data;
    if (!weights->tag) {
        weights->tag = WEIGHTS_TAG;
        copy_address(&weights->model, &call->accounts[1]->address);
        weights->section = index;
    }
    REQUIRE(weights->tag == WEIGHTS_TAG, INVALID_ACCOUNT);
    REQUIRE(same(&weights->model, &call->accounts[1]->address), INVALID_WEIGHTS);
    u8 *bits = &weights->bitmap[offset / CHUNK_BYTES / 8], bit = 1 << offset / CHUNK_BYTES % 8;
    if (*bits & bit) {
        REQUIRE(!compare(weights->bytes + offset, chunk, length), INVALID_WEIGHTS);
    } else {
        sol_memcpy_(weights->bytes + offset, chunk, length);
        *bits |= bit;
        section->written += length;
    }
    return announce_model(call, &account->address, index, offset, section->written);
}

static u64 seal_model(const Call *call) {
    REQUIRE(call->data_length == 9, INVALID_INSTRUCTION);
    TRY(check_roles(call, "sWr", 3));
    TRY(check_publisher(call));
    Model *model = (Model *)call->accounts[1]->data;
    const Account *account = call->accounts[2];
    REQUIRE(!model->sealed, INVALID_STATE);
    REQUIRE(little_endian(call->data + 1, 8) == model->seal_step, INVALID_OFFSET);
    for (u64 i = 0; i < model->section_count; i++)
        REQUIRE(model->sections[i].written == model->sections[i].length, INVALID_WEIGHTS);
    TRY(check_section(call, 2, model, model->seal_section));

    /* Sealing stays on section zero until its last tokenizer entry is validated. */
    if (!model->seal_section) {
        u64 end = min(model->tokenizer_cursor + SEAL_ENTRIES, model->vocab_size);
        REQUIRE(is_core_valid(model, account, model->tokenizer_cursor, end), INVALID_WEIGHTS);
        model->tokenizer_cursor = end;
    }
    u64 left = model->sections[model->seal_section].length - model->seal_offset;
    if (left) {
        const u8 *piece = bytes_of(account) + model->seal_offset;
        Slice parts[2] = {{model->running_hash, 32}, {piece, min(left, SEAL_BYTES)}};
        sol_sha256(parts, 2, model->running_hash);
        model->seal_offset += parts[1].length;
    }
    if (left <= SEAL_BYTES && model->tokenizer_cursor == model->vocab_size) {
        model->seal_section++;
        model->seal_offset = 0;
    }
    model->seal_step++;
    model->sealed = model->seal_section == model->section_count;
    model->sealing = !model->sealed;
    if (model->sealed)
        REQUIRE(!compare(model->running_hash, model->weights_hash, 32), HASH_MISMATCH);
    return announce_model(
        call, &account->address, model->seal_step, model->seal_section, model->sealed);
}

static u64 set_royalty(const Call *call) {
    REQUIRE(call->data_length == 9, INVALID_INSTRUCTION);
    TRY(check_roles(call, "sW", 2));
    TRY(check_publisher(call));
    Model *model = (Model *)call->accounts[1]->data;
    model->royalty = little_endian(call->data + 1, 8);
    return announce_model(call, &model->vault, model->royalty, 0, 0);
}

static u64 claim_royalties(const Call *call) {
    REQUIRE(call->data_length == 9, INVALID_INSTRUCTION);
    TRY(check_roles(call, "SrW", 3));
    TRY(check_publisher(call));
    const Model *model = (const Model *)call->accounts[1]->data;
    Account *vault = call->accounts[2];
    REQUIRE(same(&vault->address, &model->vault), INVALID_ACCOUNT);
    TRY(check_type(call, 2, MODEL_VAULT_TAG, 8));
    u64 balance = vault->lamports - min(vault->lamports, rent_lamports(8));
    u64 amount = little_endian(call->data + 1, 8);
    if (!amount) amount = balance;
    REQUIRE(amount <= balance, INSUFFICIENT_FUNDS);
    vault->lamports -= amount;
    call->accounts[0]->lamports += amount;
    return announce_model(call, &vault->address, amount, balance - amount, 0);
}
