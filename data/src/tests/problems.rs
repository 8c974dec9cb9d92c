//! What is said about a file that cannot be read.

use zip::CompressionMethod::Stored;

use super::files::{floats, npz, zip};
use super::*;
use crate::{ErrorKind, Setting};

#[test]
fn all_of_a_tables_problems_are_reported_at_once() {
    let row = |row: usize| {
        let (delay, late) = if row % 400 == 7 { ("NA", "") } else { ("5", "no") };
        let extra = if row == 500 { ",9" } else { "" };
        format!("{delay},N{row},${row},at {row}h,{late}{extra}\n")
    };
    let text = format!("delay,plane,fare,slot,late\n{}\"", (0..1100).map(row).collect::<String>());
    let error = read(text, "").err().unwrap();
    let found = error.problems().iter().map(|it| (it.kind().unwrap(), it.line(), it.column()));
    let wanted = [
        (ErrorKind::Value, None, Some("fare")),
        (ErrorKind::Layout, Some(502), None),
        (ErrorKind::TooLarge, Some(1002), Some("plane")),
        (ErrorKind::TooLarge, Some(1002), Some("slot")),
        (ErrorKind::Value, Some(9), Some("delay")),
        (ErrorKind::Value, Some(9), Some("late")),
        (ErrorKind::Layout, None, None),
    ];
    assert_eq!(found.collect::<Vec<_>>(), wanted, "{error}");
    let lines =
        error.worded(|setting| if setting == Setting::Ignore { "IGNORE" } else { "OTHER" }.into());
    assert!(
        lines[2].ends_with("different texts") && lines[3].ends_with("leave it out with IGNORE")
    );
    assert!(
        lines[4].contains("(\"NA\") (the first of 3); fill or drop such rows with OTHER or OTHER")
    );
}

#[test]
fn a_fault_of_many_columns_takes_few_lines() {
    let mut values = [f32::NAN; 60];
    values[..30].fill(1.0);
    let error =
        read(npz(floats("2, 30", &values), floats("2", &[0.0, f32::NAN])), "").err().unwrap();
    assert_eq!(error.problems().len(), 10, "{error}");
    assert_says(error.problems(), "the same goes for 22 more columns");
}

#[test]
fn every_option_that_names_no_column_is_reported() {
    let error = read("a,b\n1,2\n", "label=c ignore=d").err().unwrap();
    assert_eq!((error.kind(), error.problems().len()), (ErrorKind::Options, 2));
    assert_refused(read("1998,1999\n0.5,1.5\n", "label=1999"), "names the columns, say `header");
}

#[test]
fn formats_that_are_not_read_are_named() {
    let sparse = ["data", "row", "col", "format", "shape"].map(|name| format!("{name}.npy"));
    let sparse: Vec<_> = sparse.iter().map(|name| (&**name, floats("1", &[0.0]))).collect();
    let cases = [
        (format!("{}\n@RELATION r\n@DATA\n1,a\n", "% remark\n".repeat(200)).into_bytes(), "ARFF"),
        (b"# made up\n2 3:1 9:0.5\n0\n1,2 qid:4 1:-2e3 # x\n".to_vec(), "libsvm"),
        (zip(&sparse, Stored), "SciPy sparse matrix"),
    ];
    for (file, name) in cases {
        let error = read(file, "").err().unwrap();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(name),
            "{error}"
        );
    }
    let absent = Input::open("no such file").unwrap_err();
    assert_eq!(absent.kind(), ErrorKind::Io(std::io::ErrorKind::NotFound));
}

#[test]
fn a_row_of_totals_is_named_whatever_its_first_column_is_for() {
    let table = |label| format!("id,a,label\nk1,1,2.5\nk2,3,1.5\nTotal,4,{label}\n");
    assert_says(
        read(table(""), "ignore=id").err().unwrap().problems(),
        "line 4: this is a row of totals",
    );
    assert_says(
        &read(table("4"), "ignore=id").unwrap().notes,
        "line 4: this looks like a row of totals",
    );
}

#[test]
fn a_repeated_name_or_a_misspelt_option_hides_no_other_problem() {
    let error = read("a,a,label\n1,2,x\n3,4,y,9\n5,6,x\n", "ignore=b").err().unwrap();
    for words in ["two columns are called", "there is no column \"b\"", "has 4 fields"] {
        assert_says(error.problems(), words);
    }
}
