//! Load combining: rebuilds one wide load, with a byte swap if need be, from narrow ones that are
//! shifted together. That is how a front end reads a packed field, or one in network order.
//!
//! ```text
//! before                        after
//!     a: i32 = load.8 [p]           both: i32 = load.16 [p]
//!     b: i32 = load.8 [p+1]         swapped = bswap both
//!     high = shl a, 8               r = shr swapped, 16
//!     r = or high, b
//! ```
//!
//! The new load reads no byte that the old ones did not, and nothing has been written in between. No poll
//! lies there either, after which an address that is an integer may be stale.

use super::{Folding, Rewriter, UNCHANGED};
use crate::ir::BinaryOp::{Or, Shl, Shr};
use crate::ir::UnaryOp::{Bswap, Trunc, Zext};
use crate::ir::{Access, Function, Node, Type, Value};
use crate::opt::memory::AliasSet;

/// How deep the operations between the loads and their sum may be.
const DEPTH: u32 = 10;
/// How far above the sum the loads may be.
const WINDOW: usize = 64;

/// For each byte of a value, lowest first: 0 if it is zero, and otherwise `ORIGIN` plus the distance
/// in memory from the first load found. Packed, so that shifting a value shifts its map.
type ByteMap = u64;

const ORIGIN: i64 = 16;

struct Gather<'f, 'a> {
    f: &'f Function<'a>,
    first: Option<(Access, Value, i32)>,
    loads: heapless::Vec<Value, 8>,
}

impl Gather<'_, '_> {
    fn bytes(&mut self, value: Value, depth: u32) -> Option<ByteMap> {
        let (f, depth) = (self.f, depth.checked_sub(1)?);
        let ty = f.ty(value);
        let map = match f[value] {
            Node::Load { access, addr, offset } if !access.is_signed() && !access.is_volatile() => {
                let first = *self.first.get_or_insert((access, addr, offset));
                let start = ORIGIN + i64::from(offset) - i64::from(first.2);
                let is_alike = addr == first.1 && access.resized(1) == first.0.resized(1);
                (is_alike && (1..2 * ORIGIN).contains(&start)).then_some(())?;
                self.loads.push(value).ok()?;
                (0..access.size()).map(|i| (start as u64 + u64::from(i)) << (8 * i)).sum()
            }
            Node::Unary { op: Zext | Trunc, arg } => self.bytes(arg, depth)?,
            Node::Unary { op: Bswap, arg } => {
                self.bytes(arg, depth)?.swap_bytes() >> (64 - ty.bits())
            }
            Node::Binary { op: op @ (Shl | Shr), args: [x, count] } => {
                let count =
                    f.constant_of(count).filter(|&it| it % 8 == 0 && it < ty.bits().into())?;
                let map = self.bytes(x, depth)?;
                if op == Shl { map << count } else { map >> count }
            }
            Node::Binary { op: Or, args: [a, b] } => {
                let (a, b) = (self.bytes(a, depth)?, self.bytes(b, depth)?);
                let mut pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
                pairs.all(|(a, b)| a == 0 || b == 0).then_some(a | b)?
            }
            _ => return None,
        };
        Some(map & ty.mask())
    }
}

impl Rewriter<'_, '_> {
    /// The instruction is an `Or`.
    pub(super) fn fold_wide_load(&mut self) -> Folding {
        let mut gather = Gather { f: self.f, first: None, loads: heapless::Vec::new() };
        let (Some(map @ 1..), Some((access, addr, origin))) =
            (gather.bytes(self.inst, DEPTH), gather.first)
        else {
            return UNCHANGED;
        };
        let low = map.trailing_zeros() / 8;
        let bytes =
            &(map >> (8 * low)).to_le_bytes()[..(8 - map.leading_zeros() / 8 - low) as usize];
        let rises = bytes.is_sorted_by(|&a, &b| a + 1 == b);
        let falls = bytes.is_sorted_by(|&a, &b| a == b + 1);
        let start = i64::from(bytes[if rises { 0 } else { bytes.len() - 1 }]) - ORIGIN;
        let (size @ (2 | 4 | 8), Ok(offset)) =
            (bytes.len() as u32, i32::try_from(i64::from(origin) + start))
        else {
            return UNCHANGED;
        };
        // The new load stands here, so nothing may have been written since the old ones.
        let above = core::iter::successors(Some(self.inst), |&inst| self.f.prev(inst)).take(WINDOW);
        let read = match self.f.contents.shared_slots {
            true => AliasSet::ALL,
            false => AliasSet::read_by(self.f, access, self.ty),
        };
        let unwritten = above.take_while(|&inst| {
            let written = AliasSet::written_by(&self.f[inst]);
            !written.overlaps(read) && !matches!(self.f[inst], Node::Poll { .. })
        });
        if !(rises || falls)
            || unwritten.filter(|inst| gather.loads.contains(inst)).count() < gather.loads.len()
        {
            return UNCHANGED;
        }

        let ty = if size == 8 { Type::I64 } else { Type::I32 };
        let load = Node::Load { access: access.resized(size), addr, offset };
        let mut value = self.f.insert(load, ty, self.inst)?;
        if falls {
            value = self.unary(Bswap, value)?;
            value = self.binary_imm(Shr, value, (ty.bits() - 8 * size).into())?;
        }
        if ty != self.ty {
            value = self.unary(Zext, value)?;
        }
        self.becomes_imm(Shl, value, (8 * low).into())
    }
}
