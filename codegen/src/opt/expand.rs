//! Expands each bounds check into the comparison, the guard and the mask that the machine has.
//!
//! ```text
//! before                              after
//!                                         limit = n < 3 ? 0 : n - 3       right after n
//!     m = bounds i, 4, n, fault ...       guard (ult i, limit), fault ...
//!                                         m = mask i, 1, limit
//! ```
//!
//! Needs to be the last pass that simplifies: it drops a mask, or makes an `and` of it, for what the
//! instructions themselves compute, and a pass that trusts a branch could take those away. Guarantees
//! that no `bounds` is left, and that every `mask` is used and has width 1.

use stillpoint_mem::{Arena, Fallible, Map};

use crate::analysis::{Interval, Unit};
use crate::ir::BinaryOp::{self, Add, And};
use crate::ir::{Condition, Function, MAX_BOUNDED_SIZE, Node, Type, Value};

/// How many operations behind a position or a size are read for its interval.
const INTERVAL_DEPTH: u32 = 3;

/// The operands of a `bounds` or a `mask`.
#[derive(Clone, Copy)]
pub(super) struct Bounded {
    pub position: Value,
    pub width: u8,
    pub size: Value,
}

impl Bounded {
    #[inline]
    pub fn of(f: &Function<'_>, inst: Value) -> Option<Bounded> {
        let (width, [position, size]) = match f[inst] {
            Node::Bounds { width, args, .. } => (width, *f.list(args).first_chunk()?),
            Node::Mask { width, args } => (width, args),
            _ => return None,
        };
        Some(Bounded { position, width, size })
    }

    pub fn mask(self) -> Node {
        Node::Mask { width: self.width, args: [self.position, self.size] }
    }
}

/// A span as one comparison: it is inside just if `tested < limit`, where `tested` is its position
/// plus `lead`.
#[derive(Clone, Copy)]
pub(super) struct Limited {
    tested: Value,
    pub lead: u8,
    limit: Value,
}

impl Limited {
    /// The mask of `tested`.
    pub fn mask(self) -> Node {
        Node::Mask { width: 1, args: [self.tested, self.limit] }
    }

    /// Inserts the comparison, with any constant on the right.
    pub fn test(self, f: &mut Function<'_>, before: Value) -> Fallible<Value> {
        let (cond, args) = match f.constant_of(self.tested) {
            Some(_) => (Condition::Ugt, [self.limit, self.tested]),
            None => (Condition::Ult, [self.tested, self.limit]),
        };
        f.insert(Node::Compare { cond, args }, Type::I32, before)
    }
}

pub(super) struct Expander<'s> {
    /// Each size less a constant, or zero, that has been made.
    limits: Map<'s, (Value, u8), Value>,
}

#[inline(never)]
pub(crate) fn expand_checks(Unit { f, arena, .. }: Unit) -> Fallible {
    if !f.contents.bounds {
        return Ok(());
    }
    let (mut expander, mut used, mut checks) =
        (Expander::new(arena), arena.table(f.value_count(), false)?, arena.vec());
    for block in f.blocks.ids() {
        f.for_each_use(block, arena, |value, _| used[value] = true)?;
        checks.extend(f.insts(block).filter(|&inst| Bounded::of(f, inst).is_some()))?;
    }
    let mut has_aliases = false;
    for &inst in checks.iter() {
        arena.step()?;
        f.resolve_operands(inst);
        has_aliases |= expander.expand(f, inst, used[inst])?;
    }
    if has_aliases {
        f.resolve_aliases();
    }
    Ok(())
}

fn with_constant(f: &mut Function<'_>, op: BinaryOp, value: Value, bits: u64) -> Fallible<Node> {
    Ok(Node::Binary { op, args: [value, f.constant(Type::I64, bits)?] })
}

impl<'s> Expander<'s> {
    pub fn new(arena: &'s Arena<'s>) -> Self {
        Expander { limits: arena.map() }
    }

