//! Owners as the host's side of an instance sees them, and the roots that keep them.

use core::ptr::{self, NonNull};

use stillpoint_mem::{Fallible, Id};
use stillpoint_runtime::heap::{FIRST_ADDRESS, Handle, Header};

use super::NativeInstance;
use crate::abi::state::{LENT, LoanBody, Prefix};
use crate::abi::{ObjectId, Placement};
use crate::model::{FaultKind, NULL_PAGE, RefusedAccess, Trap};

/// An owner as compiled code passes it, and as a word keeps it. Only one that is current is used.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct RawOwner(pub NonNull<u8>);

impl RawOwner {
    pub fn prefix(self) -> *mut Prefix {
        self.0.as_ptr().cast::<Prefix>().wrapping_sub(1)
    }

    pub fn header(self) -> Header {
        // SAFETY: Owner.
        unsafe { Header::of(self.0) }
    }

    pub fn loan(self) -> Option<LoanBody> {
        // SAFETY: Loan.
        (self.header().flags() & LENT != 0).then(|| unsafe { self.0.cast().read() })
    }

    pub fn size(self) -> u64 {
        self.loan().map_or(self.header().size().into(), |loan| loan.len)
    }
}

/// An owner, for as long as its instance neither runs nor collects.
#[derive(Clone, Copy)]
pub struct OwnerRef<'i> {
    pub(super) raw: RawOwner,
    pub(super) instance: &'i NativeInstance<'i>,
}

/// A value of the program.
#[derive(Clone, Copy, Default)]
pub struct Pointer<'i> {
    pub bits: u64,
    pub owner: Option<OwnerRef<'i>>,
}

/// How to find an owner after a collection. It lasts until [`NativeInstance::unroot`].
#[derive(Clone, Copy)]
pub struct Root(RootKind);

#[derive(Clone, Copy)]
enum RootKind {
    Outside(usize),
    InHeap(Handle),
}

impl<'i> OwnerRef<'i> {
    pub(super) fn reference(self) -> usize {
        self.raw.0.as_ptr().expose_provenance()
    }

    pub(super) fn id(self) -> ObjectId {
        ObjectId::new(self.raw.header().layout() as usize)
    }

    pub(super) fn placement(self) -> &'i Placement {
        &self.instance.plan().objects[self.id()]
    }

    /// A pointer to its start. If the program never looks at its address it has none, and any will do.
    pub fn pointer(self) -> Pointer<'i> {
        // SAFETY: Owner, whose layout says that the word is there.
        let address =
            self.placement().layout.address.then(|| unsafe { (*self.raw.prefix()).address });
        Pointer { bits: address.unwrap_or(FIRST_ADDRESS), owner: Some(self) }
    }

    /// Where an allocation whose element size is not in the plan keeps its count.
    pub(super) fn count_word(self) -> Option<*mut u64> {
        self.raw.header().extra_offset().map(|at| self.raw.0.as_ptr().wrapping_add(at).cast())
    }

    /// The fault of an access that this does not allow.
    pub(super) fn refuse(self, kind: FaultKind, offset: u64, len: u64) -> Trap {
        if self.pointer().bits.wrapping_add(offset) < NULL_PAGE {
            return FaultKind::NullPointer.into();
        }
        // To the program a frame is whole.
        let (origin, cut) = (self.placement().origin, u64::from(self.placement().cut));
        let (offset, object_size) = (offset.wrapping_add(cut) as i64, self.raw.size() + cut);
        Trap::of_access(kind, RefusedAccess { offset, len, object_size, origin })
    }

    /// Stores a reference in it, with the write barrier.
    ///
    /// # Safety
    /// `slot` is one of its words that are kept as references.
    pub(super) unsafe fn set_slot(self, slot: *mut usize, owner: Option<OwnerRef<'_>>) {
        // SAFETY: Safepoint and Owner, and the slot gets a current reference.
        unsafe {
            let heap = &mut *self.instance.heap();
            if slot.replace(owner.map_or(0, OwnerRef::reference)) != 0 {
                heap.note_overwrite();
            }
            heap.remember(self.raw.0, slot);
        }
    }

    /// Keeps it across collections. A root that `is_transient` is let go of within the call.
    pub fn root(self, is_transient: bool) -> Fallible<Root> {
        let heap = self.instance.heap();
        // SAFETY: Safepoint and Owner. Making a handle moves nothing.
        Ok(Root(unsafe {
            match self.placement().in_heap {
                true if is_transient => RootKind::InHeap((*heap).transient_handle(self.raw.0)?),
                true => RootKind::InHeap((*heap).handle(self.raw.0)?),
                false => RootKind::Outside(self.reference()),
            }
        }))
    }
}

impl<'i> Pointer<'i> {
    /// The owner of a pointer that is about to be used, and the offset from it.
    pub(super) fn resolve(self) -> Result<(OwnerRef<'i>, u64), FaultKind> {
        let owner = self.owner.filter(|_| self.bits >= NULL_PAGE);
        let owner = owner.ok_or(FaultKind::of_stray_pointer(self.bits))?;
        Ok((owner, self.bits.wrapping_sub(owner.pointer().bits)))
    }

    /// `gc_len`.
    pub fn element_count(self) -> Result<u64, FaultKind> {
        let (owner, _) = self.resolve()?;
        // SAFETY: Owner, whose header says that the word is there.
        let kept = owner.count_word().map(|word| unsafe { word.read() });
        let derived = owner.raw.size().checked_div(owner.placement().element.into());
        kept.or(derived).ok_or(FaultKind::BadPointer)
    }

    /// `gc_size`.
    pub fn allocation_size(self) -> Result<u64, FaultKind> {
        self.element_count()?;
        let (owner, offset) = self.resolve()?;
        Ok(owner.raw.size().saturating_sub(offset))
    }
}

impl NativeInstance<'_> {
    /// # Safety
    /// `reference` is null, or a current owner of this instance that lasts as long as this borrow.
    pub(super) unsafe fn owner_at(&self, reference: usize) -> Option<OwnerRef<'_>> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(reference))?;
        Some(OwnerRef { raw: RawOwner(start), instance: self })
    }

    /// The owner of an argument of the request that the bridge is serving.
    pub fn argument_owner(&self, position: usize) -> Option<OwnerRef<'_>> {
        // SAFETY: Owner. The bridge clears these words before their frames can end.
        unsafe { self.owner_at(self.state().owners.arguments[position].get()) }
    }

    pub fn rooted(&self, root: Root) -> Option<OwnerRef<'_>> {
        // SAFETY: Safepoint. The heap keeps a handle current, and what is outside it never moves.
        unsafe {
            self.owner_at(match root.0 {
                RootKind::Outside(reference) => reference,
                RootKind::InHeap(handle) => {
                    (*self.heap()).get(handle)?.as_ptr().expose_provenance()
                }
            })
        }
    }

    pub fn unroot(&self, root: Root) {
        if let RootKind::InHeap(handle) = root.0 {
            // SAFETY: Safepoint. Releasing a handle frees nothing yet.
            unsafe { (*self.heap()).release(handle) };
        }
    }
}
