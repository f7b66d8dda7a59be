import time
from email.header import Header as Encoder
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops_agent.crawler.mail.filter import MailFilter
from loops_agent.crawler.mail.headers import Header, decode_words
from loops_agent.crawler.mail.names import attachment_name, segment
from loops_agent.crawler.mail.settings import MailboxSource
from loops_agent.errors import ConfigError
from support.mail import mail

MAIL = mail("[jira] Größe der Rechnung", cc="Zoë <zoe@example.com>", **{"from": "Jörg Doe <Joann@Example.org>"})


def passes(content=MAIL, **filters):
    return MailFilter(MailboxSource(paths=["x"], **filters)).mail(Header(content), len(content)) is None


@pytest.mark.parametrize(
    ("key", "passing", "refusing"),
    [
        ("sender", ["*@example.org"], ["*@example.com"]),
        ("sender", ["@EXAMPLE.org"], ["ann@example.org"]),
        ("sender", ["JÖRG"], ["zoë"]),
        ("sender", [" Jörg Doe <joann@example.org> "], ["*@example.org", "!jo*"]),
        ("receiver", ["zoe@example.com"], ["joann@example.org"]),
        ("receiver", ["ZOE\u0308"], ["!bob@example.org"]),
        ("subject", ["GRÖSSE"], ["utf-8"]),
        ("subject", ["[jira]*"], ["rechnung*"]),
        ("subject", ["nothing", "*rechnung"], ["!rechnung"]),
        ("since", "2024-03-04", "2024-03-07"),
        ("before", "2024-03-07", "2024-03-04"),
        ("max_age", "100 years", "30 days"),
        ("min_size", "100", "1 kB"),
        ("max_size", "1 kB", "100"),
    ],
)
def test_filters_ignore_case_and_match_the_decoded_text(key, passing, refusing):
    assert passes(**{key: passing})
    assert not passes(**{key: refusing})


@pytest.mark.parametrize("name", [b'"boss@example.org"', b"=?utf-8?Q?=3Cboss=40example.org=3E=2C?="])
def test_an_address_in_the_name_does_not_pass_for_the_sender(name):
    assert not passes(b"From: %s <eve@example.com>\n\n" % name, sender=["*@example.org"])


def test_a_mail_without_a_date_is_judged_by_its_arrival():
    assert not passes(b"Received: by x; %s\n\n" % formatdate(time.time() - 86400 * 9).encode(), max_age="1 week")
    assert passes(b"Subject: no date at all\n\n", max_age="1 week")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"since": "03/04/2024"}, "not a date such as"),
        ({"since": "2024-05-01", "before": "2024-04-01"}, "must be later"),
        ({"sender": ["a@example.org, b@example.org"]}, "several addresses"),
        ({"type": "imap", "host": "imaps://mail.example.org:993", "username": "a"}, "name alone"),
        ({"type": "imap", "host": "mail.example.org", "username": "a\r\nX DELETE INBOX"}, "control character"),
        ({"type": "imap", "host": "mail.example.org", "username": "a", "oauth": "google"}, "client ID"),
        ({"type": "imap", "host": "a.example", "username": "a", "token_url": "http://a.example/"}, "unencrypted"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(sandbox, source, words):
    with pytest.raises(ConfigError, match=words):
        sandbox.set(
            "jobs", "job", {"source": source if "type" in source else {"type": "mailbox", "paths": ["x"]} | source}
        )


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (b"=?utf-8?Q?a=C3?=\r\n =?UTF-8?Q?=A4?= b", "aä b"),
        (b"=?iso-8859-1?Q?=E4?= =?utf-8?B?w7Y?=", "äö"),
        (b"=?unknown?Q?caf=E9?=", "café"),
        (b"caf\xe9", "café"),
        ("日本\r\n\t語".encode(), "日本\t語"),
        (b"=?utf-8?B?x?= =? ?=", "=?utf-8?B?x?= =? ?="),
    ],
)
def test_header_text(raw, text):
    assert Header(b"X-Subject: no\r\nSUBJECT: %s\r\n\r\nSubject: nor this" % raw).get("subject") == text


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_encoded_words_come_back(text):
    assert decode_words(Encoder(text, "utf-8").encode().replace("\n", "")) == text


PIECES = [b"From: ", b"Date: ", b"Subject: ", b"\n", b" ", b"=?", b"?=", b"?b?", b"?Q?", b"utf-7", b"idna", b"hex"]


@given(
    st.lists(st.sampled_from([*PIECES, b"5 Mar 2024 1:1", b"+", b"9" * 30, b"<", b"(", b'"']) | st.binary(max_size=3))
)
def test_no_header_raises(pieces):
    header = Header(b"".join(pieces))
    header.people("from"), header.sent()
    assert "/" not in segment(header.get("subject")).encode().decode()


@given(st.lists(st.text(st.sampled_from("./\\ aA\0é:") | st.characters(), max_size=300)))
def test_attachment_names_are_distinct_single_parts(given_names):
    taken = {}
    names = [attachment_name(name, taken) for name in given_names]
    assert len({name.casefold() for name in names}) == len(names)
    for name in names:
        assert not set(name) & set("/\\\0:")
        assert name == name.strip(". ")
        assert 0 < len(name.encode()) < 250
