//! The vector instruction set, chosen at run time.

use std::{env, error, fmt, str::FromStr};

/// The environment variable that forces an instruction set.
const VARIABLE: &str = "WARPMILL_ISA";

/// A vector instruction set that this processor has. Holding one is the proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(pub(crate) Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl Isa {
    /// Plain Rust, which the compiler vectorizes with whatever its baseline offers.
    pub const PORTABLE: Self = Self(Level::Portable);

    /// The instruction sets of this processor, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let wide = {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("bmi1") && has!("popcnt");
            let avx512 = avx2 && has!("avx512f") && has!("avx512vl") && has!("avx512dq");
            [avx512.then_some(Level::Avx512), avx2.then_some(Level::Avx2)].into_iter().flatten()
        };
        #[cfg(target_arch = "aarch64")]
        let wide = std::iter::once(Level::Neon);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let wide = std::iter::empty();
        wide.chain([Level::Portable]).map(Self)
    }

    /// The fastest instruction set of this processor.
    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    /// The instruction set that `WARPMILL_ISA` names, or else the fastest.
    ///
    /// # Errors
    /// The variable names one that is unknown, or that this processor lacks.
    pub fn detect() -> Result<Self, UnavailableIsa> {
        match env::var_os(VARIABLE) {
            Some(name) if !name.is_empty() => name.to_string_lossy().parse(),
            _ => Ok(Self::best()),
        }
    }

    /// `"avx512"`, `"avx2"`, `"neon"` or `"portable"`; [`str::parse`] is the inverse.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
            Level::Portable => "portable",
        }
    }

    /// Runs `body` compiled for this instruction set, so that its loops vectorize at full width.
    ///
    /// Only inlined code is affected: mark the closure, and what it calls, `#[inline(always)]`.
    /// Call this inside a [`Pool`](crate::Pool) job, not around it.
    ///
    /// ```
    /// let mut values = [1.0f32; 100];
    /// warpmill_kernels_cpu::Isa::best().vectorize(
    ///     #[inline(always)]
    ///     || values.iter_mut().for_each(|value| *value *= 2.0),
    /// );
    /// assert_eq!(values, [2.0; 100]);
    /// ```
    #[inline]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` makes this level only after detecting its features.
            Level::Avx512 => unsafe { with_avx512(body) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Level::Avx2 => unsafe { with_avx2(body) },
            #[cfg(target_arch = "aarch64")]
            Level::Neon => body(),
            Level::Portable => body(),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512vl,avx512dq,avx2,fma,bmi1,popcnt")]
pub(crate) fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,bmi1,popcnt")]
pub(crate) fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Isa {
    type Err = UnavailableIsa;

    fn from_str(name: &str) -> Result<Self, UnavailableIsa> {
        Self::available().find(|isa| isa.name() == name).ok_or_else(|| UnavailableIsa(name.into()))
    }
}

/// An instruction set was asked for that is unknown, or that this processor lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnavailableIsa(String);

impl fmt::Display for UnavailableIsa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choices = Isa::available().map(Isa::name).collect::<Vec<_>>().join(", ");
        write!(f, "this processor has no instruction set {:?}; ", self.0)?;
        write!(f, "unset {VARIABLE} or choose one of {choices}")
    }
}

impl error::Error for UnavailableIsa {}
