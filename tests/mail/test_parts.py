import struct
from email import message_from_bytes
from email.policy import default

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops_agent.crawler.mail.mime import parse
from loops_agent.crawler.mail.outlook import tnef
from loops_agent.crawler.mail.parts import reshape
from loops_agent.errors import ItemError
from loops_agent.testing.sandbox import counts, write
from support.mail import delivered, described, message


def rich(text="plain words", html="<p>rich words</p><img src=cid:logo>"):
    made = message(text=text)
    made.add_alternative(html, subtype="html")
    made.get_payload(1).add_related(b"PNG", "image", "png", cid="<logo>")
    made.add_attachment(b"%PDF outer", "application", "pdf", filename="invoice.pdf")
    return made


def kinds(content):
    read = message_from_bytes(content, policy=default)
    assert not [defect for part in read.walk() for defect in part.defects]
    assert read["subject"]
    return [part.get_content_type() for part in read.walk() if not part.is_multipart()]


def mixed(*parts, kind=b"mixed"):
    body = b"".join(b"--%s\n%s\n" % (kind, part) for part in parts)
    return b"Subject: x\nContent-Type: multipart/%s; boundary=%s\n\n%s--%s--\n" % (kind, kind, body, kind)


def files(content):
    return [(file.name, file.data) for file in reshape(content, "both", "separate")[1]]


@pytest.mark.parametrize(
    ("content", "attachments", "left"),
    [
        ("plain", "keep", ["text/plain", "application/pdf"]),
        ("html", "keep", ["text/html", "image/png", "application/pdf"]),
        ("both", "ignore", ["text/plain", "text/html", "image/png"]),
        ("plain", "ignore", ["text/plain"]),
    ],
)
def test_content_and_attachments(content, attachments, left):
    assert kinds(reshape(bytes(rich()), content, attachments)[0]) == left


@pytest.mark.parametrize("content", ["plain", "html"])
@pytest.mark.parametrize(
    "only",
    [
        b"Subject: x\n\nwords",
        b"Content-Type: text/html\n\nwords",
        b'Content-Type: text/plain; name="body.txt"\nContent-Disposition: attachment\n\nwords',
        b"Content-Type: application/pkcs7-mime; name=smime.p7m\nContent-Disposition: attachment\n\nwords",
        mixed(b"\n ", b"Content-Type: text/html\n\nwords", kind=b"alternative"),
        mixed(b"\nwords", b"Content-Type: text/html\n\n", kind=b"alternative"),
        mixed(b'Content-Type: text/plain; name="body.txt"\n\nwords'),
        mixed(b"\nintroduction", b"Content-Type: text/html\n\nwords"),
        b"Content-Type: multipart/mixed; boundary=x\n\nno start, \xff words\n--x--\n",
    ],
)
def test_the_only_body_is_never_dropped(only, content):
    assert reshape(only, content, "ignore")[0] == only


def test_an_attachment_inside_the_dropped_alternative_is_kept():
    html = mixed(b"Content-Type: text/html\n\nrich", b"Content-Type: application/pdf; name=a.pdf\n\nPDF")
    result = reshape(mixed(b"\nplain", html, kind=b"alternative"), "plain", "keep")[0]
    assert kinds(result) == ["text/plain", "application/pdf"]
    assert [part.get_filename() for part in message_from_bytes(result, policy=default).iter_attachments()] == ["a.pdf"]


@pytest.mark.parametrize("wrap", [mixed, lambda part: b"Subject: x\n" + part])
def test_a_mail_that_is_only_an_attachment_keeps_its_header(wrap):
    result = reshape(wrap(b"Content-Type: application/pdf;\n name=a.pdf\n\nPDF"), "both", "ignore")[0]
    assert (kinds(result), b"PDF" in result) == (["text/plain"], False)


@pytest.mark.parametrize(
    ("parameters", "name"),
    [
        (b"filename*0*=UTF-8''a%CC%88; filename*1*=%2Epdf", "a\u0308.pdf"),
        (b'filename="=?utf-8?Q?Contract_?=27.docx"', "Contract 27.docx"),
        (b'filename*0="long ";\n filename*1="name.txt"', "long name.txt"),
        ('filename="Größe 日本.txt"'.encode(), "Größe 日本.txt"),
        (b"filename*=nonsense''%E9.txt", "é.txt"),
    ],
)
def test_attachment_names_are_decoded_whole(parameters, name):
    assert files(mixed(b"\ntext", b"Content-Disposition: attachment; %s\n\ndata" % parameters)) == [(name, b"data")]


def test_separate_attachments_are_linked_and_include_those_of_forwarded_mail(sandbox, local_job):
    inner, outer = message("Inner", "inner words"), rich()
    inner.add_attachment(b"%PDF inner", "application", "pdf", filename="invoice.pdf")
    outer.add_attachment(inner)
    outer.add_attachment(b"script", "application", "x-sh", filename="../../../../.profile")
    write(sandbox.files / "a.eml", original := bytes(outer))
    local_job(attachments="separate", job={"transfer": "later"})
    sandbox.run()
    assert counts(sandbox.run(pending_only=True)) == {"status": "ok", "created": 5}
    found = delivered(sandbox)
    [path] = [path for path, content in found.items() if content == original]
    attached = {name.removeprefix(path[:-4] + "/"): found[name] for name in described(sandbox, path)["attachment"]}
    assert b"inner words" in attached.pop("Inner.eml")
    assert attached == {"invoice.pdf": b"%PDF outer", "invoice (2).pdf": b"%PDF inner", "attachment.profile": b"script"}
    fields = described(sandbox, f"{path[:-4]}/invoice.pdf")
    assert (fields["mail"], fields["subject"], fields["content-type"]) == ([path], ["Hello"], ["application/pdf"])


