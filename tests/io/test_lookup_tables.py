import pytest
from rankreg.errors import InputError
from rankreg.io.lookup_tables import read_label_names

NAMES = {17: "Hippocampe, tête", 53: "Area 4"}
TABLES = {
    "csv": 'label,name\n17,"Hippocampe, tête"\n53,Area 4\n99,other\n',
    "spreadsheet": "My labels;;\r\n;;\r\n Name ;Notes;Label ID\r\nHippocampe, tête;x;17,0\r\nArea  4;;53\r\n;;\r\n",
    "bids": "index\tname\tabbreviation\n17\tHippocampe, tête\tH\n53\tArea 4\tA\n",
    "label as the name": 'Index,Label\n17,"Hippocampe, tête"\n53,Area 4\n',
    "rows counted": 'index,label,name\n0,17,"Hippocampe, tête"\n1,53,Area 4\n',
    "no header": '"17","Hippocampe, tête"\n53, Area 4,\n',
    "no header, tabs": "17\tHippocampe, tête\n53\tArea 4\n",
    "no header, spaces": "17 Hippocampe, tête\n53   Area 4\n",
    "freesurfer": "#No. Label Name: R G B A\n\n0 Unknown 0 0 0 0\n"
    "17  Hippocampe, tête  220 216 20  0\n53\tArea 4 1 2 3 0 # x\n",
    "itk-snap": '####\n# IDX -R- -G-\n  0 0 0 0  0 0 0 "Clear Label"\n 17 255 0 0  0.5 1 1 "Hippocampe, tête"\n'
    ' 53 0 255 0  1 1 1  "Area 4"\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("kind", TABLES)
def test_tables_as_they_are_saved_give_the_same_names(tmp_path, kind, encoding):
    (tmp_path / "table").write_bytes(TABLES[kind].encode(encoding))
    assert read_label_names(tmp_path / "table", {17, 53, 54}) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "holds no labels"),
        ("a,b\n17,x\n", "no header row names"),
        ("label,name\n17.5,x\n", "line 2: label must be a whole number"),
        ("label,name\n17,x\n17,y\n", "line 3: label 17 is 'y' here and 'x' above"),
        ("17,MUSE_17,x\n", "add a header"),
        ("17 x\nstray words\n", "line 2: 'stray words'"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=message):
        read_label_names(tmp_path / "table", {17})
