//! Copying and clearing bytes. Their targets may be uninitialized.

use crate::backend::{Place, Span};

/// Copies between two spans of one length. One of them may be off the stream's device.
#[cfg_attr(not(cuda), expect(dead_code, reason = "there is only one place"))]
pub(crate) struct CopyBytes {
    pub from: Span<u8>,
    pub from_place: Place,
    pub to: Span<u8>,
    pub to_place: Place,
}

pub(crate) struct ZeroBytes(pub Span<u8>);