    /// Says whether `inst` is now an alias.
    fn expand(&mut self, f: &mut Function<'_>, inst: Value, is_used: bool) -> Fallible<bool> {
        let span = Bounded::of(f, inst).expect("it was listed as a check");
        let is_always_inside = f.is_always_inside(span.position, span.width, span.size);
        if is_always_inside || !is_used && !f[inst].has_effect() {
            f.replace(inst, span.position);
            return Ok(is_used);
        }
        let limited = self.limited(f, span, inst)?;
        if let Node::Bounds { kind, site, args, .. } = f[inst] {
            f.list_mut(args)[1] = limited.test(f, inst)?;
            f.list_mut(args).rotate_left(1);
            let guard = Node::Guard { kind, site, args: args.truncated(args.len() - 1) };
            if !is_used {
                f.set(inst, guard);
                f.set_type(inst, Type::Void);
                return Ok(false);
            }
            f.insert(guard, Type::Void, inst)?;
        }

        let Limited { tested, lead, limit } = limited;
        let mut masked = match f.constant_of(limit).filter(|limit| limit.is_power_of_two()) {
            Some(limit) => with_constant(f, And, tested, limit - 1)?,
            None => limited.mask(),
        };
        if lead != 0 {
            let last = f.insert(masked, Type::I64, inst)?;
            masked = with_constant(f, Add, last, u64::from(lead).wrapping_neg())?;
        }
        f.set(inst, masked);
        Ok(false)
    }

    /// Inserts what it takes to test `span` with one comparison.
    pub fn limited(
        &mut self,
        f: &mut Function<'_>,
        span: Bounded,
        before: Value,
    ) -> Fallible<Limited> {
        let (Bounded { position, size, .. }, lead) = (span, span.width - 1);
        let on_first = |limit| Limited { tested: position, lead: 0, limit };
        let on_last = |tested| Limited { tested, lead, limit: size };
        Ok(match (f.constant_of(position), f.constant_of(size)) {
            _ if lead == 0 => on_first(size),
            (_, Some(size)) => on_first(f.constant(Type::I64, size.saturating_sub(lead.into()))?),
            (Some(first), _) => on_last(f.constant(Type::I64, first.saturating_add(lead.into()))?),
            // One addition is the cheapest, if it cannot wrap and the limit would not leave a loop.
            _ if f.block_of(size) == f.block_of(before)
                && Interval::of(f, position, INTERVAL_DEPTH).hi < MAX_BOUNDED_SIZE =>
            {
                let last = with_constant(f, Add, position, lead.into())?;
                on_last(f.insert(last, Type::I64, before)?)
            }
            _ => on_first(self.limit(f, span, before)?),
        })
    }

    /// `size - (width - 1)`, or zero. It is made right where the size is, which is often outside a loop.
    fn limit(&mut self, f: &mut Function<'_>, span: Bounded, user: Value) -> Fallible<Value> {
        let (size, lead) = (span.size, span.width - 1);
        if let Some(&limit) = self.limits.get(&(size, lead)) {
            return Ok(limit);
        }
        let after_size = f.after_definition(size);
        let before = after_size.unwrap_or(user);
        let difference = with_constant(f, Add, size, u64::from(lead).wrapping_neg())?;
        let mut limit = f.insert(difference, Type::I64, before)?;
        if Interval::of(f, size, INTERVAL_DEPTH).lo < lead.into() {
            let args = [size, f.constant(Type::I64, lead.into())?];
            let is_short =
                f.insert(Node::Compare { cond: Condition::Ult, args }, Type::I32, before)?;
            let args = [is_short, f.constant(Type::I64, 0)?, limit];
            limit = f.insert(Node::Select { args }, Type::I64, before)?;
        }
        // An address that floats has no place, so its limit serves one user.
        if after_size.is_some() {
            self.limits.insert((size, lead), limit)?;
        }
        Ok(limit)
    }
}
