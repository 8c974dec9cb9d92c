//! Dates and times: their spellings, their order and their inputs.

use super::auto::{auto, inputs, load_auto, predictor, table};
use super::*;
use crate::dates::seconds;
use crate::{DateOrder, Value};

/// A table whose one input has these dates.
fn column(dates: &[&str]) -> String {
    table("when", dates.len(), |row| dates[row].into())
}

fn description(data: &TrainingData) -> String {
    data.recipe.describe().remove(0).1
}

#[test]
fn spellings_of_one_time_agree() {
    // date -u -d 2024-03-25 +%s
    let (midnight, evening) = (1_711_324_800.0, 19.5 * 3600.0);
    let days = "2024-03-25|2024/3/25|25/03/2024|3/25/2024|25.03.24|25-Mar-24|Mar 25, 2024|\
                Monday, 25th of March 2024|2024 MAR 25|2024年3月25日|2024-03-24 24:00";
    let times = "2024-03-25T19:30|2024-03-25 19:30:00.000000000|2024-03-25T19:30:00Z|\
                 2024-03-25T20:30:00+01:00|2024-03-26 01:00:00,0 +0530|3/25/2024 7:30 PM|\
                 Mon, 25 Mar 2024 19:30:00 GMT|March 25, 2024 at 2:30pm UTC-5";
    let cases = [
        (days, midnight),
        (times, midnight + evening),
        ("19:30|7:30:00 pm", evening),
        ("12:00 AM|1970-01|Jan 1970|1/1970", 0.0),
    ];
    for (texts, time) in cases {
        texts.split('|').for_each(|text| assert_eq!(seconds(text, None), Ok(time), "{text}"));
    }
    let others = "2023-02-29|13/13/2024|May|May 5|1-2|10.0.0.1|555-12-3456|1:2|25:00|13:00 pm|\
                  a:b|:|12:30+|12:30+é1é|2024-03-25 x|1.2.3|3/4|99999999999-1-1";
    others.split('|').for_each(|text| assert!(seconds(text, None).is_err(), "{text}"));
}

#[test]
fn only_the_parts_that_vary_are_inputs() {
    for (dates, parts, width) in [
        (&["2024-01-01", "2024-01-02"][..], "as a number, weekday", 3),
        (&["2024-01-01", "2024-02-01"], "as a number, day of the year", 3),
        (&["2023-07-01", "2024-07-01"], "as a number", 1),
        (&["09:00", "17:30", ""], "as a number, time of day; gaps are marked", 4),
        (&["2024-01-01", "2024-03-02 10:00"], "day of the year, weekday, time of day", 7),
    ] {
        let data = load_auto(column(dates), "");
        assert!(description(&data).ends_with(parts), "{}", description(&data));
        assert_eq!(data.recipe.inputs(), width);
    }
    let declared = load_auto(column(&["2024-01-01", "2024-01-02"]), "categorical=when");
    assert!(description(&declared).starts_with("text"));
}

#[test]
fn the_calendar_is_exact_over_centuries() {
    let data = load_auto(column(&["1800-01-01 01:00", "2024-03-02 10:00", "2020-05-05"]), "");
    let weekday = |time| inputs(&data, "when", time)[3..5].to_vec();
    assert_eq!(weekday("1801-01-04 23:59:59"), weekday("2024-03-24"));
    assert_ne!(weekday("1801-01-04 23:59:59"), weekday("1801-01-05"));
    assert_eq!(inputs(&data, "when", "1801-01-04 06:00")[5], 1.0);
}

#[test]
fn the_whole_column_decides_the_order_and_the_model_keeps_it() {
    let late = table("when", 1500, |row| format!("{}/02/2024", if row < 1499 { 3 } else { 13 }));
    let data = load_auto(late, "");
    assert!(!data.notes.iter().any(Message::is_warning), "{:?}", data.notes);
    assert_eq!(inputs(&data, "when", "04/02/2024"), inputs(&data, "when", "2024-02-04"));
    let predict = |data, text| predictor(data).predict(&[[Value::Text(text)]]);
    assert_refused(predict(&data, "02/13/2024"), "does not fit the column's order, day/month/year");
    assert_says(predict(&data, "soon").unwrap().notes(), "\"soon\" is not a date");
    assert_says(predict(&data, "2030-01-01").unwrap().notes(), "the date is far outside");

    let iso = load_auto(column(&["2024-01-01", "2024-03-02"]), "");
    assert_refused(predict(&iso, "01/02/2024"), "`date_order`");
    assert_eq!(inputs(&iso, "when", "13/02/2024"), inputs(&iso, "when", "2024-02-13"));
    let mixed = column(&["13/01/2024", "14/01/2024", "01/15/2024"]);
    assert_refused(load_bytes(mixed, "", auto()), "line 4");
}

#[test]
fn an_ambiguous_order_is_reported_and_can_be_given() {
    let ambiguous = column(&["03/04/2024", "05/06/2024"]);
    assert_says(&load_auto(&ambiguous, "").notes, "are ambiguous, and are read as month/day/year");
    let monthly = load_auto(column(&["01/02/2024", "01/03/2024"]), "");
    assert_says(&monthly.notes, "are ambiguous, and are read as day/month/year");
    let short = table("when", 28, |row| format!("24-02-{:02}", row + 1));
    assert_says(&load_auto(short, "").notes, "are ambiguous, and are read as year/month/day");

    let read = ReadOptions { date_order: Some(DateOrder::DayFirst), ..ReadOptions::default() };
    let given = TrainingData::load(input(&ambiguous).unwrap(), &read, auto()).unwrap();
    for data in [given, load_auto(ambiguous.replace('/', "."), "")] {
        assert!(!data.notes.iter().any(Message::is_warning), "{:?}", data.notes);
        assert_eq!(data.checksum, load_auto(column(&["2024-04-03", "2024-06-05"]), "").checksum);
    }
}

#[test]
fn a_cell_that_is_no_date_is_a_gap() {
    let table =
        table(
            "when",
            20,
            |row| if row == 4 { "soon".into() } else { format!("2024-01-{}", row + 1) },
        );
    let data = load_auto(&table, "");
    assert_says(&data.notes, "line 6, column \"when\": \"soon\" is not a date");
    assert_eq!(inputs(&data, "when", "NA"), [0.0, 0.0, 0.0, 1.0]);
    assert_says(&load_auto(&table, "missing=drop").notes, "read 19 rows");
    assert_refused(load_bytes(&table, "missing=error", auto()), "is not a date");
}
