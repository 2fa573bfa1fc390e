import pytest

from authgr.data.pairs import read_pairs
from authgr.ranker.errors import InputError

HEADER = "query\turl\tclicks\n"


def test_clicks_add_up_by_normalised_query_and_folded_host_in_file_order(write):
    rows = "Flu  Shot\twho.int\t1\nb\ta.org\t1\nflu shot\tcdc.gov/a\t2\nFLU SHOT\twww.CDC.gov\t3\n"
    weights = read_pairs(write(HEADER + rows)).weights
    assert weights == {"flu shot": {"who.int": 1, "cdc.gov": 5}, "b": {"a.org": 1}}
    assert list(weights) == ["flu shot", "b"]
    assert list(weights["flu shot"]) == ["who.int", "cdc.gov"]


def test_without_clicks_each_distinct_pair_weighs_one(write):
    pairs = read_pairs(write("query,url\nflu,cdc.gov/a\nflu,cdc.gov/b\n"))
    assert (pairs.weights, pairs.rows) == ({"flu": {"cdc.gov": 1}}, 2)


def test_every_dropped_row_is_counted_by_reason(write):
    pairs = read_pairs(write(HEADER + "a\ta.org\t1\n \ta.org\t1\nb\tb.org\t0\nTotal\t\t2\n\t\t\n"))
    assert (pairs.weights, pairs.rows) == ({"a": {"a.org": 1}}, 4)
    assert pairs.dropped == {"empty query": 1, "no host": 1, "zero clicks": 1}


@pytest.mark.parametrize(
    ("text", "clicks"), [("3.0", 3), ("2,5", 2.5), ("0.125", 0.125), ("1E+03", 1000), (" 7 ", 7)]
)
def test_clicks_with_one_meaning_are_read(write, text, clicks):
    assert read_pairs(write(f"{HEADER}a\ta.org\t{text}\n")).weights == {"a": {"a.org": clicks}}


@pytest.mark.parametrize("text", ["-1", "nan", "inf", "1e999", "", "n/a", "1_0", "1,234", "1.234"])
def test_bad_or_ambiguous_clicks_are_refused_with_row_and_value(write, text):
    with pytest.raises(InputError, match=f"data row 2: clicks '{text}'"):
        read_pairs(write(f"{HEADER}a\ta.org\t1\nb\tb.org\t{text}\n"))


def test_a_json_fraction_is_not_ambiguous(write):
    path = write('{"query": "a", "url": "a.org", "clicks": 1.234}')
    assert read_pairs(path).weights == {"a": {"a.org": 1.234}}


@pytest.mark.parametrize(("rows", "reason"), [("", "no rows"), ("a\t/path\t1\n", "no host: 1")])
def test_a_table_with_no_usable_row_is_refused_with_the_reasons(write, rows, reason):
    with pytest.raises(InputError, match=f"no usable row .{reason}"):
        read_pairs(write(HEADER + rows))
