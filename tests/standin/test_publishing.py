"""Config, and a model from its creation to its royalties."""

from dataclasses import replace

import pytest
from solders.account import Account
from solders.system_program import ID as SYSTEM_PROGRAM

from cranker import curta
from cranker.curta import InstructionTag, ProgramError
from cranker.localnet.standin.models import config_accounts, standin_model
from cranker.localnet.standin.program import AUTHORITY, PROGRAM_ID
from tests.standin.bench import FEE, Bench, code_of, event_of
from tests.standin.publisher import Publisher

QUICK = standin_model("quick")


def test_the_upgrade_authority_makes_config_even_at_an_address_that_was_given_lamports():
    bench, expected = Bench("quick"), config_accounts(7, 250)
    config, fees = expected
    bench.place({config: Account(10**6, b"", SYSTEM_PROGRAM), fees: Account.default()})
    bench.svm.airdrop(AUTHORITY.pubkey(), 10**9)

    def send(builder, signer, reward=7, share=250):
        rates = {"turn_reward": reward, "protocol_share_bps": share}
        return bench.send([builder(PROGRAM_ID, authority=signer.pubkey(), **rates)], signer)

    init, change = curta.init_config_instruction, curta.set_config_instruction
    assert code_of(send(init, bench.opener)) == ProgramError.INVALID_AUTHORITY
    assert code_of(send(init, AUTHORITY, reward=0)) == ProgramError.INVALID_CONFIG
    assert event_of(send(init, AUTHORITY)).instruction is InstructionTag.INIT_CONFIG
    assert {address: bench.svm.get_account(address).data for address in expected} == {
        address: account.data for address, account in expected.items()
    }
    assert code_of(send(init, AUTHORITY)) == ProgramError.ALREADY_INITIALIZED

    bench.open()
    assert code_of(send(change, bench.opener)) == ProgramError.INVALID_AUTHORITY
    assert code_of(send(change, AUTHORITY, share=10_001)) == ProgramError.INVALID_CONFIG
    assert event_of(send(change, AUTHORITY, 9, 10_000)).values[:2] == (9, 10_000)
    assert curta.decode_config(bench.svm.get_account(config).data).turn_reward == 9
    assert event_of(bench.turn()).reward_paid == 7


def test_an_upload_takes_chunks_in_any_order_and_counts_each_once():
    publisher = Publisher(Bench("quick"), QUICK.weights())
    publisher.create()
    for offset in (4_000, 800, 800):
        assert code_of(publisher.write(2, offset)) is None
    data = publisher.bench.svm.get_account(publisher.sections[2]).data
    assert curta.decode_weights(data, model=publisher.model, section=2).bitmap[:2] == b"\x22\0"
    assert [section.written for section in publisher.state().sections] == [0, 0, 896, 0]
    assert code_of(publisher.seal_step()) == ProgramError.INVALID_WEIGHTS
    assert code_of(publisher.write(2, 800, bytes(800))) == ProgramError.INVALID_WEIGHTS
    assert code_of(publisher.write(2, 4_800, bytes(800))) == ProgramError.INVALID_OFFSET
    assert code_of(publisher.write(2, 0, bytes(799))) == ProgramError.INVALID_SIZE

    publisher.upload()
    assert code_of(publisher.seal_step(expected_step=1)) == ProgramError.INVALID_OFFSET
    assert code_of(publisher.seal_step()) is None
    assert publisher.state().sealing
    assert code_of(publisher.write(2, 0)) == ProgramError.INVALID_STATE
    wrong_section = publisher.seal_step(weights=publisher.sections[0])
    assert code_of(wrong_section) == ProgramError.INVALID_WEIGHTS
    assert publisher.seal() is None
    assert code_of(publisher.seal_step()) == ProgramError.INVALID_STATE


def test_a_published_model_equals_a_placed_one():
    config = replace(QUICK.config, vocab_size=1_025)
    model = replace(QUICK, config=config, matrix_bytes=(65_536, 65_537))
    bench = Bench(model)
    publisher = Publisher(bench, model.weights())
    assert publisher.publish(name=model.name) is None
    published, placed = publisher.state(), bench.svm.get_account(model.address).data
    assert (published.sealing, published.seal_step) == (False, 3 + 1 + 2)
    assert published.running_hash == curta.decode_model(placed).running_hash
    assert published.weight_bytes == curta.decode_model(placed).weight_bytes
    for ours, theirs in zip(publisher.sections, model.sections, strict=True):
        assert bench.svm.get_account(ours).data[40:] == bench.svm.get_account(theirs).data[40:]


def test_a_section_zero_that_is_no_recipe_cannot_be_sealed():
    weights = QUICK.weights()
    noise = replace(weights, sections=weights.sections[::-1])
    assert Publisher(Bench("quick"), noise).publish() == ProgramError.INVALID_WEIGHTS


@pytest.mark.parametrize(
    "change",
    [{"heads": 0}, {"heads": 3}, {"kv_heads": 4}, {"layers": 0}, {"vocab_size": 65_536}],
    ids=str,
)
def test_a_shape_outside_the_supported_ranges_is_refused(change):
    publisher = Publisher(Bench("quick"), QUICK.weights())
    refused = publisher.create(config=replace(QUICK.config, **change))
    assert code_of(refused) == ProgramError.INVALID_CONFIG


def test_a_claim_leaves_the_vaults_rent_and_only_the_publisher_may_make_it():
    bench = Bench("quick")
    publisher = Publisher(bench, QUICK.weights())
    publisher.create()
    publisher.send(curta.set_royalty_instruction, royalty=5)
    assert publisher.state().royalty == 5
    vault, claim = publisher.state().vault, curta.claim_royalties_instruction
    bench.svm.airdrop(vault, 900)
    held = bench.svm.get_balance(publisher.key.pubkey())
    assert code_of(publisher.send(claim, amount=901)) == ProgramError.INSUFFICIENT_FUNDS
    claimed = [event_of(publisher.send(claim, amount=amount)).values[0] for amount in (200, 0)]
    assert claimed == [200, 700]
    assert bench.svm.get_balance(publisher.key.pubkey()) == held + 900 - 3 * FEE
    assert bench.svm.get_balance(vault) == bench.svm.minimum_balance_for_rent_exemption(8)
    publisher.key = bench.opener
    assert code_of(publisher.send(claim, amount=0)) == ProgramError.INVALID_AUTHORITY
