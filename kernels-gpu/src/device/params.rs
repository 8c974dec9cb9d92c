//! Parts of a kernel's parameters, read where they are used.
//!
//! Indexing an array among them at run time would first copy them all to each thread's local memory.
//! And in a long loop, the compiler would keep whatever follows from them in registers.

use core::arch::asm;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// The address of a `T` in the parameters' own address space.
#[derive(Clone, Copy)]
pub struct Param<T> {
    address: u64,
    value: PhantomData<T>,
}

/// The [`Param`] for a field of `$Params`. It is safe in the kernel `$kernel`, if it takes those.
#[allow(unused_macros, reason = "few modules need it")]
macro_rules! param {
    ($kernel:ident, $Params:ty, $field:ident) => {{
        let address: u64;
        core::arch::asm!(
            concat!("mov.b64 {}, ", stringify!($kernel), "_param_0;"),
            out(reg64) address,
            options(pure, nomem, nostack),
        );
        let offset = core::mem::offset_of!($Params, $field) as u64;
        $crate::device::params::Param::new(address + offset, |params: $Params| params.$field)
    }};
}
#[allow(unused_imports, reason = "few modules need it")]
pub(crate) use param;

impl<T: Copy> Param<T> {
    /// # Safety
    /// There is a `T` at `address`. The function only names that type.
    #[inline(always)]
    pub unsafe fn new<P>(address: u64, _: fn(P) -> T) -> Self {
        Self { address, value: PhantomData }
    }

    /// Only the words that the caller goes on to use are loaded, and not before this call.
    #[inline(always)]
    pub fn read(self) -> T {
        const { assert!(align_of::<T>() >= 4) };
        let (mut start, mut value) = (self.address, MaybeUninit::<T>::uninit());
        // SAFETY: a register is copied to itself, and then each word of a `T` to its place.
        unsafe {
            asm!("mov.b64 {0}, {0};", inout(reg64) start, options(nomem, nostack));
            for index in 0..size_of::<T>() / 4 {
                let word: u32;
                asm!(
                    "ld.param.b32 {}, [{}];",
                    out(reg32) word, in(reg64) start + 4 * index as u64,
                    options(pure, nomem, nostack),
                );
                value.as_mut_ptr().cast::<u32>().add(index).write(word);
            }
            value.assume_init()
        }
    }
}

impl<T: Copy, const N: usize> Param<[T; N]> {
    /// # Safety
    /// `index` is below `N`.
    #[inline(always)]
    pub unsafe fn at(self, index: u32) -> Param<T> {
        let address = self.address + u64::from(index) * size_of::<T>() as u64;
        Param { address, value: PhantomData }
    }
}
