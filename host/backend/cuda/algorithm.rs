//! The fixed rule that chooses how a matrix product is computed.
//!
//! It reads only the shape and the card, so a product gives the same bits on every run.

use std::collections::BTreeSet;
use std::fmt;

use warpmill_kernels_gpu::element::Element;
use warpmill_kernels_gpu::gemm::{self, Bf16Family, Cores, Family, RESIDENT_BLOCKS, Tile};

use super::Card;
use super::launch::extent;
use crate::backend::command::Precision;

/// All that the choice depends on, besides the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    pub arithmetic: Arithmetic,
    pub form: Form,
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arithmetic {
    F32,
    Tf32,
    /// Of `f32` factors, rounded in registers.
    Bf16,
    /// Of factors that are bf16 in memory.
    StoredBf16,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// With `a` and `b` transposed or not.
    Product([bool; 2]),
    /// `aᵀ b` and the column sums of `b`, for an update.
    WeightGradient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Cublas,
    Tiles(Tiling),
}

/// A tile, and into how many parts at most the sums are split. More than one take a second kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    pub size: Size,
    pub parts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    Small,
    Medium,
    Large,
}

/// From this many `f32` multiply-adds on, cuBLAS's deeper pipelines and `wgmma` outweigh the extra
/// pass for the epilogue: a cube of 1024, which is tens of microseconds on the fastest cards.
const CUBLAS_WORK: u64 = 1 << 30;
/// Below this side a product is bound by memory, where cuBLAS has nothing to add.
const CUBLAS_SIDE: u32 = 128;
/// The terms that a small tile sums in about the time of a launch. No part is made shorter, and a
/// split has to save several times as many.
const SHORTEST_PART: u32 = 512;
const SHORTEST_SPLIT: u32 = 4 * SHORTEST_PART;
/// The second kernel waits for memory once for every eight parts, which is about 32 such terms.
const TERMS_TO_ADD_A_PART: u32 = 4;

impl Arithmetic {
    /// What `card` really does when asked for `precision`.
    pub fn of<T: Element>(precision: Precision, card: &Card) -> Self {
        match precision {
            _ if T::BF16 => Self::StoredBf16,
            _ if size_of::<T>() == size_of::<f64>() => Self::F64,
            Precision::Tf32 if card.has_tensor_cores() => Self::Tf32,
            Precision::Bf16 if card.has_tensor_cores() => Self::Bf16,
            _ => Self::F32,
        }
    }

    /// The tiles that there are kernels for, largest first.
    pub fn sizes(self) -> &'static [Size] {
        if self == Self::F64 { &[Size::Medium] } else { &[Size::Large, Size::Medium, Size::Small] }
    }

    /// The kernels for `f32` operands.
    pub fn family(self, size: Size) -> Family<f32> {
        match (matches!(self, Self::Tf32 | Self::Bf16), size) {
            (false, Size::Small) => gemm::small::FAMILY,
            (false, Size::Medium) => gemm::medium::FAMILY,
            (false, Size::Large) => gemm::large::FAMILY,
            (true, Size::Small) => gemm::tensor_small::FAMILY,
            (true, Size::Medium) => gemm::tensor_medium::FAMILY,
            (true, Size::Large) => gemm::tensor_large::FAMILY,
        }
    }

    pub fn tile(self, size: Size) -> Tile {
        match self {
            Self::F64 => gemm::double::FAMILY.tile,
            Self::StoredBf16 => size.bf16_family().tile,
            _ => self.family(size).tile,
        }
    }
}

impl Size {
    /// The kernels for bf16 operands.
    pub fn bf16_family(self) -> Bf16Family {
        match self {
            Self::Small => gemm::bf16_small::FAMILY,
            Self::Medium => gemm::bf16_medium::FAMILY,
            Self::Large => gemm::bf16_large::FAMILY,
        }
    }
}

impl Tiling {
    /// Every size, whole and split.
    pub fn all_kinds() -> impl Iterator<Item = Self> {
        let sizes = Arithmetic::F32.sizes().iter();
        sizes.flat_map(|&size| [1, 3].map(|parts| Self { size, parts }))
    }
}

impl Form {
    pub fn transposed(self) -> [bool; 2] {
        match self {
            Self::Product(transposed) => transposed,
            Self::WeightGradient => [true, false],
        }
    }
}

impl Problem {
    /// The rule's choice where cuBLAS is installed. Without it, the choice is [`Self::tiling`].
    pub fn algorithm(self, multiprocessors: u32) -> Algorithm {
        if self.prefers_cublas() {
            Algorithm::Cublas
        } else {
            Algorithm::Tiles(self.tiling(multiprocessors))
        }
    }

