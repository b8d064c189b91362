"""Totals, footers and comments are skipped only on evidence."""

import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError

DAYS = [f"2024-01-{day:02}" for day in range(1, 29)]
SHOPS = ["shop,units,price", "north,10,2.5", "south,20,1.5", "east,15,3.25", "west,12,2"]


@pytest.mark.parametrize(
    "lines",
    [
        ["day,y", *(f"{day},{ {3: 3, 9: 2}.get(i, 0) }" for i, day in enumerate(DAYS)), "2024-01-29,5"],
        ["rating,a", "good,1", "poor,2", "good,3", "poor,2", "average,2"],
        ["client,a", "ann,3", "bob,0", "cy,2", "dee,1", "eve,1", "fay,7"],
        ["a,b", "1,2", "2,2", "3,1", "1,1", "7,6"],
        ["sex,n", "male,4", "female,5", "Total,9", "male,3", "female,3", "Total,6"],
        [*SHOPS, "Total Energies,99,1"],
        [*SHOPS, "Total,99,1"],
        [*SHOPS, "", "Source Naturals,3,"],
        [*SHOPS, "Notes 5pk,,"],
        ["client,a,b", "alpha,tbd,tbd", *(f"c{i},{i},1" for i in range(9))],
        ["client,a,b", "alpha,soon,later", *(f"c{i},{i},1" for i in range(9))],
        ["a,b", "pending,unknown", *(f"{i},1.5" for i in range(9))],
        [",a,b", "0,oops,1.5", *(f"{i},{i},1.5" for i in range(1, 9))],
        ["land,2019,2020", "Aruba,,", "Peru,1.5,2", "Chad,3.5,1", "Mali,1,2.5"],
        ["0,1,2", "5.5,1,2", "3.5,x,1", "0,1,2", "4.5,1,1"],
        ["#,item,n", "#1,a,3", "#2,b,4", "3,c,5", "4,d,6"],
        ["item,n,price", "Crest,1,3.50", "Colgate Total,1,4.25", "Oral-B,2,7.50", "Elmex,3,5.10"],
        ["day,payee,y", "2024-01-02,rent,50.00", "2024-01-03,TOTAL ACCESS PARIS,50.00", "2024-01-04,shop,12.10"],
        ["name,a,b,c", "Bob Smith,DNF,DNS,DQ", *(f"r{i},{i},1,2" for i in range(9))],
        ["title,genre,a", *(f"t{i},drama,{i}" for i in range(9)), "End of Watch,drama,"],
        ["client,kind,a", *(f"t{i},old,{i}" for i in range(9)), "Created by Design Ltd,new,"],
        ["y", "1", "2", "3", "tbd"],
        ["y", "1", "", "", "", "2", "", "", "3"],
    ],
    ids=lambda lines: lines[-1] if lines[0] in ("shop,units,price", "y") else lines[1],
)
def test_possible_data_row_is_not_skipped(read_content, lines):
    blank_line_count = lines.count("") * ("," in lines[0])
    assert len(read_content(lines)) == len(lines) - 1 - blank_line_count


@pytest.mark.parametrize(
    ("leading_lines", "trailing_lines"),
    [
        ([], ["Total,57,"]),
        ([], ["Grand total,57,2.31"]),
        ([], [",57,9.25"]),
        ([], ["All shops,57,9.25"]),
        ([], ["Total,57,9.25", "Average,14.25,2.31"]),
        ([], ["Total,57,9.25", "", "Source: the tills,,", "Figures are before tax,,"]),
        (["Total,57,9.25"], []),
        ([",57,9.25"], []),
        ([], ["Total: Account,57,9.25", "Total: Search,30,4", "Total: Display,27,5.25"]),
    ],
)
@pytest.mark.parametrize("columns", [None, ["price"]])
def test_verified_totals_are_skipped_for_any_column_selection(
    read_content, leading_lines, trailing_lines, columns, caplog
):
    lines = [SHOPS[0], *leading_lines, *SHOPS[1:], *trailing_lines]
    assert read_content(lines, columns=columns)["price"].tolist() == [2.5, 1.5, 3.25, 2]
    assert "keep_rows=True" in caplog.text
    assert len(read_content(lines, keep_rows=True)) == len(list(filter(None, lines))) - 1


def test_subtotals_are_skipped(read_content):
    lines = ["region,y", "East,1", "East,5", "East Total,6", "West,2", "West,9", "West Total,11", "Grand Total,17"]
    assert read_content(lines)["y"].tolist() == [1, 5, 2, 9]


def test_grand_total_verifies_subtotals_with_same_label(read_content, caplog):
    lines = ["region,item,y", "E,a,1", "E,b,5", "E,Total,6", "W,a,2", "W,b,9", "W,Total,11"]
    assert read_content([*lines, "Grand Total,,17"])["y"].tolist() == [1, 5, 2, 9]
    assert len(read_content(lines)) == 6
    assert "cannot be proven" in caplog.text


def test_total_includes_items_named_total(read_content):
    assert read_content(["item,y", "Crest,4", "Colgate Total,4", "Elmex,3", "Total,11"])["y"].tolist() == [4, 4, 3]


def test_total_tolerates_rounding_error(read_content):
    assert len(read_content(["shop,y", *(f"s{i},{500 + i}" for i in range(30)), "Total,15437"])) == 30


@pytest.mark.parametrize(
    ("leading_lines", "trailing_lines"),
    [([" id | y", "----+----"], ["(9 rows)"]), (["id|y"], ["__________", "Own figures", "(C)opyright 2024"])],
)
def test_horizontal_rules_are_skipped(read_content, leading_lines, trailing_lines):
    assert read_content([*leading_lines, *(f" {i} | {i}.5" for i in range(9)), *trailing_lines]).shape == (9, 2)


def test_total_is_verified_across_chunks(read_content, small_buffers):
    lines = ["shop;y", *(f"s{i % 7};{i % 10},5" for i in range(50_000))]
    assert [len(read_content([*lines, f"Summe;{total},0"])) for total in (250_000, 240_000)] == [50_000, 50_001]


def test_malformed_line_among_hash_rows_is_error(read_content):
    for row_index in (5, 99):
        lines = [
            "order,note,a",
            *(f"#{i},{'fragile, urgent' if i == row_index else 'none'},{i % 9}" for i in range(100)),
        ]
        with pytest.raises(FuzzytxError, match=f"line {row_index + 2} has 4 fields"):
            read_content(lines)


@pytest.mark.parametrize("comment", ["# checked", "# checked,,", "# checked by ann, bob, cy"])
def test_comment_between_rows_is_skipped_with_notice(read_content, comment, caplog):
    assert len(read_content([*SHOPS[:3], comment, *SHOPS[3:]])) == 4
    assert "line 4 is skipped as a comment" in caplog.text


def test_compact_pivot_table_is_rejected(read_content):
    lines = [
        "Row Labels,Sum of units",
        "East,100",
        "tea,60",
        "jam,40",
        "West,35",
        "tea,20",
        "jam,15",
        "Grand Total,135",
    ]
    with pytest.raises(FuzzytxError, match="2 times the total on line 8"):
        read_content(lines)
    assert len(read_content(lines, keep_rows=True)) == 7


@pytest.mark.parametrize("ending", ['"Grand\ntotal",66\n', '\n"Source: our\nown books"\n'])
def test_multiline_total_or_footer_is_skipped(tmp_path, ending):
    (tmp_path / "t.csv").write_text("shop,units\n" + "".join(f"s{i},{i}\n" for i in range(1, 12)) + ending)
    assert fuzzytx.read_table(tmp_path / "t.csv")["units"].tolist() == list(range(1, 12))
