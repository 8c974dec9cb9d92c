//! Finding the text columns that hold dates, and their order of day and month.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::spelling::Written;
use crate::DateOrder::{self, DayFirst, MonthFirst, YearFirst};
use crate::frame::{Cells, Frame};
use crate::gaps::{Cell, Gap, Gaps, Role};
use crate::reading::Reading;
use crate::text::shortened;
use crate::{Message, Result, Setting};

/// A column holds dates if this share of its different texts are dates, or of its cells.
const LEAST_SHARE: f64 = 0.9;

/// Turns the columns of dates in a new `frame` from text into times, and gives the order of each.
/// Those that are `declared` stay text.
pub fn read_date_columns(
    frame: &mut Frame,
    reading: &Reading,
    declared: &[usize],
) -> Result<BTreeMap<usize, Option<DateOrder>>> {
    let (Some(schema), Cells::Floats(cells)) = (&mut frame.schema, &mut frame.cells) else {
        return Ok(BTreeMap::new());
    };
    let (mut orders, mut columns) = (BTreeMap::new(), Vec::new());
    let (mut gaps, mut is_dropped) = (Gaps::new(reading.gap_rule(), true), vec![false; frame.rows]);
    frame.origins.resize(frame.width, 0.0);
    for (&column, texts) in schema.categories.iter().filter(|it| !declared.contains(it.0)) {
        let written: Vec<Option<Written>> = texts.iter().map(|text| Written::parse(text)).collect();
        let codes = cells.iter().skip(column).step_by(frame.width);
        let codes = codes.filter(|code| !code.is_nan()).map(|&code| written[code as usize]);
        if !are_dates(codes) && !are_dates(written.iter().copied()) {
            continue;
        }
        let name = &|| schema.column_name(column);
        let (order, doubt) = match reading.options.date_order {
            Some(order) => (Some(order), None),
            None => choose_order(texts, &written),
        };
        frame.notes.extend(doubt.map(|it| it.in_column(name()).in_file(&frame.name)));
        let mut times = Vec::with_capacity(frame.rows);
        for (row, cell) in cells.iter().skip(column).step_by(frame.width).enumerate() {
            let (code, place) = (*cell as usize, frame.places.of(row));
            let time = match written[code] {
                _ if cell.is_nan() => Ok(f64::NAN),
                Some(written) => written.seconds(order),
                None => Err(Gap::NotADate),
            };
            times.push(time.unwrap_or_else(|gap| {
                let (text, role) = (texts[code].as_str(), Role::Input);
                let cell = Cell { text, place, column, name, role, may_be_text: true };
                is_dropped[row] |= !gaps.handle(gap, cell);
                f64::NAN
            }));
        }
        let origin = times.iter().copied().find(|time| !time.is_nan()).unwrap_or(0.0);
        let own_cells = cells.iter_mut().skip(column).step_by(frame.width);
        own_cells.zip(&times).for_each(|(cell, time)| *cell = (time - origin) as f32);
        frame.origins[column] = origin;
        orders.insert(column, order);
        columns.push(times);
    }
    schema.categories.retain(|column, _| !orders.contains_key(column));
    frame.times.columns = orders.keys().copied().collect();
    frame.times.values =
        (0..frame.rows).flat_map(|row| columns.iter().map(move |times| times[row])).collect();
    gaps.dropped_rows = is_dropped.iter().filter(|&&is_dropped| is_dropped).count();
    let notes = gaps.finish().map_err(|error| error.in_file(&frame.name))?;
    frame.notes.extend(notes.into_iter().map(|note| note.in_file(&frame.name)));
    if gaps.dropped_rows > 0 {
        frame.split_off(&is_dropped);
        let problem = problem!(Value, "every row has a missing value");
        ensure!(frame.rows > 0, problem.in_file(&frame.name));
    }
    Ok(orders)
}

fn are_dates(values: impl Iterator<Item = Option<Written>>) -> bool {
    let count = |(dates, all), it: Option<Written>| (dates + u64::from(it.is_some()), all + 1u64);
    let (dates, all) = values.fold((0, 0), count);
    dates > 0 && dates as f64 >= LEAST_SHARE * all as f64
}

/// The order that most of a column's dates fit, if any needs one, and a warning if another fits too.
fn choose_order(
    texts: &[String],
    written: &[Option<Written>],
) -> (Option<DateOrder>, Option<Message>) {
    let all = texts.iter().zip(written).filter_map(|(text, written)| Some((text, (*written)?)));
    let open: Vec<(&String, Written)> = all.filter(|(_, it)| it.open_ends().is_some()).collect();
    let Some((_, first)) = open.first() else { return (None, None) };
    let different = |end: usize| {
        let ends = open.iter().filter_map(|(_, it)| it.open_ends());
        ends.map(|ends| ends[end]).collect::<HashSet<_>>()
    };
    let (firsts, lasts) = (different(0), different(1));
    // A column of the firsts of months is commoner than one of early January.
    let are_firsts = firsts.len() == 1 && firsts.contains(&1);
    let mut orders = match first.has_points() || are_firsts {
        true => vec![DayFirst, MonthFirst, YearFirst],
        false => vec![MonthFirst, DayFirst, YearFirst],
    };
    let fitting = |order| open.iter().filter(|(_, it)| it.in_order(order).is_some()).count();
    let most = orders.iter().map(|&order| fitting(order)).max();
    orders.retain(|&order| Some(fitting(order)) == most);
    if orders.len() > 1 && first.has_points() {
        orders.retain(|&order| order != MonthFirst);
    }
    // Days take more values than years do.
    if orders.len() > 1 && orders.last() == Some(&YearFirst) {
        orders.pop();
        if lasts.len() > firsts.len() && !are_firsts && lasts.len() > 12 {
            orders.insert(0, YearFirst);
        }
    }
    let doubt = orders.get(1).and_then(|&other| {
        let (text, _) = open.iter().find(|(_, it)| it.in_order(orders[0]) != it.in_order(other))?;
        let (text, chosen, other) = (shortened(text), orders[0].words(), other.words());
        let warning =
            warning!("dates like \"{text}\" are ambiguous, and are read as {chosen}, not {other}");
        Some(warning.advise("{} sets the order", &[Setting::DateOrder]))
    });
    (orders.first().copied(), doubt)
}
