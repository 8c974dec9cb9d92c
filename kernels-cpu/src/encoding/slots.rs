//! Which of a task's sums belongs to which entry of a table.

use std::ops::Range;

/// Numbers the entries of a range that a batch touches, in the order in which it first does. So
/// their sums take memory in proportion to the batch, however large the table.
pub(super) struct Touched<'a> {
    /// Slots by their entries' hashes, with linear probing.
    buckets: &'a mut [u32],
    /// The entry of each slot.
    entries: &'a mut [u32],
    len: usize,
}

impl<'a> Touched<'a> {
    const EMPTY: u32 = u32::MAX;

    /// The buckets for up to `most` entries. Half stay empty, which keeps searches short.
    pub fn buckets_for(most: usize) -> usize {
        (2 * most).next_power_of_two().max(2)
    }

    /// # Safety
    /// For `'a`, it alone has room for `most` entries and for their [`Self::buckets_for`].
    pub unsafe fn new(buckets: *mut u32, entries: *mut u32, most: usize) -> Self {
        let filled = |start: *mut u32, len: usize| {
            // SAFETY: the caller vouches for the room, and bytes of all ones are `EMPTY`.
            unsafe {
                start.write_bytes(u8::MAX, len);
                std::slice::from_raw_parts_mut(start, len)
            }
        };
        let (buckets, entries) = (filled(buckets, Self::buckets_for(most)), filled(entries, most));
        Self { buckets, entries, len: 0 }
    }

    /// # Panics
    /// There is no room for a new entry.
    #[inline(always)]
    pub fn slot(&mut self, entry: u32) -> u32 {
        /// 2⁶⁴ over the golden ratio, which spreads ids of any stride.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

        let bits = self.buckets.len().trailing_zeros();
        let mut bucket = (u64::from(entry).wrapping_mul(MULTIPLIER) >> (64 - bits)) as usize;
        loop {
            match self.buckets[bucket] {
                Self::EMPTY => break,
                slot if self.entries[slot as usize] == entry => return slot,
                _ => bucket = (bucket + 1) & (self.buckets.len() - 1),
            }
        }
        let slot = self.len as u32;
        (self.entries[self.len], self.buckets[bucket]) = (entry, slot);
        self.len += 1;
        slot
    }

    /// The entry of each slot so far.
    pub fn entries(&self) -> &[u32] {
        &self.entries[..self.len]
    }
}

/// The entries of one level that a task sums, each in a slot of its own.
pub(super) struct Slots<'a> {
    pub entries: Range<u32>,
    /// Without it, every one of `entries` has a slot, in order.
    pub touched: Option<Touched<'a>>,
}

impl Slots<'_> {
    /// How many slots there can be.
    pub fn capacity(&self) -> usize {
        self.touched.as_ref().map_or(self.entries.len(), |touched| touched.entries.len())
    }

    /// A number below [`Self::capacity`], unless the entry is another task's.
    #[inline(always)]
    pub fn get(&mut self, entry: u32) -> Option<u32> {
        self.entries.contains(&entry).then(|| match &mut self.touched {
            Some(touched) => touched.slot(entry),
            None => entry - self.entries.start,
        })
    }
}
