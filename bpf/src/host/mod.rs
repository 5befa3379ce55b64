//! What a host sees: programs, their instances, and its helpers.

mod binder;
mod call;
mod cancel;
#[cfg(feature = "linux")]
mod chain;
#[cfg(feature = "fast")]
mod compile;
mod dispatch;
mod explain;
#[cfg(feature = "linux")]
mod globals;
mod helpers;
mod input;
mod instance;
mod pool;
mod program;
mod scope;

pub use binder::MapBinder;
pub use cancel::Canceller;
#[cfg(feature = "linux")]
pub use chain::Chain;
#[cfg(feature = "fast")]
pub use compile::*;
pub use explain::Location;
#[cfg(feature = "linux")]
pub(crate) use helpers::{BridgedReturn, DirectReturn, LockRef, MapRef};
pub use helpers::{
    Bytes, BytesMut, Call, Callback, ContextRef, Counted, DirectCall, DirectFunction, EndedLoan,
    Fixed, HelperFunction, Helpers, MapId, MapKey, MapValue, PacketMut, Passed, Step, described,
};
pub use input::{Input, Packet, PacketBounds};
pub use instance::Instance;
pub use pool::{Pool, PoolError, PoolGuard};
pub use program::{Entry, Program};
pub use scope::{Handle, Loan, Object, PacketRef, Ptr, Scope};
