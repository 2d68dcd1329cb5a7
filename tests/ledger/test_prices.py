from datetime import date
from decimal import Decimal

import pytest

from cranker.ledger.reports.prices import MAX_BYTES, PriceError, read_prices

PRICES = {date(2026, 1, 2): Decimal("1098.7"), date(2026, 1, 13): Decimal("99.05")}


@pytest.mark.parametrize(
    "text",
    [
        "Date,Price\n2026-01-02,1098.7\n2026-01-13,99.05\n",
        "2026-01-13,99.05\r\n\r\n2026-01-02,1098.70",
        "SOL in Euro;\n\nDatum;Schlusskurs\n02.01.2026;1.098,70 €\n13.01.2026;99,05 €\nØ;598\n",
        "sep=;\nDate;Cours\n02/01/2026;1\u202f098,70\n13/01/2026;99,05\n",
        '"Date","Price","Open","Change %"\n"01/13/2026","99.05","98.1","1.2%"\n'
        '"01/02/2026","1,098.70","97","-3%"\n',
        "Date\tOpen\tClose*\tAdj Close**\n\tUSD\tUSD\tUSD\nJan 2, 2026\t1\t$1,098.70\t2\n"
        "13 January 2026\t1\t$99.05\t2\n",
        "snapped_at,price,market_cap\n2026-01-02 00:00:00 UTC,1098.7,5e10\n"
        "2026-01-13 00:00:00 UTC,99.05,5e10\n2026-01-14 00:00:00 UTC,,\n",
        'timeOpen;timeClose;open;close\n"2026-01-02T00:00:00.000Z";"2026-01-02T23:59:59.999Z";5;1098.7\n'
        '"2026-01-13T00:00:00.000Z";"2026-01-13T23:59:59.999Z";5;99.05\n',
        "https://example.org\nunix,date,symbol,open,close\n1767312000,2026-01-02,SOL/EUR,3,1098.7\n"
        "1768262400,2026-01-13,SOL/EUR,3,99.05\n",
        "1767312000000,5\n1767398000000,1098.7\n1768262400000,99.05\n",
        "Day,Rate\n46024,1098.7\n46035,99.05\n",
        "Kurs;Datum\nCHF 1'098.70;2.1.26\nCHF 99.05;13.1.26\n",
        "Date,Price\n20260102,\uff11098.7\n2026/01/13,99.05\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(text, encoding):
    assert read_prices(text.encode(encoding)) == PRICES


def test_a_windows_code_page_spoils_only_the_currency_sign():
    text = "Datum;Preis in €\n02.01.2026;1.098,70 €\n13.01.2026;99,05 €\n"
    assert read_prices(text.encode("cp1252")) == PRICES


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        (b"Date,Price\n01/02/2026,5\n01/03/2026,6\n", "line 2: '01/02/2026' may have the day or"),
        (b"Date;Price\n2026-01-02;1.098\n", "line 2: '1.098' may have decimals or thousands"),
        (b"Date,Price\n2026-01-02,5\n2026-01-03,#DIV/0!\n", "line 3: '#DIV/0!' is not a price"),
        (b"Date,Price\n2026-01-02,5\n2026-01-03,-5\n", "line 3: '-5' is not a price"),
        (b"Date,Price\n2026-01-02,5\n2026-02-30,5\n", "line 3: '2026-02-30' is not a date"),
        (b"Date,Price\n2026-01-02,5\n2026-01-02,6\n", "line 3: .* two different prices"),
        (b"Date,Price\n2026-01-02,123,45\n", "line 2: '45' is past the last heading"),
        (b"Date,USD,EUR\n2026-01-02,5,4\n", "several columns"),
        (b"Month,Price\n2026-01,5\n", "no row has a date"),
        (b"", "no row has a date"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        pytest.param(b" " * (MAX_BYTES + 1), "over 16 MB", id="huge"),
    ],
)
def test_what_would_take_a_guess_is_refused_with_its_line(raw, said):
    with pytest.raises(PriceError, match=said):
        read_prices(raw)
