//! What a client asks of a supervisor, and what it gets back.
//!
//! Each [`Request`] has one [`Response`]. Both are plain data: a client in the same process passes
//! them as they are, and any other sends the bytes that [`encode`] gives, by a transport of its own.
//! The bytes are postcard's and describe no types, so both ends need the same version of this crate.
//!
//! Replies hold numbers and names. How to show them is up to the client.

mod error;
mod reply;
mod request;

use alloc::vec::Vec;

use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};

pub use self::error::*;
pub use self::reply::*;
pub use self::request::*;

/// The bytes of a message. Their number fits in a `u32`.
pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, RequestError> {
    let size = postcard::serialize_with_flavor(message, Size::default());
    let size = size.map_err(RequestError::refused)?;
    u32::try_from(size).map_err(|_| refusal!("the message is too large"))?;
    let mut bytes = zeros(size)?;
    postcard::to_slice(message, &mut bytes).map_err(RequestError::refused)?;
    Ok(bytes)
}

/// The message that [`encode`] gave `bytes` for.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, RequestError> {
    postcard::from_bytes(bytes).map_err(|error| refusal!("bad message: {error}"))
}

/// For bytes whose number is up to a program or a client, and may be too many.
pub(crate) fn zeros(count: usize) -> Result<Vec<u8>, RequestError> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(count)?;
    bytes.resize(count, 0);
    Ok(bytes)
}

/// A copy that fails as [`zeros`] does.
pub(crate) fn copy_of(bytes: &[u8]) -> Result<Vec<u8>, RequestError> {
    let mut copy = zeros(bytes.len())?;
    copy.copy_from_slice(bytes);
    Ok(copy)
}
