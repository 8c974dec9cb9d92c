//! The cards that can be simulated.

const GIB: usize = 1 << 30;

/// A model of GPU, with the figures that its driver reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub(crate) product: &'static str,
    /// 61 for sm_61.
    pub(crate) architecture: u32,
    pub(crate) multiprocessors: u32,
    pub(crate) memory: usize,
    pub(crate) core_mhz: u32,
    pub(crate) memory_mhz: u32,
    pub(crate) bus_bits: u32,
    pub(crate) l2_kib: u32,
    pub(crate) shared_kib_per_multiprocessor: u32,
    /// The most that a kernel can opt in to.
    pub(crate) shared_kib_per_block: u32,
    /// For a card that shares the host's memory, the bytes of it that cache files.
    pub(crate) page_cache: Option<usize>,
}

impl Card {
    /// The names that [`Self::named`] knows, oldest card first.
    pub const NAMES: [&'static str; 5] = ["titanx", "gtx1050ti", "gtx1080", "a100", "h100"];

    /// The card with one of the [names](Self::NAMES).
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| *known == name).map(|index| CATALOGUE[index].clone())
    }

    /// The same card with `bytes` of memory.
    #[must_use]
    pub fn with_memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// The same card with `count` multiprocessors, at least one. Less work then fills it.
    #[must_use]
    pub fn with_multiprocessors(self, count: u32) -> Self {
        Self { multiprocessors: count.max(1), ..self }
    }

    /// The same card with at most `kib` of shared memory for a block, from 48 up to its own.
    #[must_use]
    pub fn with_shared_kib(self, kib: u32) -> Self {
        Self { shared_kib_per_block: kib.clamp(48, self.shared_kib_per_block), ..self }
    }

    /// The same card sharing the host's memory, of which `page_cache` bytes cache files. Those can
    /// be allocated, but the driver does not report them as free.
    #[must_use]
    pub fn integrated(self, page_cache: usize) -> Self {
        Self { page_cache: Some(page_cache), ..self }
    }

    /// Those of `cards` that `CUDA_VISIBLE_DEVICES` lists, in its order; all if it is not set.
    pub fn visible(cards: Vec<Self>) -> Vec<Self> {
        match std::env::var_os("CUDA_VISIBLE_DEVICES") {
            Some(list) => select(&cards, &list.to_string_lossy()),
            None => cards,
        }
    }
}

/// As NVIDIA's driver reads the list: it ends at the first bad entry, and a repeat empties it.
fn select(cards: &[Card], list: &str) -> Vec<Card> {
    let index = |entry: &str| entry.trim().parse().ok().filter(|&index| index < cards.len());
    let indices: Vec<usize> = list.split(',').map_while(index).collect();
    let repeats = (1..indices.len()).any(|at| indices[..at].contains(&indices[at]));
    indices.iter().filter(|_| !repeats).map(|&index| cards[index].clone()).collect()
}

pub(crate) const H100: Card = Card {
    product: "H100 80GB HBM3",
    architecture: 90,
    multiprocessors: 132,
    memory: 80 * GIB,
    core_mhz: 1980,
    memory_mhz: 2619,
    bus_bits: 5120,
    l2_kib: 50 * 1024,
    shared_kib_per_multiprocessor: 228,
    shared_kib_per_block: 227,
    page_cache: None,
};

const CATALOGUE: [Card; Card::NAMES.len()] = [
    Card {
        product: "GeForce GTX TITAN X",
        architecture: 52,
        multiprocessors: 24,
        memory: 12 * GIB,
        core_mhz: 1076,
        memory_mhz: 3505,
        bus_bits: 384,
        l2_kib: 3 * 1024,
        shared_kib_per_multiprocessor: 96,
        shared_kib_per_block: 48,
        page_cache: None,
    },
    Card {
        product: "GeForce GTX 1050 Ti",
        architecture: 61,
        multiprocessors: 6,
        memory: 4 * GIB,
        core_mhz: 1392,
        memory_mhz: 3504,
        bus_bits: 128,
        l2_kib: 1024,
        shared_kib_per_multiprocessor: 96,
        shared_kib_per_block: 48,
        page_cache: None,
    },
    Card {
        product: "GeForce GTX 1080",
        architecture: 61,
        multiprocessors: 20,
        memory: 8 * GIB,
        core_mhz: 1733,
        memory_mhz: 5005,
        bus_bits: 256,
        l2_kib: 2 * 1024,
        shared_kib_per_multiprocessor: 96,
        shared_kib_per_block: 48,
        page_cache: None,
    },
    Card {
        product: "A100-SXM4-40GB",
        architecture: 80,
        multiprocessors: 108,
        memory: 40 * GIB,
        core_mhz: 1410,
        memory_mhz: 1215,
        bus_bits: 5120,
        l2_kib: 40 * 1024,
        shared_kib_per_multiprocessor: 164,
        shared_kib_per_block: 163,
        page_cache: None,
    },
    H100,
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_visible_list_is_read_as_the_driver_reads_it() {
        let seen = |list| {
            select(&CATALOGUE, list).iter().map(|card| card.architecture).collect::<Vec<_>>()
        };
        assert_eq!(seen("4,0"), [90, 52]);
        assert_eq!(seen("3, -1,0"), [80]);
        assert_eq!(seen("0,9,1"), [52]);
        assert_eq!(seen("1,1"), []);
        assert_eq!(seen(""), []);
    }
}
