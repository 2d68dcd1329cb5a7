/* The two instructions that set the protocol's rates. */
#pragma once
#include "checks.h"

/* BPFLoaderUpgradeab1e11111111111111111111111 */
static const Address LOADER = {
    {0xb0a1884e91f6a802ull, 0x2bae63f73e1510e2ull, 0xd224c1163db9c200ull, 0x00008004107a53c0ull}};

static u64 check_upgrade_authority(const Call *call, const Account *program_data) {
    enum { PROGRAM_DATA = 3, HAS_AUTHORITY = 12, AUTHORITY = 13, HEADER = 45 };
    Slice seed = {call->program, 32};
    u8 bump;
    const u8 *data = program_data->data;
    REQUIRE(is_derived(program_data, &seed, 1, &LOADER, &bump), INVALID_ACCOUNT);
    REQUIRE(same(&program_data->owner, &LOADER) && program_data->length >= HEADER, INVALID_ACCOUNT);
    REQUIRE(little_endian(data, 4) == PROGRAM_DATA, INVALID_ACCOUNT);
    REQUIRE(data[HAS_AUTHORITY], INVALID_AUTHORITY);
    return compare(data + AUTHORITY, &call->accounts[0]->address, 32) ? INVALID_AUTHORITY : 0;
}

/* Both instructions begin with the rates, and have Config as their second account. */
static u64 set_rates(const Call *call) {
    Config *config = (Config *)call->accounts[1]->data;
    u64 reward = little_endian(call->data + 1, 8), share = little_endian(call->data + 9, 2);
    REQUIRE(reward && share <= WHOLE_BPS, INVALID_CONFIG);
    config->turn_reward = reward;
    config->protocol_share_bps = share;
    Event event = {
        &call->accounts[1]->address, &config->authority, &config->fee_vault,
        {reward, share, 0, 0, 0, 0}, 0, 0,
    };
    return emit(call, &event);
}

INLINE u64 create_singleton(
    const Call *call, Account *account, Slice seed, const u8 *bump, u64 length
) {
    Slice seeds[2] = {{seed.start, seed.length}, {bump, 1}}, signer = {seeds, 2};
    u8 canonical;
    REQUIRE(is_derived(account, seeds, 1, call->program, &canonical), INVALID_ACCOUNT);
    REQUIRE(*bump == canonical, INVALID_ACCOUNT);
    REQUIRE(!account->length, ALREADY_INITIALIZED);
    return create_derived(call, account, call->accounts[3], &signer, length);
}

static u64 init_config(const Call *call) {
    REQUIRE(call->data_length == 13, INVALID_INSTRUCTION);
    TRY(check_roles(call, "SWWrr", 5));
    TRY(check_system_program(call, 3));
    TRY(check_upgrade_authority(call, call->accounts[4]));
    Account *account = call->accounts[1], *fees = call->accounts[2];
    TRY(create_singleton(call, account, (Slice){"config", 6}, call->data + 11, sizeof(Config)));
    TRY(create_singleton(call, fees, (Slice){"fee", 3}, call->data + 12, 8));
    *(u64 *)fees->data = FEE_VAULT_TAG;
    Config *config = (Config *)account->data;
    config->tag = CONFIG_TAG;
    copy_address(&config->authority, &call->accounts[0]->address);
    copy_address(&config->fee_vault, &fees->address);
    config->bump = call->data[11];
    config->fee_bump = call->data[12];
    return set_rates(call);
}

static u64 set_config(const Call *call) {
    REQUIRE(call->data_length == 11, INVALID_INSTRUCTION);
    TRY(check_roles(call, "sW", 2));
    TRY(check_type(call, 1, CONFIG_TAG, sizeof(Config)));
    const Config *config = (const Config *)call->accounts[1]->data;
    REQUIRE(same(&call->accounts[0]->address, &config->authority), INVALID_AUTHORITY);
    return set_rates(call);
}
