//! Numbering the different values of a text column, and matching their other spellings.

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

/// Texts, numbered in the order that they came.
#[derive(Clone, Default)]
pub struct Names {
    list: Vec<String>,
    numbers: HashMap<String, usize>,
}

impl Names {
    pub fn list(&self) -> &[String] {
        &self.list
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    /// The number of `name`, which is new if the name is.
    pub fn add(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.numbers.insert(name.to_owned(), self.list.len());
            self.list.push(name.to_owned());
            self.list.len() - 1
        })
    }

    pub fn into_list(self) -> Vec<String> {
        self.list
    }
}

/// A model's classes, or the values of one of its text columns, to look another file's up in.
pub struct Categories {
    names: Names,
    /// By [`meaning`]; `None` where several share one.
    by_meaning: HashMap<String, Option<usize>>,
}

impl Categories {
    /// Numbered as in `list`.
    pub fn new(list: &[String]) -> Self {
        let mut by_meaning = HashMap::default();
        for (number, name) in list.iter().enumerate() {
            by_meaning.entry(meaning(name)).and_modify(|it| *it = None).or_insert(Some(number));
        }
        let names = Names { list: list.to_vec(), numbers: list.iter().cloned().zip(0..).collect() };
        Self { names, by_meaning }
    }

    /// The one that is spelt as `text`, else the only one that `text` is another spelling of.
    pub fn find(&self, text: &str) -> Option<usize> {
        self.exact(text).or_else(|| *self.by_meaning.get(&meaning(text))?)
    }

    pub(crate) fn exact(&self, text: &str) -> Option<usize> {
        self.names.find(text)
    }

    pub(crate) fn list(&self) -> &[String] {
        self.names.list()
    }
}

/// What is left of `name` without letter case, character width and a final period.
pub fn folded(name: &str) -> String {
    name.trim_end_matches('.').nfkc().flat_map(char::to_lowercase).collect()
}

/// The words of a column's `name`, in lower case: `customerID` and `customer_id` have the same.
pub fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for letter in name.chars() {
        spaced.extend((previous.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
        previous = letter;
    }
    spaced.split_whitespace().map(folded).collect()
}

/// Whether `list` has `word`, or has it less a final `s`.
pub fn is_among(word: &str, list: &[&str]) -> bool {
    list.contains(&word) || word.strip_suffix('s').is_some_and(|word| list.contains(&word))
}

/// What the spellings of one value have in common: [`folded`], and one notation for a number.
pub fn meaning(text: &str) -> String {
    let text = folded(text);
    let (sign, unsigned) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(&text)),
    };
    // `1,000` may be a thousand, but no other run of digits after a comma can be.
    let is_grouped = unsigned.split_once(',').is_some_and(|(_, after)| after.len() == 3);
    let unsigned = if is_grouped { unsigned.to_owned() } else { unsigned.replacen(',', ".", 1) };
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((&unsigned, ""));
    let is_whole = whole.bytes().all(|byte| byte.is_ascii_digit())
        && fraction.bytes().all(|byte| byte == b'0');
    match unsigned.parse::<f64>() {
        Ok(0.0) => "0".to_owned(),
        // An `f64` would merge long ids.
        Ok(_) if is_whole => format!("{sign}{}", whole.trim_start_matches('0')),
        Ok(number) if number.is_finite() => format!("{sign}{number}"),
        _ => text,
    }
}
