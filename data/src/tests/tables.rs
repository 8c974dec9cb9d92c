use super::files::{gzip, utf16};
use super::*;

const CLEAN: &str = "\
width,price,colour,label
1.5,1200.25,rosé,cat
-2.25,3400.5,blue,dog
0.125,99.75,rosé,cat
3.5,12000.5,green,dog
";

fn each_line(change: impl Fn(usize, &str) -> String) -> String {
    CLEAN.lines().enumerate().map(|(index, line)| change(index, line) + "\n").collect()
}

#[test]
fn a_clean_table_is_standardized_and_one_hot_encoded() {
    let frame = read(CLEAN, "").unwrap();
    let wanted = [1.5, 1200.25, 0., -2.25, 3400.5, 1., 0.125, 99.75, 0., 3.5, 12000.5, 2.];
    assert_eq!(numbers(&frame), wanted);
    assert_eq!(spelt_labels(&frame), ["cat", "dog", "cat", "dog"]);

    let text = "a,same,colour,label\n1,7,red,y\n5,7,blue,x\n";
    let (features, targets) = encode(&load_all(text, "").unwrap(), text, "").unwrap();
    assert_eq!(features, [-1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 1.0]);
    assert_eq!(targets, Targets::Classes(vec![1, 0]));
}

#[test]
fn tables_as_people_save_them_read_like_the_clean_one() {
    let german = CLEAN.replace(',', ";").replace('.', ",");
    let quoted = each_line(|_, line| format!("\"{}\"", line.replace(',', "\", \"")));
    let index = |name: &'static str| {
        each_line(move |row, line| {
            format!("{},{line}", if row == 0 { name.into() } else { (row - 1).to_string() })
        })
    };
    let texts = [
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace("rosé,cat\n-", "rose\u{301},cat\n\u{2212}"),
        CLEAN.replace("1200.25", "\"1,200.25\"").replace("1.5", "15e-1"),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        format!("Pets, by size\n\n{CLEAN}"),
        format!("Pets,,,\nRows,4,,\n,,,\n{CLEAN}"),
        format!("sep=;\n{german}"),
        german.replace("12000,5", "12.000,5").replace("3400,5", "3\u{a0}400,5"),
        quoted.replace('.', ","),
        quoted,
        index(""),
        index("Unnamed: 0"),
        each_line(|row, line| if row == 0 { line.into() } else { format!("\"{row}\",{line}") }),
    ];
    let others = [
        gzip(CLEAN.as_bytes()),
        encoding_rs::WINDOWS_1252.encode(&german).0.into_owned(),
        utf16(&format!("\u{feff}{german}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
    ];
    let clean = load_all(CLEAN, "").unwrap();
    for bytes in texts.into_iter().map(String::into_bytes).chain(others) {
        let text = String::from_utf8_lossy(&bytes);
        let data = load_all(&bytes, "").unwrap_or_else(|e| panic!("{text}{e}"));
        assert_eq!((data.checksum, &data.recipe), (clean.checksum, &clean.recipe), "{text}");
    }
}

#[test]
fn a_header_is_told_from_a_row() {
    let cases = [
        ("1.5,2,cat\n2.5,3,dog\n", false),
        ("1,5;2,5;0\n2,5;3,5;1\n", false),
        ("0,1,2\n3,1,0\n", false),
        ("1.5e+00 -2.0e+00 1\n  2.5   3  0 \n", false),
        ("x,s,e\nx,y,p\nb,s,e\n", false),
        ("cap,skin,edible\nx,y,p\nb,s,e\n", true),
        ("0,1,2\n0.5,1.5,1\n0.25,2.5,0\n", true),
        ("0,1,label\n5,1,cat\n2,2,dog\n", true),
        ("2019,2020,sales\n5,1,7\n2,2,8\n", true),
        ("# a b c\n1 2 3\n4 5 6\n", true),
    ];
    for (text, has_header) in cases {
        let frame = read(text, "").unwrap_or_else(|error| panic!("{text}{error}"));
        let rows = text.lines().count() - usize::from(has_header);
        assert_eq!((frame.rows, frame.width), (rows, 2), "{text}");
        assert_eq!(frame.notes[0].text.contains("the first row for data"), !has_header, "{text}");
    }
    assert_eq!(read("7,5,3\n1,2,3\n", "header=yes").unwrap().rows, 1);
    assert_eq!(read("a,b\nc,d\n", "header=no").unwrap().rows, 2);
}

#[test]
fn the_label_is_chosen_by_name_by_index_or_by_default() {
    let label = |header: &str, words| {
        spelt_labels(&read(format!("{header}\n1,2,3\n"), words).unwrap()).join(" ")
    };
    assert_eq!(label("a,b,c", ""), "3");
    assert_eq!(label("a,Target,c", ""), "2");
    assert_eq!(label("class,label,c", ""), "2");
    assert_eq!(label("a,b,c", "label=A"), "1");
    assert_eq!(label("a,b,c", "label=1"), "2");
    assert_eq!(label("a,b,c", "label=-3"), "1");
    assert_eq!(label("a,b,c", "label=c,a"), "3 1");
    assert_eq!(label("a,b,c", "ignore=c"), "2");
    assert_refused(read(CLEAN, "label=size"), "no column \"size\" among the 4: width, price");
}

#[test]
fn faults_are_reported_with_their_line_and_column() {
    let with = |cell: &str| CLEAN.replace("99.75", cell);
    let cases = [
        (with(""), "line 4, column \"price\": the value is missing"),
        (with("N/A").replace('\n', "\r\n\r\n"), "line 7, column \"price\": the value is missing"),
        (
            with("about 9").replace("blue", "\"dark\nblue\""),
            "line 5, column \"price\": \"about 9\" is not",
        ),
        (with("inf"), "\"inf\" is not a number"),
        (with("1e39"), "too large"),
        (with("\"1,234\""), "line 4, column \"price\": \"1,234\" is ambiguous"),
        (
            with("99,75"),
            "line 4: the row that starts with \"0.125\" has 5 fields, but the table has 4",
        ),
        (with("\"99"), "line 4 opens a quote"),
        (
            CLEAN.replace("green,dog", "green"),
            "line 5: the row that starts with \"3.5\" has 3 fields",
        ),
        (CLEAN.replace("green,dog", "green,"), "line 5, column \"label\": the value is missing"),
        (CLEAN.replace("price", "width"), "two columns are called \"width\""),
        ("a;b\n1.234;0\n2.500;1\n".into(), "line 2, column \"a\": \"1.234\" is ambiguous"),
        ("1,x,3\n1,2,3\n4,5,6\n7,8,9\n".into(), "line 1, column 1 (counting from 0)"),
        ("a,b\n1,5,2,5\n3,5,4,5\n".into(), "line 1 has 2 fields, but the rows below it have 4"),
        ("a,b\n$5,0\n$6.50,1\n".into(), "numbers with a unit or sign, like \"$5\""),
        ("who,a,b\nann,1,2\nbo,3,4\nTotal,4,6\n".into(), "line 4: this is a row of totals"),
        ("a,label\n".into(), "a header but no rows"),
        (format!("{CLEAN}\u{feff}{CLEAN}"), "line 6: the header is repeated"),
        ("\n \n".into(), "only blank lines"),
    ];
    for (text, words) in cases {
        assert_refused(read(text, ""), words);
    }
    let many: String = (0..1001).map(|row| format!("name{row},{}\n", row % 2)).collect();
    assert_refused(read(format!("who,label\n{many}"), ""), "more than the limit of 1000");
    let sparse: String = (0..11).map(|row| format!("{row}.5,0\n-,1\n-,1\n")).collect();
    assert_refused(read(format!("a,label\n{sparse}"), ""), "\"-\" is not a number");
}

#[test]
fn values_that_look_alike_are_pointed_out() {
    let notes = read(CLEAN.replace("green,dog", "green,Dog."), "").unwrap().notes;
    assert_says(&notes, "line 5, column \"label\": \"Dog.\" is taken to differ from \"dog\"");
}

#[test]
fn options_settle_what_a_file_leaves_open() {
    let text = "a;b\n1.234;0\n2.500;1\n";
    assert_eq!(numbers(&read(text, "decimal=,").unwrap()), [1234.0, 2500.0]);
    assert!((numbers(&read(text, "decimal=.").unwrap())[0] - 1.234).abs() < 1e-6);
    let codes = load_all("zip,b\n10115,0\nNA,1\n80331,1\n", "categorical=zip").unwrap();
    assert_eq!(codes.training.width(), 3);
}

#[test]
fn missing_values_are_filled_or_dropped() {
    let text = "a,colour,label\n1,red,x\n,,y\n5,blue,y\n3,red,\n";
    let dropped = read(text, "missing=drop").unwrap();
    assert_eq!((numbers(&dropped), dropped.dropped), (vec![1.0, 0.0, 5.0, 1.0], vec![1, 3]));
    let data = load_all(text, "missing=fill").unwrap();
    let (features, _) = encode(&data, text, "missing=fill").unwrap();
    assert_eq!(features, [-1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0]);
}

#[test]
fn what_was_filled_or_dropped_is_counted_by_column() {
    let text = "age,ticket,label\n,11,x\n30,A/5,y\n,13,y\n40,14,x\n";
    let notes = |words| lines(&read(text, words).unwrap().notes[1..]);
    let warning = "warning: file: line 3, column \"ticket\": \"A/5\" is not a number, so it is \
                   treated as missing";
    assert_eq!(notes("missing=fill"), ["file: filled in 3 values: 2 in age, 1 in ticket", warning]);
    let dropped = "file: dropped 3 rows for missing values: 2 in age, 1 in ticket";
    assert_eq!(notes("missing=drop"), [dropped, warning]);
}

#[test]
fn categorical_is_advised_only_where_it_helps() {
    let advises = |error: crate::Error| error.to_string().contains("categorical");
    let of_training = |from, to| advises(read(CLEAN.replace(from, to), "").err().unwrap());
    assert!(of_training("blue", "NA") && of_training("99.75", "low"));
    assert!(!of_training("blue", "") && !of_training("99.75", "NA"));
    let later = CLEAN.replace("99.75", "low");
    assert!(!advises(encode(&load_all(CLEAN, "").unwrap(), later, "").unwrap_err()));
}

#[test]
fn columns_that_identify_rows_are_pointed_out() {
    let row = |id| format!("{id},guest {id},town {},{},{}\n", id % 9, id * id, id % 2);
    let text = format!("id,name,town,fare,label\n{}", (1..30).map(row).collect::<String>());
    let notes = lines(&read(&text, "").unwrap().notes);
    assert!(
        matches!(&notes[1..], [id, name] if id.contains("\"id\": it counts the rows")
            && name.contains("\"name\": it has few values that recur")),
        "{notes:?}"
    );
    assert_eq!(read(text, "ignore=id categorical=name").unwrap().notes.len(), 1);
}

#[test]
fn a_large_offset_costs_no_digits() {
    let text = "time,label\n1700000000000.25,x\n1700000000000.75,y\n";
    assert_eq!(encode(&load_all(text, "").unwrap(), text, "").unwrap().0, [-1.0, 1.0]);
}

#[test]
fn only_the_training_rows_are_standardized_from() {
    let text: String = (0..20).map(|row| format!("{},{}\n", 1 << row, row % 2)).collect();
    let folder = files::folder(&[("file", text.into_bytes())]);
    let data = load(&folder.path().join("file"), "").unwrap();
    assert_eq!((data.training.rows(), data.validation.map(|set| set.rows())), (16, Some(4)));
    // Each row is one bit of the sum.
    assert_eq!(((data.recipe.origins()[0] * 16.0).round() as u32).count_ones(), 16);
}

#[test]
fn rows_past_the_sample_are_read_as_exactly_as_by_the_standard_library() {
    let random = warpmill_formulas::random::Sequence::new(1);
    let spell = |at: u64| match (at % 4, random.normal::<f64>(at) * 1e3) {
        (0, x) => format!("{x:.0}"),
        (1, x) => format!("{x:.7}"),
        (2, x) => format!("{x:e}"),
        (_, x) => format!("{x}"),
    };
    let cells: Vec<String> = (0..20_000).map(spell).collect();
    let wanted: Vec<f64> = cells.iter().map(|cell| cell.parse().unwrap()).collect();
    for mark in [".", ","] {
        let text: String =
            cells.iter().map(|cell| format!("1;{}\r\n", cell.replace('.', mark))).collect();
        assert!(read(text, "").unwrap().labels.unwrap().values == wanted, "with {mark}");
    }
}

#[test]
fn percentages_are_fractions() {
    for text in ["a,b\n0%,x\n12.07%,y\n-0.5 %,x\n", "a;b\n0 %;x\n12,07\u{a0}%;y\n-0,5%;x\n"] {
        let frame = read(text, "").unwrap();
        assert_eq!(numbers(&frame), [0.0, 0.1207, -0.005].map(|x: f32| f64::from(x)));
        assert_says(&frame.notes, "read as fractions");
    }
    let labels = read("a,b\n1,12.07%\n2,3%\n", "").unwrap().labels.unwrap();
    assert_eq!(labels.values, [0.1207, 0.03]);
    let bands = load_all("a,b\n1,5%\n2,10%\n3,5%\n4,10%\n", "").unwrap();
    assert_eq!(bands.recipe.classes(), ["10%", "5%"]);
}

#[test]
fn a_run_of_gaps_does_not_settle_a_columns_type() {
    // The longer file is a pipe, which cannot be read again.
    for (gaps, is_pipe) in [(1200, false), (30_000, true)] {
        let start = format!("a;code;size;label\n1;7;;x\n{}", "2;NA;;y  \n".repeat(gaps));
        let text = start + &"3;red;1,5;x\n4;blue;2,25;y\n".repeat(15);
        assert_eq!(input(&text).unwrap().main.features.is_pipe(), is_pipe);
        let frame = read(&text, "missing=fill").unwrap();
        assert_eq!(frame.schema.as_ref().unwrap().categories[&1], ["7", "red", "blue"]);
        assert_eq!(frame.value(frame.rows - 1, 2), 2.25);
    }
}

#[test]
fn dates_as_text_are_pointed_out() {
    let dates = [
        "2031-05-09",
        "9.5.31",
        "05/09/2031 7:15",
        "2031-05-09T07:15:00Z",
        "May 9, 2031",
        "9-Sep-31",
        "07:15",
    ];
    for date in dates {
        let notes = read(format!("when,label\n\"{date}\",x\n\"{date}\",y\n"), "").unwrap().notes;
        assert_says(&notes, "warning: file: column \"when\": its dates or times");
    }
    for other in ["10.0.0.1", "1.2.3", "May", "A-12-2031"] {
        let notes = read(format!("what,label\n{other},x\n{other},y\n"), "").unwrap().notes;
        assert!(!notes.iter().any(Message::is_warning), "{other}");
    }
}

#[test]
fn a_last_column_of_gaps_is_not_cut_off() {
    let data = load_all("0,1,10\n1,3,30\n", "label=0").unwrap();
    assert_eq!(encode(&data, "1,3,\n0,1,\n", "missing=fill").unwrap().0, [1.0, 0.0, -1.0, 0.0]);
    assert_eq!(encode(&data, "1,3,10,\n", "").unwrap().0, [1.0, -1.0]);

    let late = format!("{}1,2.5,7\n", "0,1.5,\n".repeat(1200));
    let frame = read(late, "label=0 missing=fill").unwrap();
    assert_eq!((frame.rows, frame.width, frame.value(1200, 1)), (1201, 2, 7.0));
    assert_eq!(numbers(&read("1.5,0,\n2.5,1,\n", "").unwrap()), [1.5, 2.5]);
}

#[test]
fn percentages_that_meet_bare_numbers_are_warned_about() {
    let table = |[one, other]: [&str; 2]| format!("a,label\n{one},x\n,x\n{other},y\n");
    let (bare, percent) = (["12", "40.5"], ["12%", "40.5%"]);
    let mixed = read(table(["12", "40.5%"]), "missing=fill").unwrap();
    assert_says(&mixed.notes, "line 4, column \"a\": it has both percentages and bare numbers");
    for (first, later) in [(bare, bare), (bare, percent), (percent, bare), (percent, percent)] {
        let validation = Some(Validation::Input(input(table(later)).unwrap().into()));
        let how = TrainingOptions { validation, ..Default::default() };
        let notes = lines(&load_bytes(table(first), "missing=fill", how).unwrap().notes);
        assert_eq!(notes.iter().any(|it| it.contains("bare numbers")), first != later, "{notes:?}");
    }
}