    /// The algorithms that are worth timing, the rule's among them.
    pub fn candidates(self, multiprocessors: u32) -> impl Iterator<Item = Algorithm> {
        let tilings = self.arithmetic.sizes().iter().flat_map(move |&size| {
            // Two steps are the least that can overlap loads with arithmetic.
            let most = (self.k / (2 * self.arithmetic.tile(size).depth())).max(1);
            let (tiles, room) = (self.tiles(size), room_for(self.tiles(size), multiprocessors));
            let splits = [1, room.div_ceil(4), room.div_ceil(2), room].map(|parts| parts.min(most));
            let mut parts = BTreeSet::from(splits);
            // Splitting a product that fills the card only costs memory.
            parts.retain(|&parts| parts == 1 || tiles <= multiprocessors.into());
            parts.insert(self.parts(tiles, multiprocessors));
            parts.into_iter().map(move |parts| Algorithm::Tiles(Tiling { size, parts }))
        });
        // A small weight gradient shares its launch with other layers', and cuBLAS would not.
        let may_take_cublas = self.form != Form::WeightGradient || self.prefers_cublas();
        tilings.chain(may_take_cublas.then_some(Algorithm::Cublas))
    }

    pub fn prefers_cublas(self) -> bool {
        let Self { m, n, k, .. } = self;
        // Our one `f64` tile uses no tensor cores, so cuBLAS wins at half the side.
        let weight = if self.arithmetic == Arithmetic::F64 { 8 } else { 1 };
        let work = (u64::from(m) * u64::from(n)).saturating_mul(u64::from(k) * weight);
        m.min(n).min(k) >= CUBLAS_SIDE && work >= CUBLAS_WORK
    }

    /// The tiling that keeps the busiest multiprocessor busy for the shortest time.
    pub fn tiling(self, multiprocessors: u32) -> Tiling {
        self.tiling_of(|size| self.tiles(size), true, multiprocessors)
    }

    /// The same for a launch of several products with these terms, which have so many `tiles` in all.
    pub fn tiling_of(
        self,
        tiles: impl Fn(Size) -> u64,
        may_split: bool,
        multiprocessors: u32,
    ) -> Tiling {
        let tilings = self.arithmetic.sizes().iter().map(|&size| Tiling {
            size,
            parts: if may_split { self.parts(tiles(size), multiprocessors) } else { 1 },
        });
        let best = tilings.min_by_key(|&it| self.cost(it, tiles(it.size), multiprocessors));
        best.unwrap_or(Tiling { size: Size::Medium, parts: 1 })
    }

    /// Long sums are split if their tiles alone would leave half of the card idle.
    fn parts(self, tiles: u64, multiprocessors: u32) -> u32 {
        if self.k < SHORTEST_SPLIT || 2 * tiles > multiprocessors.into() {
            return 1;
        }
        room_for(tiles, multiprocessors).min(self.k / SHORTEST_PART)
    }

    /// For each term a tile makes `rows * cols` multiply-adds and fetches `rows + cols` elements.
    fn cost(self, tiling: Tiling, tiles: u64, multiprocessors: u32) -> u128 {
        let [tile, small] = [tiling.size, Size::Small].map(|size| self.arithmetic.tile(size));
        // A multiprocessor gets about 8 elements a cycle from the L2 cache. In that time it makes
        // 128 multiply-adds, or four times as many on tensor cores.
        let fetch = if tile.cores == Cores::Tensor { 512 / 8 } else { 128 / 8 };
        let per_term = |it: Tile| u128::from(it.rows * it.cols + fetch * (it.rows + it.cols));
        let blocks = u128::from(tiles) * u128::from(tiling.parts);
        let turns = blocks.div_ceil(multiprocessors.max(1).into());
        let after = match (tiling.parts, self.form) {
            // The last tile's update overlaps no product. It moves a weight and two moments each way.
            (1, Form::WeightGradient) => u128::from(6 * fetch * tile.rows * tile.cols),
            (1, _) => 0,
            (parts, _) => u128::from(SHORTEST_PART + TERMS_TO_ADD_A_PART * parts) * per_term(small),
        };
        turns * u128::from(self.part_len(tiling)) * per_term(tile) + after
    }

    pub fn tiles(self, size: Size) -> u64 {
        let tile = self.arithmetic.tile(size);
        u64::from(self.m.div_ceil(tile.rows)) * u64::from(self.n.div_ceil(tile.cols))
    }

    /// The terms in each part: whole steps of the tile, and at least one.
    pub fn part_len(self, Tiling { size, parts }: Tiling) -> u32 {
        self.k.div_ceil(parts).max(1).next_multiple_of(self.arithmetic.tile(size).depth())
    }

