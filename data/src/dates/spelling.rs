//! The ways that dates and times are written.

use chrono::NaiveDate;

use super::DAY;
use crate::DateOrder::{self, DayFirst, MonthFirst, YearFirst};
use crate::gaps::Gap;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Years of two digits below this are in the 2000s, as in POSIX.
const FIRST_SHORT_YEAR: u32 = 69;

/// A date, a time of day or both, whose order of day and month may still be open.
#[derive(Clone, Copy)]
pub struct Written {
    day: Day,
    /// Seconds after that day's midnight in UTC.
    time: f64,
}

#[derive(Clone, Copy)]
enum Day {
    /// Counted from 1970.
    Known(i64),
    /// Like `01/02/2024` or `01.02.24`. It is a date in at least one order.
    Open { numbers: [Digits; 3], has_points: bool },
}

#[derive(Clone, Copy)]
struct Digits {
    value: u32,
    count: usize,
}

#[derive(Clone, Copy)]
enum Token {
    Number(Digits),
    Month(u32),
}

impl Written {
    pub fn parse(text: &str) -> Option<Self> {
        let Some(colon) = text.find(':') else {
            return Some(Self { day: Day::parse(text)?, time: 0.0 });
        };
        let date = text[..colon].trim_end_matches(|letter: char| letter.is_ascii_digit());
        let time = time_of_day(&text[date.len()..])?;
        if date.is_empty() {
            return Some(Self { day: Day::Known(0), time: time.rem_euclid(DAY) });
        }
        let before_t = date.strip_suffix(['T', 't', '_']);
        let date = before_t.filter(|it| it.ends_with(char::is_numeric)).unwrap_or(date);
        Some(Self { day: Day::parse(date)?, time })
    }

    /// Its time, if it is a date in this `order`.
    pub fn in_order(self, order: DateOrder) -> Option<f64> {
        Some(self.day.in_order(order)? as f64 * DAY + self.time)
    }

    /// Its time. With no `order`, only one with a year at its end may fit it.
    pub fn seconds(self, order: Option<DateOrder>) -> Result<f64, Gap> {
        if let Some(order) = order.or(self.has_points().then_some(DayFirst)) {
            return self.in_order(order).ok_or(Gap::OtherOrder(order));
        }
        match (self.in_order(DayFirst), self.in_order(MonthFirst)) {
            (Some(one), Some(other)) if one != other => Err(Gap::AmbiguousDate),
            (one, other) => one.or(other).or(self.in_order(YearFirst)).ok_or(Gap::NotADate),
        }
    }

    /// Its first and last number, if its meaning depends on an order.
    pub fn open_ends(self) -> Option<[u32; 2]> {
        let Day::Open { numbers: [first, _, last], .. } = self.day else { return None };
        Some([first.value, last.value])
    }

    /// Whether it is like `01.02.2024`, which nobody writes with the month first.
    pub fn has_points(self) -> bool {
        matches!(self.day, Day::Open { has_points: true, .. })
    }
}

impl Day {
    fn parse(text: &str) -> Option<Self> {
        use Token::{Month, Number};
        let is_filler = |word: &str| {
            ["", "at", "of"].contains(&word) || WEEKDAYS.iter().any(|day| abbreviates(word, day))
        };
        let words = text.split(['-', '/', '.', ',', ' ', '\u{a0}', '年', '月', '日']);
        let mut words = words.filter(|word| !is_filler(word));
        let mut tokens = [None; 3];
        for (token, word) in tokens.iter_mut().zip(&mut words) {
            *token = Some(Token::parse(word)?);
        }
        if words.next().is_some() {
            return None;
        }
        let first = Digits { value: 1, count: 1 };
        let (year, month, day) = match tokens {
            [Some(Number(year)), Some(Number(month)), Some(Number(day))] if year.count == 4 => {
                (year, month.small()?, day)
            }
            [Some(Number(one)), Some(Number(two)), Some(Number(three))] => {
                let day = Self::Open { numbers: [one, two, three], has_points: text.contains('.') };
                let fits = |order| day.in_order(order).is_some();
                return [DayFirst, MonthFirst, YearFirst].into_iter().any(fits).then_some(day);
            }
            [Some(Number(year)), Some(Month(month)), Some(Number(day))] if year.count == 4 => {
                (year, month, day)
            }
            [Some(Number(day)), Some(Month(month)), Some(Number(year))]
            | [Some(Month(month)), Some(Number(day)), Some(Number(year))] => (year, month, day),
            [Some(Month(month)), Some(Number(year)), None]
            | [Some(Number(year)), Some(Month(month)), None]
                if year.count == 4 =>
            {
                (year, month, first)
            }
            // Codes look like this too, so the year has to be a likely one.
            [Some(Number(one)), Some(Number(other)), None] if text.contains(['-', '/', '年']) => {
                let (year, month) = if one.count == 4 { (one, other) } else { (other, one) };
                (1800..2200).contains(&year.value).then_some((year, month.small()?, first))?
            }
            _ => return None,
        };
        days(year, month, day).map(Self::Known)
    }

