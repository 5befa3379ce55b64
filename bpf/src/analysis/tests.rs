//! The abstract operations cover the concrete ones.

use std::vec::Vec;

use super::range::Range;
use super::segment::Segment;
use crate::model::{AluOp, Condition, Size, UnaryOp, Width};
use crate::run::interp::alu;

const ROUNDS: usize = 20_000;
const WIDTHS: [Width; 2] = [Width::W32, Width::W64];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % bound
    }

    /// Near a power of two or its negation, where the mistakes are.
    fn number(&mut self) -> i64 {
        let power =
            [0, 0, 0, 1 << self.below(64), 1 << 31, 1 << 32, i64::MIN][self.below(7) as usize];
        let centre = if self.below(4) == 0 { power.wrapping_neg() } else { power };
        centre.wrapping_add((self.below(24) as i64 - 4) << (2 * self.below(2)))
    }

    /// A range, and one of its members.
    fn range(&mut self) -> (Range, i64) {
        let numbers: Vec<_> = (0..=self.below(3)).map(|_| self.number()).collect();
        let range =
            numbers.iter().fold(Range::EMPTY, |range, &number| range.join(Range::constant(number)));
        assert!(numbers.iter().all(|&number| has(range, number)));
        let second = range.lo.wrapping_add_unsigned(range.stride);
        (range, [range.lo, range.hi, second, numbers[0]][self.below(4) as usize])
    }
}

fn has(range: Range, number: i64) -> bool {
    let on_stride = |number: i64| number.abs_diff(range.lo).is_multiple_of(range.stride);
    (range.lo..=range.hi).contains(&number) && on_stride(number) && on_stride(range.hi)
}

#[test]
fn arithmetic_covers_the_machines() {
    use AluOp::*;
    let mut random = Random(1);
    for _ in 0..ROUNDS {
        let ((a, x), (b, y)) = (random.range(), random.range());
        for width in WIDTHS {
            for op in [Mov, Add, Sub, Mul, Div, SDiv, Mod, SMod, And, Or, Xor, Lsh, Rsh, Arsh] {
                let result = alu::binary(op, width, x as u64, y as u64) as i64;
                assert!(has(a.alu(op, width, b), result), "{op:?} {width:?} {a:?} {x} {b:?} {y}");
            }
        }
        for size in [Size::B1, Size::B2, Size::B4] {
            for (op, width) in [
                (UnaryOp::Neg, WIDTHS[size as usize % 2]),
                (UnaryOp::SignExtend(size), Width::W32),
                (UnaryOp::SignExtend(size), Width::W64),
                (UnaryOp::ZeroExtend(size), Width::W64),
            ] {
                let result = alu::unary(op, width, x as u64) as i64;
                assert!(has(a.unary(op, width), result), "{op:?} {width:?} {a:?} {x}");
            }
        }
    }
}

#[test]
fn assuming_and_widening_lose_no_member() {
    use Condition::*;
    let mut random = Random(2);
    for _ in 0..ROUNDS {
        let ((a, x), (b, y)) = (random.range(), random.range());
        for width in WIDTHS {
            for condition in [Eq, Ne, Set, Gt, Ge, Lt, Le, SGt, SGe, SLt, SLe] {
                let holds = alu::holds(condition, width, x as u64, y as u64);
                assert!(
                    has(a.assume(condition, holds, width, b), x),
                    "{condition:?} {a:?} {x} {b:?} {y}"
                );
            }
        }
        let widened = a.join(b).widen(a, random.range().0);
        assert!(has(widened, x) && has(widened, y), "{a:?} {b:?} {widened:?}");
        for width in WIDTHS {
            let stepped = a.stepped(y.trailing_zeros(), width);
            let next = alu::binary(AluOp::Add, width, x as u64, y as u64) as i64;
            assert!(has(stepped, x) && has(stepped, next), "{a:?} {x} {y} {stepped:?}");
        }
    }
}

#[test]
fn strides_survive_scaling_and_loop_tests() {
    let field = Range::new(0, 1).alu(AluOp::Lsh, Width::W64, Range::constant(3));
    assert_eq!(field, Range::stepping(0, 8, 8));
    let scaled = |index: Range| index.alu(AluOp::Mul, Width::W64, Range::constant(24)).stride;
    assert_eq!((scaled(Range::new(0, u32::MAX.into())), scaled(Range::FULL)), (24, 8));
    let stepped =
        Range::stepping(4, 800, 4).assume(Condition::Ne, true, Width::W64, Range::constant(800));
    assert_eq!(stepped, Range::stepping(4, 796, 4));
}

#[test]
fn an_access_reaches_exactly_the_cells_of_its_bytes() {
    let mut random = Random(3);
    for _ in 0..ROUNDS {
        let mut below = |bound| random.below(bound) as u32;
        let segment = Segment::new(below(3), 1 + below(200), below(70));
        let (lo, width) = (i64::from(below(900)), 1 << below(4));
        let at = Range::stepping(lo, lo + i64::from(below(1500)), 1 + u64::from(below(90)));
        let starts = (at.lo..=at.hi).step_by(at.stride.max(1) as usize);
        let words = starts.flat_map(|start| [start as u32 / 8, (start as u32 + width - 1) / 8]);
        let inside = words.filter_map(|word| {
            word.checked_sub(segment.start).filter(|&word| word < segment.words)
        });
        let cells = inside.fold(0, |cells, word| cells | 1 << segment.cell(word));
        assert_eq!(segment.reach(at, width), cells, "{segment:?} {at:?} {width}");
    }
}
