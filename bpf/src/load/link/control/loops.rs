//! `bpf_loop` and `bpf_for_each_map_elem`, each as a function that has the loop.
//!
//! Where the instructions before a call show its callback and its map, they get a loop of their own, which names
//! them. The analysis then keeps the callbacks' arguments apart, and the opt tier can inline them.

use stillpoint_mem::{Fallible, Id, Map, Vec};

use super::Glue;
use super::sequence::*;
use crate::load::link::ImageLinker;
use crate::model::Condition::{Eq, Gt, Lt, Ne};
use crate::model::glue_helper::{END, GAP, KEY_AT, PEEK};
use crate::model::*;

/// How many instructions before a call are looked at.
const LOOK_BACK: usize = 64;
/// Linux's `BPF_MAX_LOOPS`, and its errors.
const MAX_ROUNDS: i32 = 8 << 20;
const E2BIG: i32 = 7;
const EINVAL: i32 = 22;

pub struct Loops<'a> {
    /// For each instruction, whether control can come to it from elsewhere than the one before.
    is_join: Vec<'a, bool>,
    /// By whether it is over a map, its callback and that map.
    written: Map<'a, (bool, Option<FunctionId>, Option<usize>), FunctionId>,
}

impl<'a> Loops<'a> {
    pub fn new(linker: &ImageLinker<'_, '_, 'a>) -> Fallible<Self> {
        let mut is_join = Vec::filled(linker.code.insts.len(), false, linker.memory())?;
        linker.code.functions.values().iter().for_each(|it| is_join[it.start.index()] = true);
        for inst in linker.code.insts.values() {
            if let Inst::Jump { target } | Inst::Branch { target, .. } = inst {
                is_join[target.index()] = true;
            }
        }
        Ok(Loops { is_join, written: Map::new(linker.memory()) })
    }

    /// The instruction that sets what `register` has at `pc`, if it is the same on every path and is near.
    fn source(&self, code: &Bytecode, pc: Pc, mut register: Reg) -> Option<Inst> {
        for at in (0..=pc.index()).rev().take(LOOK_BACK).take_while(|&at| !self.is_join[at]) {
            match code.insts[Pc::new(at - 1)] {
                Inst::Call(_) if Reg::PARAMETERS.contains(&register) => break,
                inst if inst.written() != Some(register) => {}
                Inst::Alu {
                    op: AluOp::Mov, width: Width::W64, src: Operand::Reg(from), ..
                } => {
                    register = from;
                }
                inst => return Some(inst),
            }
        }
        None
    }

    /// What replaces the call at `pc`.
    #[inline(never)]
    pub fn site(
        &mut self,
        linker: &mut ImageLinker<'_, '_, 'a>,
        pc: Pc,
        intrinsic: Intrinsic,
        glue: &mut Glue<'a>,
    ) -> Result<Sequence<'a>, ErrorKind> {
        let (code, is_over_map) = (&*linker.code, intrinsic == Intrinsic::ForEach);
        let callback = match self.source(code, pc, R2) {
            Some(Inst::Address { of: Static::Function(function), offset: 0, .. }) => Some(function),
            _ => None,
        };
        let map = match self.source(code, pc, R1) {
            Some(Inst::Const { value, .. }) if is_over_map => code.map_numbered(value),
            _ => None,
        };
        let key = (is_over_map, callback, map);
        let function = match self.written.get(&key) {
            Some(&function) => function,
            None if is_over_map => {
                linker.add_glue("bpf_for_each_map_elem", for_each(linker, callback, map)?, glue)?
            }
            None => linker.add_glue("bpf_loop", repeat(linker, callback)?, glue)?,
        };
        self.written.insert(key, function)?;
        let mut site = Sequence::new(linker.memory());
        site.add(&[call(function)])?;
        Ok(site)
    }
}

