//! What one cell says: a text, a number, or that it is missing.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use crate::gaps::Gap;

/// The largest number that is read. The difference of any two still fits an `f32`.
const LARGEST: f64 = f32::MAX as f64 / 2.0;

/// Whether `number` can be read.
pub fn fits(number: f64) -> bool {
    number.abs() <= LARGEST
}

/// A cell's text, trimmed and composed.
pub fn text(cell: &[u8]) -> Cow<'_, str> {
    match verbatim(cell) {
        text if text.is_ascii() => text,
        text => text.nfc().collect::<String>().into(),
    }
}

/// A cell's text, trimmed. Bytes that are not UTF-8 are taken as Windows-1252.
pub fn verbatim(cell: &[u8]) -> Cow<'_, str> {
    fn trim(text: &str) -> &str {
        text.trim_matches(|letter: char| {
            letter.is_whitespace() || matches!(letter, '\0' | '\u{feff}')
        })
    }
    match std::str::from_utf8(cell) {
        Ok(text) => trim(text).into(),
        Err(_) => {
            let (text, _) = encoding_rs::WINDOWS_1252.decode_without_bom_handling(cell);
            trim(&text).to_owned().into()
        }
    }
}

/// Whether `text` is one of the ways that people and programs write "no value".
pub fn is_missing(text: &str) -> bool {
    ["", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"]
        .iter()
        .any(|gap| text.eq_ignore_ascii_case(gap))
}

/// How a file writes its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notation {
    /// The decimal mark, if it is known.
    pub mark: Option<char>,
    /// Whether the other mark is known to stand between thousands.
    pub groups: bool,
    /// Whether its numbers are mostly short, which only chooses the quicker way to read them.
    pub is_short: bool,
}

impl Notation {
    pub const POINT: Self = Self { mark: Some('.'), groups: false, is_short: false };

    /// The notation that most of `cells` can only be read in, else the one with the `usual` mark.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>, usual: Option<char>) -> Self {
        let mut votes = [('.', 0, false), (',', 0, false)];
        for cell in cells {
            let (index, other) = match (parse(cell, '.'), parse(cell, ',')) {
                (Some(_), None) => (0, ','),
                (None, Some(_)) => (1, '.'),
                _ => continue,
            };
            votes[index].1 += 1;
            votes[index].2 |= cell.contains(other);
        }
        match votes {
            [(_, 0, _), (_, 0, _)] => Self { mark: usual, ..Self::POINT },
            [point, comma] => {
                let (mark, _, groups) = if comma.1 > point.1 { comma } else { point };
                Self { mark: Some(mark), groups, ..Self::POINT }
            }
        }
    }

    /// A quick [`Self::number`] of the plain number that `bytes` has before `separator`. Gives the
    /// bytes after that too.
    #[inline(always)]
    pub fn leading_number(self, bytes: &[u8], separator: u8) -> Option<(f64, &[u8])> {
        let (mut digits, mut end) = (0i64, 0);
        while let digit @ b'0'..=b'9' = *bytes.get(end)? {
            digits = digits.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
            end += 1;
        }
        if bytes[end] == separator && (1..=f64::DIGITS as usize).contains(&end) {
            return Some((digits as f64, &bytes[end + 1..]));
        }
        let bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        let (number, end) = match self.mark? {
            '.' if self.is_short
                && let Some(short) = short_decimal(bytes, separator) =>
            {
                short
            }
            '.' => fast_float2::parse_partial::<f64, _>(bytes).ok()?,
            _ => with_decimal_comma(&bytes[..memchr::memchr(separator, bytes)?])?,
        };
        let is_plain = bytes.get(end) == Some(&separator) && fits(number);
        is_plain.then(|| (number, &bytes[end + 1..]))
    }

    pub fn number(self, text: &str) -> Result<f64, Gap> {
        let (ours, theirs) = match self.mark {
            Some(',') => (parse(text, ','), parse(text, '.')),
            _ => (parse(text, '.'), parse(text, ',')),
        };
        let has_mark = self.mark.is_some_and(|mark| text.contains(mark));
        let number = match (ours, theirs) {
            (Some(one), Some(other)) if one != other && !has_mark && !self.groups => {
                Err(Gap::Ambiguous)
            }
            (Some(number), _) => Ok(number),
            (None, Some(number)) if self.mark.is_none() => Ok(number),
            (None, Some(_)) => Err(Gap::Ambiguous),
            (None, None) if is_missing(text) => Err(Gap::Missing),
            (None, None) => Err(Gap::NotANumber),
        }?;
        if fits(number) { Ok(number) } else { Err(Gap::TooLarge) }
    }
}

