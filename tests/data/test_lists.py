import gzip
from itertools import product

import pytest

from authgr.data.lists import HostList, read_hosts, read_queries
from authgr.ranker.errors import InputError
from authgr.ranker.hosts import host_of


def test_only_lf_crlf_and_cr_end_a_query(write):
    path = write("\ufeffa\r\nb\rc\u2028d\x0ce\x85f\n")
    assert read_queries(path) == ["a", "b", "c\u2028d\x0ce\x85f"]


def test_every_line_but_a_blank_one_is_a_query(write):
    assert read_queries(write('#flu\n\n \n"A, b\n#flu')) == ["#flu", '"A, b', "#flu"]


def test_queries_can_come_through_a_pipe(pipe):
    assert read_queries(pipe(b"a\nb\n")) == ["a", "b"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_hosts_are_folded_and_distinct_and_other_lines_reported(write, pack):
    text = "# rank,host\nwho.int # UN\n\nhttps://WWW.cdc.gov/a,b\r\ncdc.gov\nnot a host\n10.0.0.1\n"
    expected = HostList(["who.int", "cdc.gov"], ["not a host", "10.0.0.1"])
    assert read_hosts(write(pack(text.encode()))) == expected


def test_a_list_is_folded_exactly_as_urls_are(write):
    labels = ["", "www", "m", "ab", "A", "1", "0x1", "-", "_", "xn--a", "xn--fa-hia", "é"]
    labels += ["a" * 63, "a" * 64]
    names = [".".join(parts) for parts in product(labels, repeat=3)]
    names += [("a" * 62 + ".") * 3 + "a." + "b" * length for length in (62, 63)]
    found = read_hosts(write("\n".join(names)))
    assert found.hosts == list(dict.fromkeys(filter(None, map(host_of, names))))
    assert found.skipped == [name for name in names if host_of(name) is None]


@pytest.mark.parametrize(
    "table",
    [
        "Host\tscore\na.org\t90\nb.org\t0\n",
        "export.csv\nquery,url\nc.org,https://a.org/\nflu,b.org\n",
        "url;host\nc.org;a.org\nc.org;b.org\n",
        "host\na.org\nb.org\n",
        '"url"\n"a.org"\n"b.org"\n',
        '{"url": "a.org"}\n{"url": "b.org"}\n',
    ],
)
def test_a_table_gives_its_host_or_url_column(write, table):
    assert read_hosts(write(table)) == HostList(["a.org", "b.org"], [])


def test_parquet_gives_its_host_or_url_column(parquet):
    assert read_hosts(parquet("SELECT 'flu' AS query, 'a.org' AS url")).hosts == ["a.org"]
    with pytest.raises(InputError, match="no host or url column"):
        read_hosts(parquet("SELECT 'a.org' AS domain"))


def test_a_stray_word_host_does_not_hide_the_lines_above_it(write):
    assert read_hosts(write("a.org\nhost\nb.org\n")) == HostList(["a.org", "b.org"], ["host"])


@pytest.mark.parametrize("rows", ["a.org\t90\n", "1,a.org\n"])
def test_a_table_without_a_header_is_refused_rather_than_misread(write, rows):
    with pytest.raises(InputError, match=r"holds no host .* name a column"):
        read_hosts(write(rows))


def test_hosts_can_come_through_a_pipe(pipe):
    assert read_hosts(pipe(b"a.org\n")).hosts == ["a.org"]


def test_a_table_of_hosts_in_a_pipe_is_refused_rather_than_cut(pipe):
    with pytest.raises(InputError, match="save it to a file"):
        read_hosts(pipe(b"host,score\na.org,1\n"))
