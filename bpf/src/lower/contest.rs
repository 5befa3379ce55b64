//! The owner of a result whose operands may both have one.
//!
//! The rules give it the nearer of the two, which a leaf finds. That is seldom needed: most such operands are
//! pieces, and have no owner when the program runs. Where a piece does have one, left over in the word that it was
//! spilled to, that spreads through all that is computed from it. So each test here also passes what is usual then.
//!
//! | operands | no leaf is called if |
//! | --- | --- |
//! | any | either has no owner |
//! | two pieces, or those of an `xor` | they have the same owner |
//! | a pointer and a piece, in a sum | the sum is inside the pointer's owner |
//!
//! ```text
//! xor r1, r2              v1 = xor r1, r2
//!                         branch (ne owner1, owner2), b1, b2(owner1)
//!                     b1 cold:
//!                         ...                         ; the one that is not null, or the nearer
//!                     b2(owner: ref):
//! ```

use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{Block, Value};
use stillpoint_mem::{Fallible, Id};

use super::emit::{IrEmitter, IrOwner, Lvalue, OwnerView, Val};
use crate::abi::HostFunction;
use crate::analysis::{IS_THOROUGH, NodeId};
use crate::model::AluOp;

/// How many nodes after a sum an access through it is looked for in.
const LOOKAHEAD: usize = 24;

/// The owner of a result that has `bits`, given the operands and which of them are pieces.
pub fn owner_of(
    e: &mut IrEmitter,
    op: AluOp,
    vals: [Val; 2],
    pieces: [bool; 2],
    bits: Value,
) -> Fallible<IrOwner> {
    let of = vals.map(|val| val.owner);
    match (op, of) {
        (_, [left, IrOwner::None]) | (AluOp::Sub, [left @ IrOwner::None, _]) => return Ok(left),
        (AluOp::Sub, [left, right]) if left == right => return Ok(IrOwner::None),
        (_, [left, right]) if left == IrOwner::None || left == right => return Ok(right),
        _ => {}
    }
    let owners = [e.reference(of[0])?, e.reference(of[1])?];
    if op == AluOp::Sub {
        let (same, null) = (e.b.compare(Eq, owners[0], owners[1])?, e.b.null()?);
        return e.b.select(same, null, owners[0]).map(IrOwner::Dynamic);
    }
    let (done, are_alike) =
        (e.b.block()?, IS_THOROUGH && (pieces == [true; 2] || op == AluOp::Xor));
    if are_alike {
        let same = e.b.compare(Eq, owners[0], owners[1])?;
        leave_if(e, same, (done, &owners[..1]))?;
    }
    // The operand that is the likelier to be a number is tested first.
    let doubt = |side: usize| (pieces[side], vals[side].may_be_null());
    let minor = usize::from(doubt(1) >= doubt(0));
    let lacks_owner = e.b.compare_imm(Eq, owners[minor], 0)?;
    let next = if are_alike || pieces[minor] { e.b.cold_block()? } else { e.b.block()? };
    e.b.branch(lacks_owner, (done, &[owners[1 - minor]]), (next, &[]))?;
    e.b.switch_to(next);
    if are_alike || !pieces[minor] {
        let lacks_owner = e.b.compare_imm(Eq, owners[1 - minor], 0)?;
        leave_if(e, lacks_owner, (done, &[owners[minor]]))?;
    }
    let owner = nearer(e, vals, bits)?;
    e.b.jump(done, &[owner])?;
    e.b.switch_to(done);
    e.b.param(done, Ref).map(IrOwner::Dynamic)
}

