/* The six instructions of a run's life. */
#pragma once
#include "checks.h"
#include "core.h"

static u64 check_run(const Call *call) {
    return check_type(call, 1, RUN_TAG, sizeof(Run) + CORE_HEADER);
}

static u64 check_model_and_config(const Call *call, const Run *run, u64 model, u64 config) {
    TRY(check_type(call, model, MODEL_TAG, sizeof(Model)));
    TRY(check_type(call, config, CONFIG_TAG, sizeof(Config)));
    REQUIRE(same(&call->accounts[model]->address, &run->model), INVALID_MODEL);
    return same(&call->accounts[config]->address, &run->config) ? 0 : INVALID_MODEL;
}

typedef struct { u64 royalty, protocol, total; } Charge;

/* The protocol share is charged on top of the reward and the royalty. */
static u64 price_turn(const Run *run, int generates, Charge *charge) {
    charge->royalty = generates ? run->royalty : 0;
    u64 paid = run->turn_reward + charge->royalty;
    REQUIRE(paid >= run->turn_reward, ARITHMETIC_OVERFLOW);
    charge->protocol = paid / WHOLE_BPS * run->protocol_share_bps +
                       paid % WHOLE_BPS * run->protocol_share_bps / WHOLE_BPS;
    charge->total = paid + charge->protocol;
    return charge->total >= paid ? 0 : ARITHMETIC_OVERFLOW;
}

/* Every event has the turn event's six values, with what the instruction moved in the middle. */
static u64 announce(
    const Call *call, const Account *account, const u64 moved[3], const u64 *token
) {
    const Run *run = (const Run *)account->data;
    Event event = {
        &account->address, &call->accounts[0]->address, &run->model,
        {run->turns, moved[0], moved[1], moved[2], run->budget_remaining, run->state},
        token != 0, token ? *token : 0,
    };
    return emit(call, &event);
}

static u64 announce_amount(const Call *call, const Account *run, u64 lamports) {
    u64 moved[3] = {lamports, 0, 0};
    return announce(call, run, moved, 0);
}

static u64 open_run(const Call *call) {
    REQUIRE(call->data_length >= 29, INVALID_INSTRUCTION);
    u64 max_tokens = little_endian(call->data + 1, 4), budget = little_endian(call->data + 17, 8);
    u64 prompt_length = little_endian(call->data + 25, 4);
    REQUIRE(call->data_length == 29 + prompt_length, INVALID_INSTRUCTION);
    REQUIRE(is_utf8(call->data + 29, prompt_length), INVALID_INSTRUCTION);
    TRY(check_roles(call, "SWWrrr", 6));
    TRY(check_type(call, 1, MODEL_TAG, sizeof(Model)));
    TRY(check_type(call, 3, CONFIG_TAG, sizeof(Config)));
    TRY(check_system_program(call, 5));
    Account *account = call->accounts[2];
    Run *run = (Run *)account->data;
    Model *model = (Model *)call->accounts[1]->data;
    const Config *config = (const Config *)call->accounts[3]->data;
    REQUIRE(model->sealed, INVALID_STATE);
    TRY(check_section(call, 4, model, 0));
    REQUIRE(prompt_length <= MAX_PROMPT, INVALID_CONFIG);
    REQUIRE(max_tokens >= 1 && max_tokens <= model->context_length, INVALID_CONFIG);
    u64 length = core_length(model, prompt_length, max_tokens);
    TRY(check_new(call, account, sizeof(Run) + length));
    u64 needed = rent_lamports(account->length) + budget;
    REQUIRE(needed >= budget, ARITHMETIC_OVERFLOW);
    REQUIRE(account->lamports >= needed, INSUFFICIENT_FUNDS);

    run->tag = RUN_TAG;
    copy_address(&run->opener, &call->accounts[0]->address);
    copy_address(&run->model, &call->accounts[1]->address);
    copy_address(&run->config, &call->accounts[3]->address);
    run->protocol_share_bps = config->protocol_share_bps;
    run->max_tokens = max_tokens;
    run->temperature_q16 = little_endian(call->data + 5, 4);
    run->prompt_length = prompt_length;
    run->seed = little_endian(call->data + 9, 8);
    run->turn_reward = config->turn_reward;
    run->royalty = model->royalty;
    run->budget_deposited = run->budget_remaining = budget;
    run->core_length = length;
    run->opened_slot = run->last_slot = current_slot();
    start_core(run, call->accounts[4], call->data + 29);
    Charge charge;
    TRY(price_turn(run, may_generate(run, call->accounts[4]), &charge));
    run->next_turn_cost = charge.total;
    model->runs_opened++;
    return announce_amount(call, account, budget);
}

