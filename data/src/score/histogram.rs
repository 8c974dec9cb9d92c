//! The distribution of any number of weighted values, in bounded memory.
//!
//! The first values are kept one by one. Beyond a limit they go into bins, each for the keys that
//! agree in their leading bits. A bit is dropped whenever there are too many bins, so they are as
//! fine as the limit allows wherever the values lie.

use foldhash::HashMap;

/// The values that all of a score's histograms keep one by one: 12 MB.
const MOST_ENTRIES: usize = 1_000_000;
/// The bins that they then share, at about 50 bytes each.
const MOST_BINS: usize = 200_000;
/// The bins of one histogram, few enough to stay in a core's cache.
const MOST_BINS_EACH: usize = 20_000;
/// With more outputs, each one's bins would be too coarse to be of use.
const MOST_HISTOGRAMS: usize = 1_000;

/// Keys, each with the weight of its negative and of its positive rows.
#[derive(Clone, Debug)]
pub struct Histogram {
    entries: Vec<Entry>,
    most_entries: usize,
    bins: HashMap<u64, [f64; 2]>,
    most_bins: usize,
    /// The low bits of a key that its bin ignores.
    shift: u32,
}

#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
struct Entry {
    key: u64,
    /// Below zero for a negative row.
    weight: f32,
}

impl Histogram {
    /// One for each of `count` outputs, or none if they are too many.
    pub fn for_outputs(count: usize) -> Vec<Self> {
        if !(1..=MOST_HISTOGRAMS).contains(&count) {
            return Vec::new();
        }
        let (most_entries, most_bins) =
            (MOST_ENTRIES / count, MOST_BINS_EACH.min(MOST_BINS / count));
        let (entries, bins) = Default::default();
        vec![Self { entries, most_entries, bins, most_bins, shift: 0 }; count]
    }

    pub fn add(&mut self, key: u64, is_positive: bool, weight: f32) {
        let entry = Entry { key, weight: if is_positive { weight } else { -weight } };
        if self.bins.is_empty() {
            if self.entries.len() < self.most_entries {
                return self.entries.push(entry);
            }
            std::mem::take(&mut self.entries).into_iter().for_each(|it| self.add_to_bin(it));
        }
        self.add_to_bin(entry);
    }

    /// Whether different keys may share a bin.
    pub fn is_approximate(&self) -> bool {
        self.shift > 0
    }

    /// Gives `take` each key, or the middle of each bin, in rising order and with its weights.
    pub fn visit(mut self, mut take: impl FnMut(u64, [f64; 2])) {
        self.entries.sort_unstable_by_key(|entry| entry.key);
        for ties in self.entries.chunk_by(|one, other| { one.key } == { other.key }) {
            let mut weights = [0.0; 2];
            ties.iter().for_each(|entry| entry.add_to(&mut weights));
            take(ties[0].key, weights);
        }
        let mut bins: Vec<_> = self.bins.into_iter().collect();
        bins.sort_unstable_by_key(|&(bin, _)| bin);
        let half = (1 << self.shift) >> 1;
        bins.into_iter().for_each(|(bin, weights)| take((bin << self.shift) | half, weights));
    }

    fn add_to_bin(&mut self, entry: Entry) {
        entry.add_to(self.bins.entry(entry.key >> self.shift).or_default());
        while self.bins.len() > self.most_bins {
            self.shift += 1;
            // At most two bins become one, so the map's order cannot change a sum's rounding.
            for (bin, weights) in self.bins.drain().collect::<Vec<_>>() {
                let merged = self.bins.entry(bin >> 1).or_default();
                *merged = [merged[0] + weights[0], merged[1] + weights[1]];
            }
        }
    }
}

impl Entry {
    fn add_to(self, weights: &mut [f64; 2]) {
        weights[usize::from(self.weight > 0.0)] += f64::from(self.weight.abs());
    }
}

/// Rises with `probability`, and is as fine near 1 as near 0.
pub fn probability_key(probability: f64) -> u64 {
    match probability > 0.5 {
        true => 2 * 0.5f64.to_bits() - (1.0 - probability).max(0.0).to_bits(),
        false => probability.abs().to_bits(),
    }
}

const SIGN: u64 = 1 << 63;

/// Rises with `number`.
pub fn number_key(number: f64) -> u64 {
    if number.is_sign_negative() { !number.to_bits() } else { number.to_bits() | SIGN }
}

/// The inverse of [`number_key`].
pub fn number_of(key: u64) -> f64 {
    f64::from_bits(if key & SIGN == 0 { !key } else { key & !SIGN })
}
