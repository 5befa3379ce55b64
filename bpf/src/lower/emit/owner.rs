//! Owners: their references, their headers, and the conversions between a pointer's offset and its bits.
//!
//! The bits of a pointer are its owner's virtual address plus its offset. So code that looks at the bits
//! of a pointer that is kept as an offset reads that address from under the owner:
//!
//! ```text
//! ; r1 is `object` + 4
//! rsh r1, 3           v1 = load [object-16]
//!                     v2 = add v1, 4
//!                     v3 = shr v2, 3
//! ```

use stillpoint_codegen::ir::BinaryOp::{And, Sub};
use stillpoint_codegen::ir::Condition::{Eq, Ne};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{Access, AliasClass, Type, UnaryOp, Value};
use stillpoint_mem::{Fallible, Id, Memory, Vec};
use stillpoint_runtime::heap::Header;

use super::{IrEmitter, IrOwner, Val};
use crate::abi::ObjectId;
use crate::abi::state::{self, PREFIX_SIZE, READ_ONLY};
use crate::analysis::{Analysis, MAX_LOAN, NodeId, PointerFacts};

/// The alias class of headers, descriptors and the rest of the state.
pub const HEADERS: AliasClass = AliasClass::FIRST_FREE;
pub const STATE: Access = Access::BITS_64.aligned().in_class(HEADERS);
/// A word of the state that stays the same during a call.
pub const INVARIANT: Access = STATE.immutable().speculatable();

/// The objects whose virtual address the code or the host may read, and the classes of bare values of
/// which they may read anything but the bytes.
pub struct AddressUses<'a> {
    all: bool,
    all_headers: bool,
    objects: Vec<'a, bool>,
}

impl<'a> AddressUses<'a> {
    pub fn new(analysis: &Analysis<'_>, memory: Memory<'a>) -> Fallible<Self> {
        let mut objects = Vec::new(memory);
        objects.extend(analysis.objects().all.values().iter().map(|object| object.exposed))?;
        Ok(AddressUses { all: false, all_headers: false, objects })
    }

    pub fn contains(&self, object: ObjectId) -> bool {
        self.all || self.objects[object.index()]
    }

    pub fn has_header(&self, class: ObjectId) -> bool {
        self.all_headers || self.objects[class.index()]
    }
}

impl IrEmitter<'_, '_> {
    /// The frame of the function.
    pub fn frame(&self) -> ObjectId {
        self.analysis.objects().frame(self.function)
    }

    /// The facts of `node`, whose value is `val`. Lowering may know the owner where the analysis does
    /// not. Those of a fixed owner are always of its object alone, which decides how its size and its
    /// bytes are found.
    pub fn facts(&self, node: NodeId, val: Val) -> PointerFacts {
        let analysis = self.analysis;
        match val.owner {
            IrOwner::Fixed(it) if analysis.sole_owner(node) != Some(it) => analysis.facts_of(it),
            IrOwner::Stack(_) if !analysis.is_solved() => analysis.facts_of(self.frame()),
            _ => analysis.pointer_facts(node),
        }
    }

    /// See [`Val::is_steady`]. `val` is the value of `node`.
    pub fn is_steady(&self, node: NodeId, val: Val) -> bool {
        let header = self.block.header.get().filter(|_| !self.is_fast);
        matches!(val.owner, IrOwner::Dynamic(_))
            && header.is_some_and(|it| self.analysis.stays_in_one_object(node, it))
    }

    #[inline]
    pub fn bits(&mut self, val: Val) -> Fallible<Value> {
        if val.word_is_bits() {
            return Ok(val.word);
        }
        let address = self.virtual_address(val)?;
        self.add(val.word, address)
    }

