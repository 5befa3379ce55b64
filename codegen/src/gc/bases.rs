//! Finds which references are derived, and their bases.
//!
//! ```text
//! before                     after
//!     d = offset a, 8            d = offset a, 8
//!     e = offset b, 16           e = offset b, 16
//!     p = select c, d, e         base = select c, a, b
//!                                p = select c, d, e        ; p has base `base`
//! ```
//!
//! An offset or a cast has the base of its operand. A block parameter or a select that may hold a
//! derived reference is a merge of its inputs' bases. Where [`Origins`] shows that those are all one
//! value, that is the base; only otherwise is a parameter or select added beside the derived one.

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Lists, Packed, Table};

use crate::analysis::{Origins, is_offset, reference_flows};
use crate::ir::{Cfg, Function, Node, Type, Value};

/// The derived references of a function.
pub(super) struct DerivedSet<'s> {
    cfg: &'s Cfg<'s>,
    set: BitSet<'s, Value>,
    /// For each of them, the references that it is made from.
    flows: ArenaVec<'s, (Value, Value)>,
}

impl<'s> DerivedSet<'s> {
    pub fn new(f: &Function<'_>, cfg: &'s Cfg<'s>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let (mut set, mut work) = (arena.bits(f.value_count())?, arena.vec());
        let mut flows = reference_flows(f, cfg, arena)?;
        let mut users = Lists::new(arena, f.value_count(), flows.len())?;
        for &(input, value) in flows.iter() {
            if is_offset(f, value) {
                set.insert(value);
                work.push(value)?;
            } else {
                users.push(input, value)?;
            }
        }
        while let Some(value) = work.pop() {
            users
                .of(value)
                .filter(|&user| set.insert(user))
                .try_for_each(|user| work.push(user))?;
        }
        flows.retain(|flow| set.contains(flow.1));
        Ok(DerivedSet { cfg, set, flows })
    }

    #[inline]
    pub fn contains(&self, value: Value) -> bool {
        self.set.contains(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = Value> {
        self.set.iter()
    }
}

/// Gives derived references their bases on demand.
pub(super) struct Bases<'s> {
    derived: &'s DerivedSet<'s>,
    origins: Origins<'s>,
    /// The base that has been added beside a merge.
    added: Table<'s, Value, Packed<Value>>,
    /// Those merges, in that order.
    merges: ArenaVec<'s, Value>,
}

impl<'s> Bases<'s> {
    pub fn new(
        f: &Function<'_>,
        derived: &'s DerivedSet<'s>,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        // An offset has one input, so to `Origins` it is a needless merge of that input's base.
        let origins = Origins::new(f, &derived.flows, arena)?;
        let added = arena.table(f.value_count(), Packed::NONE)?;
        Ok(Bases { derived, origins, added, merges: arena.vec() })
    }

    /// The base of `value`. If that is new, it has no inputs until [`Self::finish`].
    pub fn of(&mut self, f: &mut Function<'_>, value: Value) -> Fallible<Value> {
        let origin = self.origins.of(value);
        if !self.derived.contains(origin) {
            return Ok(origin);
        }
        if let Some(base) = self.added[origin].get() {
            return Ok(base);
        }
        let base = match f[origin] {
            select @ Node::Select { .. } => f.insert(select, Type::Ref, origin)?,
            _ => f.add_param(f.block_of(origin).expect("a parameter has a block"), Type::Ref)?,
        };
        self.added[origin] = base.into();
        self.merges.push(origin).map(|()| base)
    }

    /// Gives the new bases their inputs, and says whether there are any.
    pub fn finish(mut self, f: &mut Function<'_>) -> Fallible<bool> {
        let mut done = 0;
        while let Some(&merge) = self.merges.get(done) {
            match f[merge] {
                Node::Select { args: [cond, a, b] } => {
                    let args = [cond, self.of(f, a)?, self.of(f, b)?];
                    let base = self.of(f, merge)?;
                    f.set(base, Node::Select { args });
                }
                Node::Param { index } => {
                    let block = f.block_of(merge).expect("a parameter has a block");
                    for &edge in self.derived.cfg.in_edges(block) {
                        let input = self.of(f, f.edge_args(edge)[index as usize])?;
                        f.push_edge_arg(edge, input)?;
                    }
                }
                _ => unreachable!("only a merge has several origins"),
            }
            done += 1;
        }
        Ok(done > 0)
    }
}
