import pytest
from ada_url import URL
from hypothesis import given, settings
from hypothesis import strategies as st

from authgr.ranker.hosts import host_of


@pytest.mark.parametrize(
    "url",
    [
        "HTTPS://WWW.CDC.GOV.:443/x",
        "cdc.gov/x",
        "cdc.gov:8080/x",
        "cdc.gov:8080",
        " https://cdc.gov/\n",
        "//cdc.gov/x",
        "https://m.cdc.gov?q=a@b",
        "https:\\\\cdc.gov\\x",
        "https://cd\tc.gov#@evil.example",
        "https://%63dc.gov",
        "https://\uff43\uff44\uff43\u3002gov",
    ],
)
def test_every_spelling_of_a_host_folds_to_one(url):
    assert host_of(url) == "cdc.gov"


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://evil.example\\@cdc.gov/", "evil.example"),
        ("https://cdc.gov@evil.example/", None),
        ("https://evil.example@cdc.gov/", None),
        ("https://cdc.gov.evil.example/", "cdc.gov.evil.example"),
        ("https://evil.example/https://cdc.gov", "evil.example"),
        ("https://blog.cdc.gov/", "blog.cdc.gov"),
    ],
)
def test_a_look_alike_is_not_the_real_host(url, host):
    assert host_of(url) == host


@pytest.mark.parametrize(
    "url",
    [
        *("/cdc.gov/x", "12345", "", " ", "localhost", "http://10.0.0.1/", "http://[::1]/"),
        *("ftp://cdc.gov", "javascript://cdc.gov", "mailto:a@cdc.gov", "cdc.gov:99999", "a b.gov"),
        *("cdc..gov", "\ud800.gov", "cdc.gov\0.evil.example"),
        pytest.param("a" * 100_000 + ".gov", id="long"),
    ],
)
def test_what_is_not_a_web_host_has_none(url):
    assert host_of(url) is None


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("www.who.int", "who.int"),
        ("faß.de", "xn--fa-hia.de"),
        ("my_blog.tistory.com", "my_blog.tistory.com"),
        ("정부24.kr", "정부24.kr".encode("idna").decode()),
        ("www.com", "www.com"),
        ("www.m.example.com", "m.example.com"),
    ],
)
def test_names_keep_what_matters(url, host):
    assert host_of(url) == host


PIECES = ["cdc.gov", "evil.example", "www.", "xn--", "0x1", "A", *"/\\@:#?.%\t 8-"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_the_host_is_the_one_a_browser_would_visit(rest):
    if host := host_of(f"https://{rest}"):
        visited = URL(f"https://{rest}")
        assert visited.hostname.removesuffix(".") in (host, f"www.{host}")
        assert not visited.username
