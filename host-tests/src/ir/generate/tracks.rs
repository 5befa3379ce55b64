//! Generating long loops whose checks are at constant distances from one index, which `stride` puts on tracks.

use stillpoint_codegen::ir::BinaryOp::{Add, And, Shl, Sub};
use stillpoint_codegen::ir::UnaryOp::{self, Sext, Trunc, Zext};
use stillpoint_codegen::ir::{Condition, Type, Value};
use stillpoint_mem::Fallible;

use super::I64;
use super::body::Body;

/// A check of `width` at `base + (index + distance << shift)`, where the inner sum may be made in 32 bits.
#[derive(Clone, Copy)]
struct Neighbour {
    distance: i64,
    width: u8,
    /// Whether only the odd iterations make it.
    is_conditional: bool,
}

impl Body<'_, '_> {
    /// The index may wrap in 32 bits on the way. The positions just fit their size, or seldom fall just outside it.
    pub fn tracked_loop(&mut self) -> Fallible {
        if self.trips > 4 {
            return Ok(());
        }
        let (trips, step) = (self.rng.i64(2..60), self.one_of(&[1, 1, 1, 2, 3, -1, -4]));
        self.cost += self.trips * trips as u32;
        let (extension, shift) = (self.one_of(&[None, Some(Zext), Some(Sext)]), self.rng.i64(0..4));
        let edge = self.one_of(&[0, 1000, 1 << 31, 1 << 31, 1 << 32]);
        let first = edge - step * self.one_of(&[0, 2, trips / 2, trips - 3, trips + 9]);
        let neighbours: Vec<_> = (0..self.rng.u8(1..4))
            .map(|number| Neighbour {
                distance: self.one_of(&[0, 1, -1, 3, -6, 300]),
                width: self.one_of(&[1, 4, 9, 200]),
                is_conditional: number > 0 && self.one_in(3),
            })
            .collect();
        let spans = neighbours.iter().flat_map(|it| {
            let made = (0..trips).filter(|trip| !it.is_conditional || trip % 2 == 1);
            let starts =
                made.map(|trip| extended(first + step * trip + it.distance, extension) << shift);
            starts.flat_map(|start| [start, start + i64::from(it.width)])
        });
        let (least, end) = (spans.clone().min().unwrap_or(0), spans.max().unwrap_or(0));
        let [under, over] = [(); 2].map(|()| if self.one_in(10) { self.rng.i64(1..30) } else { 0 });
        // With room on both sides, only the test of an extension keeps a cursor from running past a wrap.
        let room = self.one_of(&[0, 1 << 36]);
        let (least, end) = (least + under - room, end - over + room);
        let (base, size) = (self.hide(-least)?, self.hide((end - least).max(0))?);

        let (head, exit, kept) = (self.b.block()?, self.b.block()?, self.scope.len());
        let [trip, index] = [self.b.param(head, Type::I64)?, self.b.param(head, Type::I64)?];
        let (start, count) = ([self.b.i64(0)?, self.hide(first)?], self.hide(trips)?);
        self.b.jump(head, &start)?;
        self.b.switch_to(head);
        for neighbour in neighbours {
            let check = |body: &mut Self| {
                let near = body.sum_in(extension, index, neighbour.distance)?;
                let scaled = body.b.binary_imm(Shl, near, shift)?;
                let position = body.b.binary(Add, base, scaled)?;
                body.check((position, neighbour.width, size))
            };
            let position = match neighbour.is_conditional {
                true => {
                    self.b.binary_imm(And, trip, 1).and_then(|odd| self.only_if(odd, trip, check))
                }
                false => check(self),
            }?;
            self.absorb(I64, position)?;
        }
        // An index that only its low half matters of may be kept extended, though it need not start so.
        let kept_as = extension.filter(|_| self.one_in(2)).map(|_| Zext);
        let next = [self.b.binary_imm(Add, trip, 1)?, self.sum_in(kept_as, index, step)?];
        let more = self.b.compare(Condition::Ult, next[0], count)?;
        self.b.branch(more, (head, &next), (exit, &[]))?;
        self.b.switch_to(exit);
        self.scope.truncate(kept);
        let both = self.b.binary(Sub, index, trip)?;
        self.absorb(I64, both)
    }

    /// `x + constant`, in 32 bits if there is an `extension`.
    fn sum_in(&mut self, extension: Option<UnaryOp>, x: Value, constant: i64) -> Fallible<Value> {
        let Some(extension) = extension else { return self.b.binary_imm(Add, x, constant) };
        let low = self.b.unary(Trunc, x)?;
        let sum = self.b.binary_imm(Add, low, constant)?;
        self.b.unary(extension, sum)
    }
}

fn extended(x: i64, extension: Option<UnaryOp>) -> i64 {
    match extension {
        None => x,
        Some(Zext) => (x as u32).into(),
        Some(_) => (x as i32).into(),
    }
}