def test_changed_settings_send_only_what_they_change(sandbox, local_job):
    write(sandbox.files / "a.eml", bytes(rich()))
    write(sandbox.files / "b.eml", bytes(message("Plain")))
    sandbox.run()
    local_job(attachments="separate")
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 2}
    local_job(attachments="ignore")
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1, "unchanged": 1}


def with_winmail(data):
    made = message()
    made.add_attachment(data, "application", "ms-tnef", filename="winmail.dat")
    return bytes(made)


def attribute(level, number, value):
    return struct.pack("<BHHI", level, number, 6, len(value)) + value + b"\0\0"


def winmail(*attributes):
    return tnef.SIGNATURE + b"\0\0" + b"".join(attributes)


def test_winmail_dat_is_opened(samples):
    found = dict(files(with_winmail((samples / "tnef/two-files.tnef").read_bytes())))
    assert {name: len(data) for name, data in found.items()} == {"AUTHORS": 244, "README": 893}
    [(name, data)] = files(with_winmail((samples / "tnef/long-filename.tnef").read_bytes()))
    assert (name, len(data)) == ("allproductsmar2000.dat", 279)


def test_a_mail_inside_winmail_dat_comes_out_with_its_attachment():
    file = attribute(2, 0x9002, b"") + attribute(2, 0x8010, b"a.txt\0") + attribute(2, 0x800F, b"content")
    inner = bytes(16) + winmail(attribute(1, 0x8004, b"Inner\0"), attribute(1, 0x800C, b"inner words"), file)
    properties = struct.pack("<IHHII", 1, 0x0D, 0x3701, 1, len(inner)) + inner
    found = dict(files(with_winmail(winmail(attribute(2, 0x9002, b""), attribute(2, 0x9005, properties)))))
    assert b"inner words" in found.pop("Inner.eml")
    assert found == {"a.txt": b"content"}


def test_a_damaged_winmail_dat_is_kept_whole_and_flagged(samples):
    data = (samples / "tnef/two-files.tnef").read_bytes()[:2000]
    _, [file], [warning] = reshape(with_winmail(data), "both", "separate")
    assert (file.name, file.data, "delivered whole" in warning) == ("winmail.dat", data, True)


def test_ignoring_winmail_dat_keeps_the_text_that_only_it_has():
    file = attribute(2, 0x9002, b"") + attribute(2, 0x800F, b"content")
    part = b"Content-Type: application/ms-tnef\n\n" + winmail(attribute(1, 0x800C, b"only words"), file)
    result = reshape(mixed(part), "both", "ignore")[0]
    assert (kinds(result), b"only words" in result) == (["text/plain"], True)


@pytest.mark.parametrize("hostile", [b"Content-Type: message/rfc822\n\n" * 5000, mixed(*[b"\nx"] * 6000)], ids=len)
def test_a_mail_past_the_limits_is_delivered_as_it_is(hostile):
    result, attached, [warning] = reshape(hostile, "plain", "separate")
    assert (result, attached, "delivered as it is" in warning) == (hostile, [], True)


LINES = [b"--a", b"--a--", b"--b", b"--b--", b"", b"", b"text", b"=\xff", b"Content-Disposition: attachment"]
LINES += [b"Content-Type: multipart/%s" % kind for kind in (b"mixed; boundary=a", b"alternative; boundary=b")]
LINES += [b"Content-Type: " + kind for kind in (b"text/html", b"message/rfc822", b"application/ms-tnef; name*=x")]
LINES += [b"Content-Transfer-Encoding: " + kind for kind in (b"base64", b"quoted-printable", b"x-uuencode")]


@given(st.sampled_from(LINES[9:11]), st.lists(st.sampled_from(LINES), max_size=40), st.sampled_from([b"\n", b"\r\n"]))
def test_parts_keep_their_bytes_and_nothing_raises(first, lines, end):
    content = end.join([first, b"", first[-1:].rjust(3, b"-"), *lines])
    assert bytes(parse(content)) == content
    assert reshape(content, "both", "separate")[0] == content
    for settings in (("plain", "ignore"), ("html", "separate")):
        result, _, warnings = reshape(content, *settings)
        assert result
        assert all("winmail.dat" in warning for warning in warnings)


@given(st.dictionaries(st.integers(4, 7326), st.integers(0, 255), max_size=30))
def test_a_mangled_winmail_dat_gives_a_mail_or_a_clear_error(samples, changes):
    data = bytearray((samples / "tnef/long-filename.tnef").read_bytes())
    for position, value in changes.items():
        data[position] = value
    try:
        assert message_from_bytes(tnef.to_mail(bytes(data)))["mime-version"] == "1.0"
    except ItemError as error:
        assert str(error).startswith("It ")


@pytest.mark.parametrize(("kind", "html"), [("application/pdf", ""), ("image/png", ""), ("application/pdf", "cid:x")])
def test_a_related_part_that_the_text_does_not_show_is_an_attachment(kind, html):
    made = message(text="plain words")
    made.add_alternative(f'<p>rich <a href="{html}">words</a></p>', subtype="html")
    made.get_payload(1).add_related(b"the content", *kind.split("/"), cid="<x>", disposition="inline")
    plain, files, _ = reshape(bytes(made), "plain", "separate")
    assert [file.data for file in files] == [b"the content"]
    assert kind.encode() in plain and b"rich" not in plain