    /// Rounding the parts up to whole steps can leave fewer than were planned.
    pub fn part_count(self, tiling: Tiling) -> u32 {
        self.k.div_ceil(self.part_len(tiling)).max(1)
    }
}

/// How many times so many tiles run on the card at once, and at least one.
fn room_for(tiles: u64, multiprocessors: u32) -> u32 {
    (u64::from(RESIDENT_BLOCKS * multiprocessors) / tiles.max(1)).max(1) as u32
}

const ARITHMETICS: [(Arithmetic, &str); 5] = [
    (Arithmetic::F32, "f32"),
    (Arithmetic::Tf32, "tf32"),
    (Arithmetic::Bf16, "bf16"),
    (Arithmetic::StoredBf16, "stored-bf16"),
    (Arithmetic::F64, "f64"),
];
const FORMS: [(Form, &str); 5] = [
    (Form::Product([false, false]), "nn"),
    (Form::Product([false, true]), "nt"),
    (Form::Product([true, false]), "tn"),
    (Form::Product([true, true]), "tt"),
    (Form::WeightGradient, "gradient"),
];

fn name<T: PartialEq>(names: &[(T, &'static str)], value: T) -> &'static str {
    names.iter().find(|(known, _)| *known == value).map_or("", |(_, name)| name)
}

fn named<T: Copy>(names: &[(T, &str)], name: &str) -> Option<T> {
    names.iter().find(|(_, known)| *known == name).map(|&(value, _)| value)
}

impl Problem {
    /// The reverse of displaying it.
    pub fn parse(text: &str) -> Option<Self> {
        let words: Vec<&str> = text.split([' ', 'x']).collect();
        let [arithmetic, form, m, n, k] = words[..] else { return None };
        let [m, n, k] = [m, n, k].map(|word| extent(word.parse().ok()?).ok());
        let (arithmetic, form) = (named(&ARITHMETICS, arithmetic)?, named(&FORMS, form)?);
        Some(Self { arithmetic, form, m: m?, n: n?, k: k? })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { arithmetic, form, m, n, k } = *self;
        write!(f, "{} {} {m}x{n}x{k}", name(&ARITHMETICS, arithmetic), name(&FORMS, form))
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Tiles(Tiling { size, parts }) = self else { return f.write_str("cuBLAS") };
        f.write_str(match size {
            Size::Small => "small",
            Size::Medium => "medium",
            Size::Large => "large",
        })?;
        if *parts > 1 { write!(f, "/{parts}") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_large_product_of_the_mnist_step_fills_an_h100() {
        let forward_and_back = ["nn 100x1000x784", "nn 100x1000x1000", "nt 100x1000x1000"];
        let gradients = ["gradient 1000x1008x100", "gradient 1800x1008x100"];
        for shape in forward_and_back.iter().chain(&gradients) {
            for arithmetic in ["f32", "tf32", "bf16", "stored-bf16"] {
                let problem = Problem::parse(&format!("{arithmetic} {shape}")).unwrap();
                let Algorithm::Tiles(Tiling { size, parts: 1 }) = problem.algorithm(132) else {
                    panic!("{problem} takes more than one kernel");
                };
                assert!(problem.tiles(size) >= 120, "{problem}");
            }
        }
    }

    #[test]
    fn the_rule_fits_tiles_to_the_card() {
        // The algorithms on a GTX 1080 and on an H100.
        for (problem, algorithms) in [
            ("f32 nn 100x1000x784", ["medium", "small"]),
            ("tf32 nt 100x1000x1000", ["medium", "small"]),
            ("f32 gradient 1800x1008x100", ["large", "medium"]),
            ("f32 gradient 4096x4096x4096", ["cuBLAS", "cuBLAS"]),
            ("f32 gradient 256x256x65535", ["cuBLAS", "cuBLAS"]),
            ("f32 gradient 64x64x262144", ["medium/40", "medium/264"]),
            ("f32 nn 100000x10x784", ["small", "small"]),
            ("f32 tn 64x64x65536", ["medium/40", "medium/128"]),
            ("f32 nn 1024x1024x1024", ["cuBLAS", "cuBLAS"]),
            ("f64 tt 512x512x512", ["cuBLAS", "cuBLAS"]),
            ("f64 nn 0x0x0", ["medium", "medium"]),
        ] {
            let parsed = Problem::parse(problem).unwrap();
            assert_eq!(parsed.to_string(), problem);
            assert_eq!(
                [20, 132].map(|card| parsed.algorithm(card).to_string()),
                algorithms,
                "{problem}"
            );
            for card in [20, 132] {
                assert!(
                    parsed.candidates(card).any(|algorithm| algorithm == parsed.algorithm(card)),
                    "{problem}"
                );
            }
        }
    }
}