/// A whole field like `-12.375`, and its length. Its digits and its power of ten are both exact in
/// an `f64`, so their quotient is correctly rounded. Long fractions are quicker in `fast_float2`.
#[inline(always)]
fn short_decimal(bytes: &[u8], separator: u8) -> Option<(f64, usize)> {
    const POWERS: [f64; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    let append = |mut digits: i64, start: usize| {
        let mut end = start;
        while let digit @ b'0'..=b'9' = *bytes.get(end)? {
            digits = digits.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
            end += 1;
        }
        Some((digits, end))
    };
    let start = usize::from(*bytes.first()? == b'-');
    let (whole, point) = append(0, start)?;
    if bytes[point] != b'.' || !(1..=8).contains(&(point - start)) {
        return None;
    }
    let (digits, end) = append(whole, point + 1)?;
    let size = digits as f64 / POWERS.get(end - point - 1)?;
    (bytes[end] == separator).then_some((size.copysign(0.5 - start as f64), end))
}

/// The number that `cell` starts with, and its length.
fn with_decimal_comma(cell: &[u8]) -> Option<(f64, usize)> {
    let mut swapped = [0; 32];
    swapped.get_mut(..cell.len())?.copy_from_slice(cell);
    // A point becomes a comma too, which ends the number early.
    let swapped =
        swapped.map(|byte| if matches!(byte, b',' | b'.') { byte ^ b',' ^ b'.' } else { byte });
    fast_float2::parse_partial(swapped).ok()
}

/// The number that `False` or `True` stands for.
pub fn flag(text: &str) -> Option<f64> {
    ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|it| it as f64)
}

/// Whether `text` is a number in any notation.
pub fn is_number(text: &str) -> bool {
    parse(text, '.').or_else(|| parse(text, ',')).is_some()
}

pub fn is_percentage(text: &str) -> bool {
    text.ends_with('%') && is_number(text)
}

/// Whether `text` is a number with a currency sign, brackets, or a unit after it.
pub fn is_number_with_unit(text: &str) -> bool {
    let bare = text.trim_start_matches(['$', '€', '£', '¥', '₹', '(', '-', ' ']);
    let end = bare.rfind(|letter: char| letter.is_ascii_digit()).map_or(0, |last| last + 1);
    let is_ordinal = matches!(&bare[end..], "st" | "nd" | "rd" | "th");
    bare[end..].chars().count() <= 5 && !is_ordinal && is_number(&bare[..end])
}

/// The finite number in `text`, where `mark` is the decimal mark. Thousands may be set apart by the
/// other mark, by spaces or by apostrophes, but only in threes. A percentage is its fraction.
fn parse(text: &str, mark: char) -> Option<f64> {
    let percent = text.strip_suffix('%').map(str::trim_end);
    let text = percent.unwrap_or(text);
    let unsigned = text.strip_prefix(['-', '\u{2212}']);
    let sign = if unsigned.is_some() { -1.0 } else { 1.0 };
    let text = unsigned.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    if !text.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
        return None;
    }
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let is_gap = |c| matches!(c, '.' | ',' | ' ' | '\u{a0}' | '\u{202f}' | '\'' | '\u{2019}');
    let mut plain = String::with_capacity(text.len());
    if let Some((first, rest)) = whole.split_once(is_gap) {
        let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
        let leads = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
        if !leads || !rest.split(is_gap).all(|group| group.len() == 3 && is_digits(group)) {
            return None;
        }
    }
    plain.extend(whole.split(is_gap));
    if whole.len() < text.len() {
        plain.extend([".", fraction]);
    }
    // Dividing by 100 would round twice.
    plain.extend(percent.map(|_| "e-2"));
    plain.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| sign * number)
}
