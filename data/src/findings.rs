//! A file's problems and warnings. Each is said once for a column, with how often it was found.

use std::collections::BTreeMap;

use crate::gaps::Gap;
use crate::text::counted;
use crate::{Error, Message, Result};

/// The most columns that are named for one topic.
const MOST_COLUMNS: usize = 8;

/// What a finding is about. They are reported in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Selection,
    RepeatedHeader,
    RowWidth,
    Input(Gap),
    Label(Gap),
    Weight,
    NotFinite,
    EmptyRow,
    Comment,
    Respelling,
    Percentages,
    NewGap,
    OtherScale,
    FarOutside,
}

#[derive(Default)]
pub struct Findings {
    /// The first of each topic and column, and their number.
    found: BTreeMap<(Topic, usize), (Message, usize)>,
    has_problems: bool,
}

impl Findings {
    /// Counts a finding, and has it described if it is the first of its topic in `column`.
    pub fn add(&mut self, topic: Topic, column: usize, describe: impl FnOnce() -> Message) {
        let (first, count) = self.found.entry((topic, column)).or_insert_with(|| (describe(), 0));
        *count += 1;
        self.has_problems |= first.kind().is_some();
    }

    pub fn has_problems(&self) -> bool {
        self.has_problems
    }

    pub fn problems(&self) -> Vec<Message> {
        self.messages(true)
    }

    /// The warnings and notes, unless there is a problem.
    pub fn finish(&self) -> Result<Vec<Message>> {
        Error::check(self.problems()).map(|()| self.messages(false))
    }

    fn messages(&self, of_problems: bool) -> Vec<Message> {
        let found =
            self.found.iter().filter(|(_, (first, _))| first.kind().is_some() == of_problems);
        let found: Vec<_> = found.map(|((topic, _), finding)| (topic, finding)).collect();
        let mut messages = Vec::new();
        for topic in found.chunk_by(|one, other| one.0 == other.0) {
            for (_, (first, count)) in topic.iter().take(MOST_COLUMNS) {
                let mut message = first.clone();
                if *count > 1 {
                    message.text += &format!(" (the first of {count})");
                }
                messages.push(message);
            }
            if let Some(more @ [(_, (next, _)), ..]) = topic.get(MOST_COLUMNS..) {
                let columns = counted(more.len(), "more column");
                messages.push(next.sibling(format!("the same goes for {columns}")));
            }
        }
        messages
    }
}
