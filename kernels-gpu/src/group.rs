//! One launch for several pieces of work of one kind, such as all of a network's layers.

/// The members that fit in a launch's 4 KB of parameters.
pub const MAX_MEMBERS: usize = 16;

/// Each member has a run of the grid's blocks along x.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Group<P> {
    /// Where each run ends. Past the last member, the runs are empty.
    ends: [u32; MAX_MEMBERS],
    pub(crate) members: [P; MAX_MEMBERS],
}

impl<P: Copy> Group<P> {
    /// Of members with their numbers of blocks. There is none unless they are 1 to [`MAX_MEMBERS`], with
    /// blocks that a `u32` can count.
    pub fn new(members: impl IntoIterator<Item = (P, u32)>) -> Option<Self> {
        const { assert!(size_of::<Self>() <= 4096) };
        let mut members = members.into_iter();
        let (first, blocks) = members.next()?;
        let mut group = Self { ends: [blocks; MAX_MEMBERS], members: [first; MAX_MEMBERS] };
        for (index, (member, blocks)) in (1..).zip(members) {
            let end = group.blocks().checked_add(blocks)?;
            *group.members.get_mut(index)? = member;
            group.ends[index..].fill(end);
        }
        Some(group)
    }

    /// The blocks of all members.
    pub fn blocks(&self) -> u32 {
        self.ends[MAX_MEMBERS - 1]
    }
}

#[cfg(target_arch = "nvptx64")]
#[allow(unused_imports, reason = "not every module has groups")]
pub(crate) use gpu::{Member, grouped};

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use super::{Group, MAX_MEMBERS};
    use crate::device::params::Param;
    use crate::device::thread;

    /// A block's member, where it lies among the kernel's parameters.
    #[derive(Clone, Copy)]
    pub(crate) struct Member<P> {
        members: Param<[P; MAX_MEMBERS]>,
        index: u32,
        /// The block's number among the member's.
        pub block: u32,
    }

    impl<P: Copy> Member<P> {
        /// `members` are those of `group`, whose blocks the grid has.
        #[inline(always)]
        pub fn find(group: &Group<P>, members: Param<[P; MAX_MEMBERS]>) -> Self {
            let (block, mut index, mut first) = (thread::block_idx_x(), 0, 0);
            for (next, &end) in (1..).zip(&group.ends[..MAX_MEMBERS - 1]) {
                if block >= end {
                    (index, first) = (next, end);
                }
            }
            Self { members, index, block: block - first }
        }

        /// Only the fields that are used are loaded. So a kernel reads it again after its main loop,
        /// rather than keep them in registers.
        #[inline(always)]
        pub fn read(self) -> P {
            // SAFETY: `find` gives no index past the last.
            unsafe { self.members.at(self.index).read() }
        }
    }

    /// The body of the kernel `$name`, which takes a `Group<$params>` and gives `$body` each block's
    /// [`Member`].
    #[allow(unused_macros, reason = "not every module has groups")]
    macro_rules! grouped {
        ($name:ident($params:ty) = $body:expr) => {{
            #[inline(always)]
            unsafe fn body(group: $crate::group::Group<$params>) {
                // SAFETY: the kernel takes this group. The launch answers for the rest.
                unsafe {
                    let members = $crate::device::params::param!(
                        $name,
                        $crate::group::Group<$params>,
                        members
                    );
                    $body($crate::group::Member::find(&group, members))
                }
            }
            body
        }};
    }
    pub(crate) use grouped;
}
