//! Noticing percentages among bare numbers: `17.5%` is a hundredth of `17.5`.

use crate::Message;
use crate::message::Place;

/// Counts a numeric column's cells that are not bare numbers, which keeps the fast path free.
#[derive(Clone, Default)]
pub struct Percentages {
    count: usize,
    gaps: usize,
    first: Option<Place>,
}

impl Percentages {
    pub fn add(&mut self, text: &str, is_number: bool, place: Place) {
        if !is_number {
            self.gaps += 1;
        } else if text.ends_with('%') {
            self.count += 1;
            self.first.get_or_insert(place);
        }
    }

    /// Whether they are most of the numbers in the column's `rows`.
    pub fn are_usual(&self, rows: usize) -> bool {
        self.count > self.bare(rows)
    }

    /// `in_training` is whether the column had percentages there, if that is known.
    pub fn warning(&self, rows: usize, in_training: Option<bool>) -> Option<Message> {
        let what = match (self.count > 0, self.bare(rows) > 0, in_training) {
            (true, true, _) => "it has both percentages and bare numbers",
            (true, false, Some(false)) => "it has percentages, but training had bare numbers",
            (false, true, Some(true)) => "it has bare numbers, but training had percentages",
            _ => return None,
        };
        let warning = warning!("{what}; 50% is read as 0.5, and 50 as 50");
        Some(match self.first {
            Some(place) => warning.at(place),
            None => warning,
        })
    }

    fn bare(&self, rows: usize) -> usize {
        rows.saturating_sub(self.count + self.gaps)
    }
}
