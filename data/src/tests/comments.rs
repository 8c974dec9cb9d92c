use super::*;

#[test]
fn comments_may_stand_anywhere() {
    let texts = [
        "# typed in\n1.5 2 0\n3.5 4 1\n5.5 6 0\n",
        "# one\n#two\n1.5 2 0\n# 9 9 9\n3.5 4 1 # checked twice\n  # \"odd quote\n5.5 6 0 #x\n#",
        "1.5 2 0 # a\n3.5 4 1 # b c\n5.5 6 0 # d\n",
        "# sizes, in feet, \"roughly\na,b,c\n1.5,2,0\n#9,9\n3.5,4,1  # sure, really\n5.5,6,0\n",
        "# made on Monday by me\n# a b c\n1.5 2 0\n3.5 4 1\n5.5 6 0\n# the end\n",
        "# not, a, header\na,b,c\n1.5,2,0\n3.5,4,1\n5.5,6,0\n",
        "a\tb\tc\n1.5\t2\t0\t# fine\n# so far\n3.5\t4\t1\n5.5\t6\t0\n",
    ];
    for text in texts {
        let frame = read(text, "").unwrap_or_else(|error| panic!("{text}{error}"));
        assert_eq!(numbers(&frame), [1.5, 2.0, 3.5, 4.0, 5.5, 6.0], "{text}");
        assert_eq!(spelt_labels(&frame), ["0", "1", "0"], "{text}");
        let schema = frame.schema.as_ref().unwrap();
        assert!(!schema.has_header || schema.columns == ["a", "b", "c"], "{text}");
        assert_says(&frame.notes, "skipped a comment");
    }
}

#[test]
fn a_value_may_have_a_hash() {
    let first_column = |text: &str| {
        let frame = read(text, "").unwrap_or_else(|error| panic!("{text}{error}"));
        frame.schema.unwrap().categories.into_values().next().unwrap().join("|")
    };
    assert_eq!(first_column("ink,label\n#f00,1\nnone,0\n# a remark\n#0f0,0\n"), "#f00|none|#0f0");
    assert_eq!(first_column("#f00,1.5,1\n#0f0,2.5,0\n#f00,3.5,0\n"), "#f00|#0f0");
    assert_eq!(first_column("a,flat,label\n1,12 #3,0\n2,B # 4,1\n"), "12 #3|B # 4");
    assert_eq!(first_column("1\t#f00\t0\n2\t#0f0\t1\n"), "#f00|#0f0");
    assert_eq!(first_column("seed,label\n# 1,0\ntop,1\nlow,1\n"), "# 1|top|low");

    let frame = read("#,\"x, y\",label\n1,5,a\n#N/A,6,b\n3,7,a\n", "missing=fill").unwrap();
    assert_eq!(
        (frame.rows, &frame.schema.unwrap().columns[..2]),
        (3, &["#".into(), "x, y".into()][..])
    );
}

#[test]
fn a_line_as_wide_as_the_table_is_a_row() {
    for id in ["#72", "#####", "#SPILL!", "# 72", "#"] {
        let frame = read(format!("id,a,label\n71,1,x\n{id},2,y\n73,3,x\n"), "ignore=id").unwrap();
        assert_eq!(numbers(&frame), [1.0, 2.0, 3.0], "{id}");
    }
    let text = "item,a,label\nage,1,x\n# of cars,2,y\n# checked, twice, today\nage,3,x\n";
    assert_eq!(spelt_labels(&read(text, "").unwrap()), ["x", "y", "x"]);
}

#[test]
fn the_release_knew_no_comments() {
    let options = options("categorical=a");
    let mut reading = Reading::new(&options, Purpose::NewModel);
    let text = "item,a,label\nage,1,x\n# of cars,few,y\nage,3,x\nage,4,y\n";
    let rows = [0, 1].map(|revision| {
        reading.revision = revision;
        reading.read(&input(text).unwrap().main, None).unwrap().rows
    });
    assert_eq!(rows, [4, 3]);
}