    fn in_order(self, order: DateOrder) -> Option<i64> {
        match (self, order) {
            (Self::Known(days), _) => Some(days),
            (Self::Open { numbers: [day, month, year], .. }, DayFirst)
            | (Self::Open { numbers: [month, day, year], .. }, MonthFirst)
            | (Self::Open { numbers: [year, month, day], .. }, YearFirst) => {
                days(year, month.small()?, day)
            }
        }
    }
}

impl Token {
    fn parse(word: &str) -> Option<Self> {
        let bare = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending));
        Digits::parse(bare.unwrap_or(word)).map(Self::Number).or_else(|| {
            let month = MONTHS.iter().position(|month| abbreviates(word, month))?;
            Some(Self::Month(month as u32 + 1))
        })
    }
}

impl Digits {
    fn parse(word: &str) -> Option<Self> {
        let value = word.parse().ok().filter(|_| !word.starts_with('+'))?;
        Some(Self { value, count: word.len() })
    }

    /// As a day, a month, an hour or a minute.
    fn small(self) -> Option<u32> {
        (self.count <= 2).then_some(self.value)
    }
}

fn abbreviates(word: &str, name: &str) -> bool {
    word.len() >= 3 && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// The days since 1970.
fn days(year: Digits, month: u32, day: Digits) -> Option<i64> {
    let year = match year.count {
        4 => year.value,
        2 => year.value + if year.value < FIRST_SHORT_YEAR { 2000 } else { 1900 },
        _ => return None,
    };
    let date = NaiveDate::from_ymd_opt(year as i32, month, day.small()?)?;
    Some(date.to_epoch_days().into())
}

/// The seconds after midnight in UTC of a text like `9:30`, `9:30 PM` or `09:30:15.25+01:00`.
fn time_of_day(text: &str) -> Option<f64> {
    let is_clock = |letter: char| letter.is_ascii_digit() || matches!(letter, ':' | '.' | ',');
    let rest = text.trim_start_matches(is_clock);
    let mut parts = text[..text.len() - rest.len()].splitn(3, ':');
    let (hour, minute) = (Digits::parse(parts.next()?)?.small()?, Digits::parse(parts.next()?)?);
    let second: f64 = match parts.next() {
        Some(second) if second.contains(',') => second.replace(',', ".").parse().ok()?,
        Some(second) => second.parse().ok()?,
        None => 0.0,
    };
    let rest = rest.trim_start();
    let (hour, zone) = match (after_any(rest, &["am", "a.m."]), after_any(rest, &["pm", "p.m."])) {
        (None, None) => (hour, rest),
        _ if hour > 12 => return None,
        (Some(zone), _) => (hour % 12, zone),
        (_, Some(zone)) => (hour % 12 + 12, zone),
    };
    let time = f64::from(hour) * 3600.0 + f64::from(minute.value) * 60.0 + second;
    // `24:00` ends a day, and a leap second is the 60th.
    let is_valid = minute.count == 2 && minute.value < 60 && second < 61.0 && time <= DAY;
    is_valid.then_some(time - offset(zone.trim_start())?)
}

/// The seconds by which a `zone` like `Z`, `UTC+1` or `-0530` is ahead of UTC.
fn offset(zone: &str) -> Option<f64> {
    let zone = after_any(zone, &["z", "utc", "gmt"]).unwrap_or(zone).trim_start();
    if zone.is_empty() {
        return Some(0.0);
    }
    let size = zone.strip_prefix(['+', '-', '\u{2212}'])?;
    let unparted = || size.split_at_checked(2).filter(|_| size.len() == 4);
    let (hours, minutes) = size.split_once(':').or_else(unparted).unwrap_or((size, "0"));
    let (hours, minutes) = (Digits::parse(hours)?.small()?, Digits::parse(minutes)?.small()?);
    let seconds = f64::from(hours * 3600 + minutes * 60);
    (hours <= 14 && minutes < 60).then_some(if zone.starts_with('+') { seconds } else { -seconds })
}

/// What follows the one of these `starts` that `text` has, in any letter case.
fn after_any<'a>(text: &'a str, starts: &[&str]) -> Option<&'a str> {
    starts.iter().find_map(|start| {
        let (first, rest) = text.split_at_checked(start.len())?;
        first.eq_ignore_ascii_case(start).then_some(rest)
    })
}