/// `bpf_loop(count, callback, data, flags)`, which calls `callback(index, data)` until that gives anything but 0.
fn repeat<'a>(
    linker: &ImageLinker<'_, '_, 'a>,
    callback: Option<FunctionId>,
) -> Fallible<Sequence<'a>> {
    let (count, index, data, pointer) = (R6, R7, R8, R9);
    let mut code = Sequence::new(linker.memory());
    code.when(R4, Ne, 0, &[set(R0, -EINVAL), Inst::Exit])?;
    code.add(&[Inst::Unary {
        op: UnaryOp::ZeroExtend(Size::B4),
        width: Width::W64,
        dst: count,
        src: R1,
    }])?;
    code.when(count, Gt, MAX_ROUNDS, &[set(R0, -E2BIG), Inst::Exit])?;
    code.when(count, Eq, 0, &[Inst::Exit])?;
    code.add(&[copy(data, R3), copy(pointer, R2), set(R3, 0), set(R4, 0), set(R5, 0)])?;

    let again = code.here();
    let callee = callback.map_or(Callee::Register(pointer), Callee::Function);
    code.add(&[copy(R1, index), copy(R2, data), Inst::Call(callee), add(index, 1)])?;
    let (right, width) = (Operand::Reg(count), Width::W64);
    code.when(
        R0,
        Eq,
        0,
        &[Inst::Branch { condition: Lt, width, left: index, right, target: again }],
    )?;
    code.add(&[copy(R0, index), Inst::Exit]).map(|()| code)
}

/// `bpf_for_each_map_elem(map, callback, data, flags)`, which calls `callback(map, key, value, data)` likewise. The
/// key is a copy in the loop's frame, and the value comes from an ordinary lookup.
fn for_each<'a>(
    linker: &ImageLinker<'_, '_, 'a>,
    callback: Option<FunctionId>,
    known: Option<usize>,
) -> Result<Sequence<'a>, ErrorKind> {
    const CALLBACK: i16 = -8;
    let maps = &linker.code.maps[..linker.image.maps.len()];
    let maps = known.and_then(|map| maps.get(map..=map)).unwrap_or(maps).iter().map(|(_, it)| it);
    let key_bytes = maps.clone().map(|it| it.key_size.min(limits::MAX_KEY_BYTES as u32)).max();
    let key_offset = i32::from(CALLBACK) - key_bytes.unwrap_or(0).max(4).next_multiple_of(8) as i32;
    // A lookup would count as a use of each entry, and so spoil the order of eviction.
    let look_up = match linker.code.helper_numbered(1) {
        Some(lookup) if !maps.clone().any(|it| it.kind.is_lru()) => {
            Inst::Call(Callee::Helper(lookup))
        }
        _ => linker.glue_call(PEEK)?,
    };

    let (map, place, data, count) = (R6, R7, R8, R9);
    let map_and_key = [copy(R1, map), copy(R2, Reg::FRAME), add(R2, key_offset)];
    let mut code = Sequence::new(linker.memory());
    code.when(R4, Ne, 0, &[set(R0, -EINVAL), Inst::Exit])?;
    code.add(&[
        copy(map, R1),
        copy(data, R3),
        store(Size::B8, Reg::FRAME, CALLBACK, Operand::Reg(R2)),
    ])?;

    let again = code.here();
    code.add(&map_and_key)?;
    code.add(&[copy(R3, place), linker.glue_call(KEY_AT)?, add(place, 1)])?;
    code.add(&[Inst::branch(R0, Eq, GAP, again)])?;
    code.when(R0, Eq, END, &[copy(R0, count), Inst::Exit])?;
    code.add(&map_and_key)?;
    // Another CPU may have removed it.
    code.add(&[look_up, Inst::branch(R0, Eq, 0, again), add(count, 1)])?;
    code.add(&map_and_key)?;
    code.add(&[copy(R3, R0), copy(R4, data)])?;
    match callback {
        Some(function) => code.add(&[call(function)]),
        None => {
            code.add(&[load(Size::B8, R0, Reg::FRAME, CALLBACK), Inst::Call(Callee::Register(R0))])
        }
    }?;
    code.add(&[Inst::branch(R0, Eq, 0, again), copy(R0, count), Inst::Exit])?;
    Ok(code)
}
