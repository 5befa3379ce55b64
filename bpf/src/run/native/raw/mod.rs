//! All the `unsafe` of the native engine, under two types.
//!
//! A [`NativeInstance`] owns the state that compiled code runs on. To borrow it is to know that the
//! code is not running, and only a mutable borrow can run it or collect. An [`OwnerRef`] borrows its
//! instance, so the compiler refuses to keep one across a collection. What has to last is a [`Root`].
//!
//! # Invariants
//!
//! Each block names those that it relies on.
//!
//! 1. **State.** The instance's block holds an initialised `InstanceState`, and then the sections and
//!    functions where the plan puts them. It never moves.
//! 2. **Safepoint.** While an instance is borrowed, its thread is in no call, or is in the bridge, a
//!    callback of the runtime or a leaf, which only shares it and so cannot collect. No reference to its heap or its bytes outlasts the borrow.
//! 3. **Owner.** An `OwnerRef` is a current reference to an object with a header, whose layout is the
//!    plan's. So is each word that the plan or the state keeps as a reference, unless it is null.
//! 4. **Span.** The bytes of a `Span` are inside their owner, or inside a loan that has not ended.
//! 5. **Loan.** An owner with the flag `LENT` points at a `LoanBody`. Its memory is valid, or else its
//!    length is 0: a call ends its loans before it returns, but for an entry loan that nothing can reach
//!    until the next call has set it.
//! 6. **Code.** The code was compiled for this plan, and keeps 1 to 5 too. Without checks that is
//!    the host's promise, and so is every bare address that the program passes on.
//!
//! # What the types do not prove
//!
//! The analysis lays memory out for the accesses that it has seen. So a caller must keep to the
//! contract of [`Guest`](crate::model::Guest), or it may overwrite a reference with bytes, or root a
//! frame that is on the stack. It must give an owner or a root only to the instance that it came from,
//! must not use a root once it is unrooted or its frame or loan has ended,
//! and must not replace the instance or call the one that the bridge lends it.

#![allow(unsafe_code)]

mod call;
mod code;
mod instance;
mod interrupt;
mod leaves;
mod loans;
mod owner;
mod span;

pub use call::{Bridge, UpcallArguments};
pub use code::{CompileStats, Compiled, install};
pub use instance::{NativeInstance, StateBlock};
pub use leaves::host_address;
pub use owner::{OwnerRef, Pointer, Root};