/// The `sum` of a pointer and a piece as an offset, if the operands are such and that is the better form.
///
/// A sum inside the pointer's owner is at no distance from it, so no other is nearer. An access through it then
/// needs only what is known of that owner, whose view this passes on.
#[inline(never)]
pub fn add_piece(e: &mut IrEmitter, sum: NodeId, vals: [Val; 2]) -> Fallible<Option<Val>> {
    let (analysis, nodes) = (e.analysis, e.analysis.graph.nodes[sum].inputs);
    let is_piece = |side: usize| analysis.flags[nodes[side]].is_piece && vals[side].word_is_bits();
    let Some(side) = (0..2).find(|&it| is_piece(1 - it) && !is_piece(it)) else { return Ok(None) };
    let (node, mut pointer, piece) = (nodes[side], vals[side], vals[1 - side]);
    // A tie goes to the left operand, and every packet has the same address.
    let may_tie = side == 1 && analysis.code.contexts.iter().any(|it| it.has_packet());
    let is_measured = e.has_views() && !may_tie && !e.facts(node, pointer).is_bare;
    let facts = analysis.pointer_facts(sum);
    let is_viewed = is_measured && facts.may_be_lent && facts.may_be_direct && is_accessed(e, sum);
    if pointer.owner == IrOwner::None || (pointer.word_is_bits() && !is_viewed) {
        return Ok(None);
    }
    if is_viewed && e.is_steady(node, pointer) {
        // Loads that are hoisted may pass the test that shows that there is an owner.
        (pointer.is_steady, pointer.nullable) = (true, true);
    }
    let offset = e.offset(pointer)?;
    let pointer = Val { word: e.add(offset, piece.word)?, relative: true, ..pointer };
    let (owner, rival) = (e.reference(pointer.owner)?, e.reference(piece.owner)?);
    let view =
        is_viewed.then(|| of_any(e, node, pointer).and_then(|at| e.view(&at))).transpose()?;

    let (before, done) = (e.b.current_block(), e.b.block()?);
    let parts = |owner, word, view: Option<OwnerView>| -> heapless::Vec<Value, 6> {
        [owner, word].into_iter().chain(view.into_iter().flat_map(OwnerView::parts)).collect()
    };
    let uncontested = (done, &parts(owner, pointer.word, view)[..]);
    if let Some(view) = view {
        let is_inside = e.b.compare(Ult, pointer.word, view.size)?;
        leave_if(e, is_inside, uncontested)?;
    }
    let is_number = e.b.compare_imm(Eq, rival, 0)?;
    leave_if(e, is_number, uncontested)?;
    if is_measured && !is_viewed {
        let size = of_any(e, node, pointer).and_then(|at| e.size(&at))?;
        let is_inside = e.b.compare(Ult, pointer.word, size)?;
        leave_if(e, is_inside, uncontested)?;
    }

    let bits = e.bits(pointer)?;
    let winner = nearer(e, vals, bits)?;
    let result =
        Val { node: sum.into(), ..Val::absolute(IrOwner::Dynamic(winner), bits).non_null() };
    let at = e.lvalue(sum, result, 0)?;
    let view = is_viewed.then(|| e.selected_view(&at)).transpose()?;
    e.b.jump(done, &parts(winner, at.pointer.word, view))?;

    e.b.switch_to(done);
    let (owner, word) = (e.b.param(done, Ref)?, e.b.param(done, I64)?);
    if is_viewed {
        let view = OwnerView::receive(e, done)?;
        e.keep_view(owner, view, before);
    }
    Ok(Some(Val::relative(IrOwner::Dynamic(owner), word)))
}

/// The bytes at a pointer that nothing has checked, and that may have no owner.
fn of_any(e: &mut IrEmitter, node: NodeId, pointer: Val) -> Fallible<Lvalue> {
    let mut at = e.lvalue(node, pointer, 0)?;
    if pointer.may_be_null() {
        at.allow_for_null();
    }
    Ok(at)
}

/// Whether one of the next few nodes of the block is an access through `pointer`, or through that plus something.
fn is_accessed(e: &IrEmitter, pointer: NodeId) -> bool {
    let graph = &e.analysis.graph;
    let is_it = |node: NodeId| graph.root(node) == pointer;
    let next = (1..=LOOKAHEAD).map(|ahead| NodeId::new(pointer.index() + ahead));
    let accesses = next.filter(|&it| e.block.nodes.contains(it) && graph.op(it).access().is_some());
    accesses.map(|it| graph.input(it, 0)).any(|base| {
        is_it(base) || graph.operands(base, AluOp::Add).is_some_and(|it| it.into_iter().any(is_it))
    })
}

/// Takes `edge` if `holds`, and else goes on in a cold block.
fn leave_if(e: &mut IrEmitter, holds: Value, edge: (Block, &[Value])) -> Fallible {
    let rest = e.b.cold_block()?;
    e.b.branch(holds, edge, (rest, &[]))?;
    e.b.switch_to(rest);
    Ok(())
}

/// Of two owners, of which one may be null, the one that is nearer to `bits`.
fn nearer(e: &mut IrEmitter, vals: [Val; 2], bits: Value) -> Fallible<Value> {
    // The leaf reads the prefix of each, whether or not the result can have that owner.
    vals.iter().filter_map(|val| val.node.get()).for_each(|node| e.use_address(Some(node)));
    let arguments = [e.reference(vals[0].owner)?, e.reference(vals[1].owner)?, bits];
    e.call_host(HostFunction::Nearer, &arguments).map(|call| e.b.result(call, 0))
}