    /// The low half of the bits as an `i32` if `narrow`, and else all of them.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn operand(&mut self, val: Val, narrow: bool) -> Fallible<Value> {
        let bits = self.bits(val)?;
        if narrow { val.half.get().map_or_else(|| self.low_half(bits), Ok) } else { Ok(bits) }
    }

    pub fn offset(&mut self, val: Val) -> Fallible<Value> {
        if val.relative || val.owner == IrOwner::None {
            return Ok(val.word);
        }
        let address = self.virtual_address(val)?;
        self.b.binary(Sub, val.word, address)
    }

    /// The virtual address of the owner, or 0 if there is none.
    #[inline(never)]
    fn virtual_address(&mut self, val: Val) -> Fallible<Value> {
        match val.owner {
            IrOwner::None => self.b.i64(0),
            IrOwner::Fixed(object) if state::is_entry_loan(object) => {
                self.entry_field(object, Header::ADDRESS_OFFSET)
            }
            IrOwner::Fixed(object) if self.plan.checked => {
                self.b.i64(self.plan.objects[object].address as i64)
            }
            IrOwner::Fixed(object) => self.in_state(self.plan.objects[object].at as i64),
            IrOwner::Stack(slot) => {
                let prefix = self.b.slot_address(slot)?;
                self.b.load(I64, STATE, prefix, PREFIX_SIZE + Header::ADDRESS_OFFSET)
            }
            IrOwner::Dynamic(_) => self.header(val, I64, Header::ADDRESS_OFFSET),
        }
    }

    /// Notes that the code reads the virtual address of an owner of `node`, which a bare one lacks. With no
    /// node it is that of any allocation.
    pub fn use_address(&mut self, node: Option<NodeId>) {
        let (uses, objects) = (&mut self.needs.addresses, self.analysis.objects());
        match node.and_then(|node| self.analysis.owners(node)) {
            Some(owners) => owners.for_each(|object| {
                uses.objects[objects.all[object].bare_class.unwrap_or(object).index()] = true;
            }),
            None => uses.all = true,
        }
    }

    /// Notes that the owner of `val` must have a header.
    pub fn use_header(&mut self, val: Val) {
        if !matches!(val.owner, IrOwner::Dynamic(_)) {
            return;
        }
        let (uses, objects) = (&mut self.needs.addresses, self.analysis.objects());
        match val.node.get().and_then(|node| self.analysis.owners(node)) {
            // If one owner is bare then all are, in one class.
            Some(mut owners) => {
                let class = owners.next().and_then(|first| objects.all[first].bare_class);
                class.inspect(|class| uses.objects[class.index()] = true);
            }
            None => uses.all_headers = true,
        }
    }

    /// A field under or at the owner of an entry loan.
    pub fn entry_field(&mut self, loan: ObjectId, field: i32) -> Fallible<Value> {
        let may_change = loan == ObjectId::PACKET && self.analysis.resizes_packet;
        self.reuse((loan, Some(field)), |e| {
            e.b.load(
                I64,
                if may_change { STATE } else { INVARIANT },
                e.b.context(),
                e.plan.objects[loan].at as i32 + field,
            )
        })
    }

    /// The length of an entry loan. It is at most [`MAX_LOAN`], so the mask changes nothing, but it
    /// shows the opt tier that adding to the length cannot wrap.
    pub fn entry_len(&mut self, loan: ObjectId) -> Fallible<Value> {
        let len = self.entry_field(loan, state::LOAN_LEN)?;
        if self.is_fast {
            return Ok(len);
        }
        self.reuse((loan, None), |e| e.b.binary_imm(And, len, 2 * MAX_LOAN - 1))
    }

    /// What `emit` gave for `key` before, if that is still available, or else what it gives now.
    #[inline]
    fn reuse(
        &mut self,
        key: (ObjectId, Option<i32>),
        emit: impl FnOnce(&mut Self) -> Fallible<Value>,
    ) -> Fallible<Value> {
        if let Some(known) = self.available.entry_loans.iter().find(|it| (it.0, it.1) == key) {
            return Ok(known.2);
        }
        let value = emit(self)?;
        if self.is_unconditional() {
            // What does not fit is made again.
            let _ = self.available.entry_loans.push((key.0, key.1, value));
        }
        Ok(value)
    }

    /// A field under or at the owner, or that of the null object if there is none.
    pub fn header(&mut self, val: Val, ty: Type, field: i32) -> Fallible<Value> {
        let (owner, access) = (self.owner_or_null_object(val)?, self.header_access(val, ty));
        let access = match field {
            Header::ADDRESS_OFFSET => self.prefix_access(val),
            // Every owner has a header. Any other may be null above the test that shows that it is not.
            Header::SIZE_OFFSET | Header::INFO_OFFSET
                if val.may_be_null()
                    || val.node.get().is_some_and(|it| self.analysis.graph.allocates(it)) =>
            {
                access.speculatable()
            }
            _ => access,
        };
        self.b.load(ty, access, owner, field)
    }

    fn header_access(&self, val: Val, ty: Type) -> Access {
        let (access, analysis) = (Access::of(ty).aligned().in_class(HEADERS), self.analysis);
        // Compiled code writes the header of a frame, and some helpers the descriptor of a loan.
        let may_change = |node: NodeId| {
            analysis.flags[node].may_be_frame
                || (analysis.resizes_packet || analysis.ends_loans)
                    && analysis.pointer_facts(node).may_be_lent
        };
        if val.node.get().is_none_or(may_change) { access } else { access.immutable() }
    }

    /// How to load a word of the owner's prefix, where that may be its virtual address.
    pub(super) fn prefix_access(&mut self, val: Val) -> Access {
        let access = self.header_access(val, I64);
        if !(val.is_steady && val.may_be_null()) {
            self.use_address(val.node.get());
            return access;
        }
        // The load may be moved above a test that rules out some owners, so every object needs the word.
        self.use_address(None);
        access.speculatable()
    }

    /// The owner. In place of null it gives the null object, whose address and size are 0.
    pub(super) fn owner_or_null_object(&mut self, val: Val) -> Fallible<Value> {
        self.use_header(val);
        let owner = self.reference(val.owner)?;
        if !val.may_be_null() {
            return Ok(owner);
        }
        let null_object = self.in_state(state::NOBODY.into())?;
        let null_object = self.b.unary(UnaryOp::IntToRef, null_object)?;
        let exists = self.is_some(owner)?;
        self.b.select(exists, owner, null_object)
    }

    /// An `i32` that is not 0 if the owner has `flag`.
    pub fn flag(&mut self, val: Val, flag: u8) -> Fallible<Value> {
        let info = self.header(val, I32, Header::INFO_OFFSET)?;
        self.b.binary_imm(And, info, i64::from(flag) << Header::FLAGS_SHIFT)
    }

    pub fn is_writable(&mut self, val: Val) -> Fallible<Value> {
        let read_only = self.flag(val, READ_ONLY)?;
        self.b.compare_imm(Eq, read_only, 0)
    }

    pub fn reference(&mut self, owner: IrOwner) -> Fallible<Value> {
        let address = match owner {
            IrOwner::None => return self.b.null(),
            IrOwner::Dynamic(owner) => return Ok(owner),
            IrOwner::Fixed(object) if self.plan.objects[object].in_heap => {
                let root = state::ENTRY_OWNERS + 8 * object.index() as i32;
                return self.b.load(Ref, INVARIANT, self.b.context(), root);
            }
            IrOwner::Fixed(object) => self.in_state(self.plan.objects[object].at as i64)?,
            IrOwner::Stack(slot) => {
                let prefix = self.b.slot_address(slot)?;
                self.add_imm(prefix, PREFIX_SIZE.into())?
            }
        };
        self.b.unary(UnaryOp::IntToRef, address)
    }

    pub fn is_some(&mut self, reference: Value) -> Fallible<Value> {
        self.b.compare_imm(Ne, reference, 0)
    }

    pub fn in_state(&mut self, offset: i64) -> Fallible<Value> {
        self.add_imm(self.b.context(), offset)
    }
}