static u64 turn(const Call *call) {
    REQUIRE(call->data_length == 18, INVALID_INSTRUCTION);
    u64 expected_turn = little_endian(call->data + 1, 8), count = call->data[17];
    REQUIRE(count == 1 || count == 2, INVALID_INSTRUCTION);
    TRY(check_roles(call, "SWrrrrr", 5 + count));
    TRY(check_run(call));
    Account *account = call->accounts[1];
    Run *run = (Run *)account->data;
    TRY(check_model_and_config(call, run, 2, 3));
    const Model *model = (const Model *)call->accounts[2]->data;
    TRY(check_section(call, 4, model, 0));
    const Account *metadata = call->accounts[4];

    REQUIRE(run->state == RUNNING, INVALID_STATE);
    REQUIRE(expected_turn >= run->turns, STALE_TURN);
    REQUIRE(expected_turn == run->turns, too_early_error(metadata));
    Needed needed;
    find_needed(run, model, metadata, &needed);
    REQUIRE(count == needed.count, INVALID_WEIGHTS);
    TRY(check_section(call, 5, model, needed.first));
    if (count == 2) TRY(check_section(call, 6, model, needed.second));

    if (run->budget_remaining < run->next_turn_cost) {
        run->state = STARVED;
        return announce_amount(call, account, 0);
    }
    Outcome outcome = {0, 0, 0};
    TRY(advance(run, model, &call->accounts[4], count, &outcome));
    Charge charge;
    TRY(price_turn(run, outcome.generated, &charge));
    REQUIRE(charge.total <= run->budget_remaining, INSUFFICIENT_BUDGET);
    u64 moved[3] = {run->turn_reward, charge.royalty, charge.protocol};
    run->turns++;
    run->last_slot = current_slot();
    run->budget_remaining -= charge.total;
    run->rewards_paid += run->turn_reward;
    run->royalties_accrued += charge.royalty;
    run->protocol_accrued += charge.protocol;
    if (pays(metadata)) {
        account->lamports -= run->turn_reward;
        call->accounts[0]->lamports += run->turn_reward;
    }
    TRY(price_turn(run, may_generate(run, metadata), &charge));
    if (outcome.ended || run->generated == run->max_tokens) run->state = COMPLETE;
    run->next_turn_cost = run->state == COMPLETE ? 0 : charge.total;
    return announce(call, account, moved, outcome.generated ? &outcome.token : 0);
}

static u64 fund(const Call *call) {
    REQUIRE(call->data_length == 9, INVALID_INSTRUCTION);
    u64 amount = little_endian(call->data + 1, 8);
    REQUIRE(amount, INVALID_INSTRUCTION);
    TRY(check_roles(call, "SWr", 3));
    TRY(check_run(call));
    TRY(check_system_program(call, 2));
    Account *account = call->accounts[1];
    Run *run = (Run *)account->data;
    REQUIRE(run->state == RUNNING || run->state == STARVED, INVALID_STATE);
    REQUIRE(run->budget_deposited + amount >= amount, ARITHMETIC_OVERFLOW);
    TRY(system_transfer(call->accounts[0], account, call->accounts[2], amount));
    run->budget_deposited += amount;
    run->budget_remaining += amount;
    if (run->budget_remaining >= run->next_turn_cost) run->state = RUNNING;
    return announce_amount(call, account, amount);
}

static u64 cancel(const Call *call) {
    REQUIRE(call->data_length == 1, INVALID_INSTRUCTION);
    TRY(check_roles(call, "sW", 2));
    TRY(check_run(call));
    Run *run = (Run *)call->accounts[1]->data;
    REQUIRE(same(&call->accounts[0]->address, &run->opener), INVALID_AUTHORITY);
    REQUIRE(run->state == RUNNING || run->state == STARVED, INVALID_STATE);
    run->state = CANCELLED;
    return announce_amount(call, call->accounts[1], 0);
}

static u64 settle(const Call *call) {
    REQUIRE(call->data_length == 1, INVALID_INSTRUCTION);
    TRY(check_roles(call, "sWWWWr", 6));
    TRY(check_run(call));
    Account *account = call->accounts[1], *vault = call->accounts[3], *fees = call->accounts[4];
    Run *run = (Run *)account->data;
    TRY(check_model_and_config(call, run, 2, 5));
    Model *model = (Model *)call->accounts[2]->data;
    const Config *config = (const Config *)call->accounts[5]->data;
    REQUIRE(same(&vault->address, &model->vault), INVALID_ACCOUNT);
    REQUIRE(same(&fees->address, &config->fee_vault), INVALID_ACCOUNT);
    TRY(check_type(call, 3, MODEL_VAULT_TAG, 8));
    TRY(check_type(call, 4, FEE_VAULT_TAG, 8));
    REQUIRE((run->state == COMPLETE || run->state == CANCELLED) && !run->settled, INVALID_STATE);
    run->settled = 1;
    account->lamports -= run->royalties_accrued + run->protocol_accrued;
    vault->lamports += run->royalties_accrued;
    fees->lamports += run->protocol_accrued;
    model->tokens_settled += run->generated;
    model->royalties_settled += run->royalties_accrued;
    u64 moved[3] = {0, run->royalties_accrued, run->protocol_accrued};
    return announce(call, account, moved, 0);
}

static u64 close_run(const Call *call) {
    REQUIRE(call->data_length == 1, INVALID_INSTRUCTION);
    TRY(check_roles(call, "SW", 2));
    TRY(check_run(call));
    Account *opener = call->accounts[0], *account = call->accounts[1];
    const Run *run = (const Run *)account->data;
    REQUIRE(same(&opener->address, &run->opener), INVALID_AUTHORITY);
    REQUIRE(run->settled, NOT_SETTLED);
    TRY(announce_amount(call, account, account->lamports));
    opener->lamports += account->lamports;
    account->lamports = 0;
    account->length = 0;
    copy_address(&account->owner, &SYSTEM_PROGRAM);
    return 0;
}
