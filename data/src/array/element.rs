//! The element types of IDX and NumPy files.

use warpmill::store::f16_to_f32;

/// How one element is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub kind: Kind,
    pub bytes: usize,
    pub big_endian: bool,
}

/// What an element's bytes mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Unsigned,
    Signed,
    Float,
    /// Bytes, padded with zeros.
    Ascii,
    /// UTF-32, padded with zeros.
    Unicode,
}

impl Element {
    pub fn is_byte(self) -> bool {
        self.kind == Kind::Unsigned && self.bytes == 1
    }

    pub fn is_text(self) -> bool {
        matches!(self.kind, Kind::Ascii | Kind::Unicode)
    }

    /// Whether it has more digits than an `f32`.
    pub fn outgrows_f32(self) -> bool {
        self.bytes > if self.kind == Kind::Float { 4 } else { 2 }
    }

    /// The digits of an integer that has more of them than an `f64`.
    pub fn long_integer(self, bytes: &[u8]) -> Option<String> {
        let integer = match (self.kind, self.bytes) {
            (Kind::Signed, 8) => i128::from(self.bits(bytes) as i64),
            (Kind::Unsigned, 8) => i128::from(self.bits(bytes)),
            _ => return None,
        };
        (integer.abs() >= 1 << f64::MANTISSA_DIGITS).then(|| integer.to_string())
    }

    /// The number in `bytes`, which are 1, 2, 4 or 8.
    #[inline]
    pub fn number(self, bytes: &[u8]) -> f64 {
        let bits = self.bits(bytes);
        let unused = 64 - 8 * self.bytes as u32;
        match (self.kind, self.bytes) {
            (Kind::Float, 2) => f16_to_f32(bits as u16).into(),
            (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
            (Kind::Float, _) => f64::from_bits(bits),
            (Kind::Signed, _) => ((bits << unused) as i64 >> unused) as f64,
            _ => bits as f64,
        }
    }

    pub fn text(self, bytes: &[u8]) -> String {
        let text: String = match self.kind {
            Kind::Unicode => bytes
                .chunks_exact(4)
                .map(|unit| char::from_u32(self.bits(unit) as u32))
                .map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
            _ => String::from_utf8_lossy(bytes).into_owned(),
        };
        text.trim_end_matches('\0').trim().to_owned()
    }

    #[inline]
    fn bits(self, bytes: &[u8]) -> u64 {
        if let Ok(word) = bytes.try_into() {
            return if self.big_endian {
                u64::from_be_bytes(word)
            } else {
                u64::from_le_bytes(word)
            };
        }
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }
}
